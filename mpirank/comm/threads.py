"""Ranks as threads of one process: the shared-memory setting. One thread alone is the serial case."""

import functools
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.comm.base import Comm, T, Transfer, WriteAt, as_bytes


class _Abandoned(BaseException):
    """Another rank has failed. Not an Exception, so that nothing mistakes it for the cause."""


class _Meeting:
    """What the threads of one group share."""

    def __init__(self, size: int) -> None:
        self.barrier = threading.Barrier(size)
        self.values: list[Any] = [None] * size
        self._queues: dict[tuple[str, int, int], queue.SimpleQueue[Any]] = {}

    def queue(self, purpose: str, sender: int, receiver: int) -> queue.SimpleQueue[Any]:
        return self._queues.setdefault((purpose, sender, receiver), queue.SimpleQueue())

    def receive(self, purpose: str, sender: int, receiver: int) -> Any:
        while not self.barrier.broken:
            with suppress(queue.Empty):
                return self.queue(purpose, sender, receiver).get(timeout=0.1)
        raise _Abandoned

    def meet(self) -> None:
        try:
            self.barrier.wait()
        except threading.BrokenBarrierError:
            raise _Abandoned from None


class ThreadComm(Comm):
    def __init__(self, rank: int, meeting: _Meeting) -> None:
        super().__init__(rank, len(meeting.values))
        self._meeting = meeting

    def allgather(self, value: T) -> list[T]:
        if self.size == 1:
            return [value]
        with self.timed("waiting"):
            self._meeting.values[self.rank] = value
            self._meeting.meet()
            values = list(self._meeting.values)
            self._meeting.meet()
        return values

    def alltoall(self, values: Sequence[T]) -> list[T]:
        return [theirs[self.rank] for theirs in self.allgather(values)]

    def exchange(self, sends: Sequence[Transfer], receives: Sequence[Transfer]) -> None:
        meeting = self._meeting
        with self.timed("waiting"):
            for other, array in sends:
                meeting.queue("array", self.rank, other).put(array)
                self.bytes_sent += array.nbytes * (other != self.rank)
            for other, array in receives:
                as_bytes(array)[:] = as_bytes(meeting.receive("array", other, self.rank))
                meeting.queue("copied", self.rank, other).put(None)
            for other, _ in sends:
                meeting.receive("copied", other, self.rank)

    def allreduce(
        self, array: np.ndarray, combine: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        return functools.reduce(combine, self.allgather(array.copy())).copy()

    def reduce(self, array: np.ndarray, operation: np.ufunc) -> np.ndarray:
        if self.size > 1:
            array[:] = self.allreduce(array, operation)
        return array

    def broadcast(self, value: T) -> T:
        return self.allgather(value)[0]

    @contextmanager
    def shared_file(self, path: Path) -> Iterator[WriteAt]:
        with path.open("r+b") as file:

            def write_at(offset: int, array: np.ndarray) -> None:
                file.seek(offset)
                file.write(as_bytes(array).data)

            yield write_at

    def barrier(self) -> None:
        self.allgather(None)

    def host(self) -> str:
        return "this process"


def alone(threads: int = 1) -> Comm:
    """A group of one rank."""
    comm = ThreadComm(0, _Meeting(1))
    comm.threads = threads
    return comm


def on_threads(ranks: int, work: Callable[[Comm], T]) -> list[T]:
    """Run `work` on each of several ranks and give their results. The first failure ends them all."""
    meeting = _Meeting(ranks)
    results: list[Any] = [None] * ranks
    failures: list[BaseException] = []

    def run(rank: int) -> None:
        try:
            results[rank] = work(ThreadComm(rank, meeting))
        except BaseException as error:
            failures.append(error)
            meeting.barrier.abort()

    # With the caller's context, which holds its budget of memory.
    others = [
        threading.Thread(target=copy_context().run, args=(run, rank), daemon=True) for rank in range(1, ranks)
    ]
    for thread in others:
        thread.start()
    run(0)  # on the caller's thread, where Ctrl-C arrives
    for thread in others:
        thread.join()
    if failures:
        raise failures[0]
    return results
