import resource

import numpy as np
import pyarrow as pa
import pytest

from mpirank.arrow import texts_of
from mpirank.data import Ids, Share, ids, share
from mpirank.errors import MpirankError
from mpirank.memory.budget import within_memory


def test_every_rank_hears_that_one_could_not_spill(comm, folder):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    if comm.rank == comm.size - 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (2**26, usual[1]))
    try:
        with (
            pytest.raises(MpirankError, match=f"cannot spill to {folder}"),
            within_memory(comm, 2**20, str(folder)),
            comm.together(),
        ):
            np.empty(2**27, np.uint8)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("kind", [pa.large_string(), pa.large_list(pa.int32())])
def test_many_rows_are_fetched_in_runs(comm, monkeypatch, kind):
    monkeypatch.setattr(share, "_BYTES_A_RUN", 40)
    rows = [
        "é" * (row % 7) + str(row) if kind == pa.large_string() else [row] * (row % 7) for row in range(200)
    ]
    owners = Share.of(comm, 0 if comm.rank else 150) if comm.size > 2 else Share.even(comm, 150)
    asked = np.random.default_rng(comm.rank).integers(150, size=0 if comm.rank == 1 else 300)
    fetched = owners.fetch(comm, pa.array(rows, kind)[owners.span], asked)
    assert (fetched.type, fetched.to_pylist()) == (kind, [rows[row] for row in asked])


def test_many_ids_are_found_in_runs(comm, monkeypatch):
    monkeypatch.setattr(ids, "_FOUND_AT_A_TIME", 7)
    owners, asked = Share.even(comm, 50), np.arange(30 * comm.rank + 20)[::-1]
    evens = Ids(texts_of([str(2 * index) for index in owners.indexes()]), owners, numeric=True)
    found = evens.find(comm, texts_of(list(map(str, asked))))
    assert found.tolist() == [-1 if number % 2 or number >= 100 else number // 2 for number in asked]
