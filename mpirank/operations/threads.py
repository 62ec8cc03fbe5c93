"""Training on threads, for a caller that has no MPI ranks of its own."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from mpirank.comm.base import Comm, T
from mpirank.comm.machine import ranks_for
from mpirank.comm.threads import on_threads
from mpirank.memory.budget import check_memory

_BYTES_A_VECTOR = 256


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (a controller sees only the libraries that are already loaded)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


class _OneBlasThread:
    """A context in which ranks do not fight for the cores, and results do not depend on their number.

    The limit is the whole process's, so of several calls at once the first sets it and the last lifts it.
    """

    def __init__(self) -> None:
        self._lock, self._calls = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._calls:
                self._limit = _blas().limit(limits=1, user_api="blas")
            self._calls += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._calls -= 1
            if not self._calls:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


def spread(comm: Comm, threads: int | None, work: Callable[..., T], *wholes: Any) -> list[T]:
    """Call `work` with a comm and its part of each data set or model, and give the results in this process.

    With one thread that is `comm` itself. None stands for as many as the first data set is worth.
    """
    if (threads := threads or ranks_for(len(wholes[0].pairs))) == 1:
        return [work(comm, *wholes)]
    users, items, pairs = wholes[0].shape(comm)
    check_memory(comm, 8 * pairs + _BYTES_A_VECTOR * (users + items))  # the threads cannot get ready to spill
    return on_threads(threads, lambda rank: work(rank, *(whole and whole.part(rank) for whole in wholes)))
