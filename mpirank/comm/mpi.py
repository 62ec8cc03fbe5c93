"""Ranks as MPI processes. Importing this module starts MPI, unless `mpi4py.rc` says otherwise."""

import functools
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from mpirank.comm.base import Comm, T, Transfer, WriteAt, pieces
from mpirank.comm.funnel import has_locks, written_by_first
from mpirank.errors import InputError

_SPIN_SECONDS = 0.002
_OPERATIONS: dict[np.ufunc, MPI.Op] = {np.add: MPI.SUM, np.maximum: MPI.MAX}
_UNUSED_DUPLICATES: list[MPI.Intracomm] = []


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


@contextmanager
def _as_os_error() -> Iterator[None]:
    try:
        yield
    except MPI.Exception as error:
        raise OSError(f"MPI-IO failed: {str(error).strip().splitlines()[-1]}") from None


class MpiComm(Comm):
    def __init__(self, communicator: MPI.Intracomm) -> None:
        self.mpi = communicator
        # An exchange may run on a thread of its own. A rank that fails meanwhile must not call MPI beside it.
        self.exchanging = threading.Lock()
        super().__init__(communicator.rank, communicator.size)

    def allgather(self, value: T) -> list[T]:
        with self.timed("waiting"):
            return self.mpi.allgather(value)

    def alltoall(self, values: Sequence[T]) -> list[T]:
        with self.timed("waiting"):
            return self.mpi.alltoall(values)

    def exchange(self, sends: Sequence[Transfer], receives: Sequence[Transfer]) -> None:
        with self.timed("waiting"), self.exchanging:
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

    def _opened(self, path: Path) -> MPI.File | None:
        """Collective. None if MPI-IO cannot write this file."""
        if not has_locks(self, path):
            return None
        try:
            return MPI.File.Open(self.mpi, str(path.absolute()), MPI.MODE_WRONLY)
        except MPI.Exception:
            # An older ROMIO takes whatever precedes a colon for the name of a file system. Naming one
            # ourselves would switch off what it does for the real one, such as locking on NFS.
            if ":" in str(path.absolute()):
                return None
            raise

    @contextmanager
    def shared_file(self, path: Path) -> Iterator[WriteAt]:
        def write_at(offset: int, array: np.ndarray) -> None:
            nothing = np.empty(0, np.uint8)
            for piece in self.in_step(pieces(array), nothing):
                with self.together(), _as_os_error():  # it returns on all ranks, but may fail on one alone
                    file.Write_at_all(offset, piece, status := MPI.Status())
                    if len(piece) and status.Get_count() != len(piece):  # how Open MPI tells of a full disk
                        raise OSError("MPI-IO wrote only a part; is the disk full?")
                offset += len(piece)

        with _as_os_error():
            if (opened := self._opened(path)) is None:
                with written_by_first(self, path) as write_by_first:
                    yield write_by_first
                return
            file: MPI.File = opened
            yield write_at
            with self.together(), _as_os_error():
                file.Sync()
            file.Close()

    def barrier(self) -> None:
        with self.timed("waiting"):
            finishes(self.mpi.Ibarrier())

    def host(self) -> str:
        return MPI.Get_processor_name()


@functools.cache
def _duplicate_key() -> int:
    return MPI.Comm.Create_keyval()


def wrap(communicator: Any) -> MpiComm:
    """Collective. Works on a duplicate, made once, so that our messages never meet the caller's own.

    A duplicate is freed by a later call, once the caller has freed the original and kept no model on it.
    """
    if not isinstance(communicator, MPI.Intracomm):
        raise InputError(f"comm must be an mpi4py communicator, not {type(communicator).__name__}")
    duplicate: Any = communicator.Get_attr(_duplicate_key())
    if duplicate is None:
        while _UNUSED_DUPLICATES:  # here, since the garbage collector may run on any thread
            _UNUSED_DUPLICATES.pop().Free()
        duplicate = MPI.Intracomm(handle := communicator.Dup())
        weakref.finalize(duplicate, _UNUSED_DUPLICATES.append, handle)
        communicator.Set_attr(_duplicate_key(), duplicate)
    return MpiComm(duplicate)


def world() -> MpiComm:
    return wrap(MPI.COMM_WORLD)
