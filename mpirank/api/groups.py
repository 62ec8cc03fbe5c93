"""`ranks=` and `comm=`: which group of ranks does the work of a call."""

import functools
from collections.abc import Callable
from typing import Any

from threadpoolctl import ThreadpoolController

from mpirank.comm.base import Comm, T
from mpirank.comm.machine import ranks_for, usable_cpus
from mpirank.comm.threads import alone, on_threads
from mpirank.errors import InputError
from mpirank.settings import check_number

_MOST_THREADS = 1024


def checked_ranks(ranks: int | None, comm: Any) -> int | None:
    if ranks is not None and comm is not None:
        raise InputError("give ranks= for threads of this process, or comm= for your own MPI ranks, not both")
    return None if ranks is None else check_number("ranks", ranks, int, 1, _MOST_THREADS)


def group_of(comm: Any, threads: int | None = None) -> Comm:
    """Collective. The caller's MPI ranks, or else this process as one rank with threads to answer queries."""
    if comm is None:
        return alone(threads or usable_cpus())
    from mpirank.comm.mpi import wrap

    return wrap(comm)


@functools.cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (a controller sees only the libraries that are already loaded)

    return ThreadpoolController()


def one_blas_thread() -> Any:
    """A context in which ranks do not fight for the cores, and results do not depend on their number."""
    return _blas().limit(limits=1, user_api="blas")


def on_cores(ranks: int | None, pairs: int, work: Callable[[Comm], T]) -> list[T]:
    """Run `work` on ranks that are threads: so many, or as many as the pairs are worth."""
    with one_blas_thread():
        return on_threads(ranks or ranks_for(pairs), work)
