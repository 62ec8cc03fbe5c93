"""Writing a shared file where MPI-IO cannot: all bytes pass through rank 0.

MPI-IO locks what it writes on NFS, and ends the job if it cannot. Nor may the ranks just write without locks:
a host writes back whole pages from its cache, over what another host has put in them.
"""

import fcntl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np

from mpirank.comm.base import Comm, WriteAt, as_bytes

_PART_BYTES = 2**24


def has_locks(comm: Comm, path: Path) -> bool:
    """Collective. Whether every rank can lock a part of an existing file."""
    locked = True
    with comm.together(), path.open("r+b") as file:
        try:
            fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, comm.rank)
        except OSError:
            locked = False
    return comm.all(locked)


@contextmanager
def written_by_first(comm: Comm, path: Path) -> Iterator[WriteAt]:
    """Collective. As `Comm.shared_file`."""

    def write_at(offset: int, array: np.ndarray) -> None:
        parts = _sent_to_first(comm, offset, as_bytes(array))
        failure = None
        for start, part in parts:  # to the end, since the other ranks must get rid of their parts
            try:
                file.seek(start)
                file.write(part.data)
            except OSError as error:
                failure = error
        with comm.together():
            if failure:
                raise failure

    with ExitStack() as files:
        with comm.together():
            if comm.rank == 0:
                file = files.enter_context(path.open("r+b"))
        yield write_at
        with comm.together():
            files.close()


def _sent_to_first(comm: Comm, offset: int, own: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Collective. Rank 0 gets every rank's bytes with their offsets, a part at a time; the others get nothing."""
    spans = comm.allgather((offset, len(own)))
    if comm.rank > 0:
        for start in range(0, len(own), _PART_BYTES):
            comm.exchange([(0, own[start : start + _PART_BYTES])], [])
        return
    yield offset, own
    for rank, (first, length) in enumerate(spans[1:], 1):
        for start in range(0, length, _PART_BYTES):
            comm.exchange([], [(rank, part := np.empty(min(_PART_BYTES, length - start), np.uint8))])
            yield first + start, part
