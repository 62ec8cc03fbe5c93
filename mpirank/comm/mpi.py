"""Ranks as MPI processes. Importing this module starts MPI, unless `mpi4py.rc` says otherwise."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from mpirank.comm.base import Comm, T, Transfer, WriteAt, pieces
from mpirank.errors import InputError

_SPIN_SECONDS = 0.002
_OPERATIONS: dict[np.ufunc, MPI.Op] = {np.add: MPI.SUM, np.maximum: MPI.MAX}


def finishes(request: MPI.Request, seconds: float = np.inf) -> bool:
    """Poll a request, mostly asleep, because MPI's own waiting keeps a core busy."""
    started = time.monotonic()
    while not request.Test():
        waited = time.monotonic() - started
        if waited > seconds:
            return False
        if waited > _SPIN_SECONDS:
            time.sleep(0.001)
    return True


class MpiComm(Comm):
    def __init__(self, communicator: MPI.Intracomm) -> None:
        self.mpi = communicator
        super().__init__(communicator.rank, communicator.size)

    def allgather(self, value: T) -> list[T]:
        with self.timed("waiting"):
            return self.mpi.allgather(value)

    def alltoall(self, values: Sequence[T]) -> list[T]:
        with self.timed("waiting"):
            return self.mpi.alltoall(values)

    def exchange(self, sends: Sequence[Transfer], receives: Sequence[Transfer]) -> None:
        with self.timed("waiting"):
            requests = [self.mpi.Irecv(piece, other) for other, array in receives for piece in pieces(array)]
            requests += [self.mpi.Isend(piece, other) for other, array in sends for piece in pieces(array)]
            while self.pause and not MPI.Request.Testall(requests):
                self.pause()
            MPI.Request.Waitall(requests)
        self.bytes_sent += sum(array.nbytes for other, array in sends if other != self.rank)

    def may_be_lent(self) -> bool:
        return MPI.Query_thread() >= MPI.THREAD_SERIALIZED

    def allreduce(
        self, array: np.ndarray, combine: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        def apply(lower_ranks: Any, higher_ranks: Any, _: MPI.Datatype) -> None:
            first = np.frombuffer(lower_ranks, array.dtype).reshape(array.shape)
            second = np.frombuffer(higher_ranks, array.dtype).reshape(array.shape)
            second[:] = combine(first, second)

        # As a single element the array cannot be cut up; as non-commutative it is folded in rank order.
        whole = MPI.BYTE.Create_contiguous(array.nbytes).Commit()
        operator = MPI.Op.Create(apply, commute=False)
        result = np.empty(array.shape, array.dtype)
        with self.timed("waiting"):
            self.mpi.Allreduce([np.ascontiguousarray(array), 1, whole], [result, 1, whole], operator)
        operator.Free()
        whole.Free()
        return result

    def reduce(self, array: np.ndarray, operation: np.ufunc) -> np.ndarray:
        with self.timed("waiting"):
            for piece in pieces(array):
                self.mpi.Allreduce(MPI.IN_PLACE, piece.view(array.dtype), _OPERATIONS[operation])
        return array

    def broadcast(self, value: T) -> T:
        with self.timed("waiting"):
            return self.mpi.bcast(value)

    @contextmanager
    def shared_file(self, path: Path) -> Iterator[WriteAt]:
        def write_at(offset: int, array: np.ndarray) -> None:
            nothing = np.empty(0, np.uint8)
            for piece in self.in_step(pieces(array), nothing):
                file.Write_at_all(offset, piece, status := MPI.Status())
                if len(piece) and status.Get_count() != len(piece):  # how Open MPI tells of a full disk
                    raise OSError("MPI-IO wrote only a part; is the disk full?")
                offset += len(piece)

        try:
            # ROMIO would take what precedes a colon in the path for the name of a file system.
            prefix = "ufs:" if ":" in str(path) and MPI.get_vendor()[0] != "Open MPI" else ""
            file = MPI.File.Open(self.mpi, f"{prefix}{path}", MPI.MODE_WRONLY)
            yield write_at
            file.Sync()
            file.Close()
        except MPI.Exception as error:
            raise OSError(f"MPI-IO failed: {str(error).strip().splitlines()[-1]}") from None

    def barrier(self) -> None:
        with self.timed("waiting"):
            finishes(self.mpi.Ibarrier())

    def host(self) -> str:
        return MPI.Get_processor_name()


@functools.cache
def _duplicate_key() -> int:
    return MPI.Comm.Create_keyval()


def wrap(communicator: Any) -> MpiComm:
    """Collective. Works on a duplicate, made once, so that our messages never meet the caller's own."""
    if not isinstance(communicator, MPI.Intracomm):
        raise InputError(f"comm must be an mpi4py communicator, not {type(communicator).__name__}")
    duplicate: Any = communicator.Get_attr(_duplicate_key())
    if duplicate is None:
        communicator.Set_attr(_duplicate_key(), duplicate := communicator.Dup())
    return MpiComm(duplicate)


def world() -> MpiComm:
    return wrap(MPI.COMM_WORLD)
