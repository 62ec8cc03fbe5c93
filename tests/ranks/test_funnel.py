"""A shared file that rank 0 writes for all."""

from pathlib import Path

import numpy as np
import pytest

from mpirank.comm import funnel


def test_uneven_and_empty_parts_land_in_their_places(comm, folder, monkeypatch):
    monkeypatch.setattr(funnel, "_PART_BYTES", 24)
    path, whole = folder / "file", np.arange(100)
    cuts = [0, 7, 7, 40, 41][: comm.size] + [100] * max(1, comm.size - 4)
    comm.on_first(path.touch)
    with funnel.written_by_first(comm, path) as write_at:
        write_at(8 * cuts[comm.rank], whole[cuts[comm.rank] : cuts[comm.rank + 1]])
    assert path.read_bytes() == whole.tobytes()


def test_a_full_disk_is_an_error_on_every_rank(comm):
    with (
        pytest.raises(OSError, match="No space left"),
        funnel.written_by_first(comm, Path("/dev/full")) as write_at,
    ):
        write_at(comm.rank * 2**17, np.zeros(2**17, np.uint8))
