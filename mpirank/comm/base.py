"""What a group of ranks can do together, whether the ranks are MPI processes or threads."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mpirank.errors import MpirankError
from mpirank.warming import ran_from_cache

T = TypeVar("T")
Transfer = tuple[int, np.ndarray]  # the other rank, and a contiguous array to send or to fill
WriteAt = Callable[[int, np.ndarray], None]  # a byte offset in a file, and the bytes to put there

PIECE_BYTES = 2**30  # MPI counts are 32-bit, so no call moves more than this

log = logging.getLogger("mpirank")


def as_bytes(array: np.ndarray) -> np.ndarray:
    """A flat byte view of a contiguous array."""
    return array.reshape(-1).view(np.uint8)


def pieces(array: np.ndarray) -> list[np.ndarray]:
    """Byte views that cover a contiguous array, each small enough for one MPI call."""
    flat = as_bytes(array)
    return [flat[start : start + PIECE_BYTES] for start in range(0, len(flat), PIECE_BYTES)]


class Comm(ABC):
    """One rank's handle on its group. A method is collective unless it says otherwise."""

    def __init__(self, rank: int, size: int) -> None:
        self.rank = rank
        self.size = size
        self.threads = 1  # how many this rank may use for work that needs no communication
        self.seconds: dict[str, float] = {"waiting": 0.0, "io": 0.0, "compiling": 0.0}
        self.bytes_sent = 0
        self.pause: Callable[[], object] | None = None  # if set, `exchange` polls, and calls this in between
        self._said: set[str] | None = None
        self._timing = False
        self._overlaps: bool | None = None

    @abstractmethod
    def allgather(self, value: T) -> list[T]:
        """Every rank's small value, in rank order. Treat the values as read-only."""

    @abstractmethod
    def alltoall(self, values: Sequence[T]) -> list[T]:
        """Send one small value to each rank and receive one from each."""

    @abstractmethod
    def exchange(self, sends: Sequence[Transfer], receives: Sequence[Transfer]) -> None:
        """Point-to-point: waits only for the ranks named. Between two ranks, arrays match in order."""

    @abstractmethod
    def allreduce(
        self, array: np.ndarray, combine: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Fold the ranks' small arrays, in rank order, with an associative function of whole arrays."""

    @abstractmethod
    def reduce(self, array: np.ndarray, operation: np.ufunc) -> np.ndarray:
        """Replace an array of any length by the ranks' `np.add` or `np.maximum` of it, and return it."""

    @abstractmethod
    def broadcast(self, value: T) -> T:
        """Rank 0's small value."""

    @abstractmethod
    def shared_file(self, path: Path) -> AbstractContextManager[WriteAt]:
        """Open an existing file. Each call of the function it gives is collective too."""

    @abstractmethod
    def barrier(self) -> None:
        """Wait for all ranks without spinning, so that a rank with threads can use the idle cores."""

    @abstractmethod
    def host(self) -> str:
        """Not collective. A name that ranks have in common when they share cores and memory."""

    def may_be_lent(self) -> bool:
        """Not collective. Whether a second thread may call `exchange` while this one makes no call."""
        return True

    @property
    def overlaps(self) -> bool:
        """Whether to send while computing. Within a host, a transfer is work for the same cores."""
        if self._overlaps is None:  # Python 3.11's cached_property has one lock for all thread ranks
            hosts, willing = zip(*self.allgather((self.host(), self.may_be_lent())), strict=True)
            self._overlaps = len(set(hosts)) > 1 and all(willing)
        return self._overlaps

    @contextmanager
    def lent(self, pause: Callable[[], object]) -> Iterator[Callable[[Callable[[], object]], None]]:
        """Not collective. For a second thread's exchanges, whose time is not this rank's waiting.

        Only what is passed to the function that it gives counts as that.
        """

        def wait_for(result: Callable[[], object]) -> None:
            started = time.perf_counter()
            result()
            if not was_timing:
                self.seconds["waiting"] += time.perf_counter() - started

        was_timing, self._timing, self.pause = self._timing, True, pause
        try:
            yield wait_for
        finally:
            self._timing, self.pause = was_timing, None

    def add_up(self, array: np.ndarray) -> np.ndarray:
        """Replace an array by its sum over the ranks, and return it."""
        return self.reduce(array, np.add)

    def _of_one_number(self, number: Any, operation: np.ufunc) -> Any:
        # As float64, which holds any count exactly, ranks need not agree on the number's type.
        return type(number)(self.reduce(np.array([number], float), operation)[0]) if self.size > 1 else number

    def total(self, number: Any) -> Any:
        return self._of_one_number(number, np.add)

    def largest(self, number: Any) -> Any:
        return self._of_one_number(number, np.maximum)

    def any(self, flag: object) -> bool:
        return self.largest(bool(flag))

    def all(self, flag: object) -> bool:
        return not self.any(not flag)

    def on_first(self, work: Callable[[], T]) -> T:
        """Rank 0 does work that holds no collective call. Every rank gets its small result, or its failure."""
        with self.together():
            result = work() if self.rank == 0 else None
        return self.broadcast(result)  # type: ignore[return-value]

    def in_step(self, items: Iterable[T], filler: T) -> Iterator[T]:
        """This rank's items, then `filler` until all ranks are done, so a loop may hold collective calls."""
        remaining = iter(items)
        while True:
            with self.together():
                item = next(remaining, None)
            if not self.any(item is not None):
                return
            yield filler if item is None else item

    @contextmanager
    def together(self) -> Iterator[None]:
        """Run work that holds no collective call. If it fails on any rank, it raises on every rank."""
        failure: Exception | None = None
        try:
            yield
        except Exception as error:
            failure = error
        self.barrier()
        if self.any(failure is not None):
            expected = failure is None or isinstance(failure, MpirankError | OSError | MemoryError)
            told = failure if expected else MpirankError(f"rank {self.rank} failed: {failure!r}")
            reports = self.allgather(told)
            raise failure or next(filter(None, reports))

    @contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Not collective. Charge the time spent inside to a phase; the outermost phase takes it all."""
        if self._timing:
            yield
            return
        self._timing, started = True, time.perf_counter()
        try:
            yield
        finally:
            self._timing = False
            self.seconds[phase] += time.perf_counter() - started

    def compile_first(self, warm_up: Callable[[], object]) -> None:
        """Collective. All ranks load from a warm cache at once, and one on each host fills a cold one."""
        with self.timed("compiling"):
            goes_first = self.allgather(self.host()).index(self.host()) == self.rank
            with self.together():
                if goes_first:
                    warm_up()
                is_done = goes_first or ran_from_cache(warm_up)
            with self.together():
                if not is_done:
                    warm_up()

    def say(self, message: str, level: int = logging.INFO) -> None:
        """Not collective. Rank 0 speaks for the group."""
        if self.rank == 0 and message not in (self._said or ()):
            log.log(level, "%s", message)
            if self._said is not None:
                self._said.add(message)

    def warn(self, message: str) -> None:
        """Not collective. Like `say`, for what a library user should see too."""
        self.say(message, logging.WARNING)

    @contextmanager
    def each_message_once(self) -> Iterator[None]:
        """Not collective. For work that trains or queries many times, and would repeat its advice."""
        self._said = set()
        try:
            yield
        finally:
            self._said = None
