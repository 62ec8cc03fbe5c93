"""The distributed linear algebra on its own, for people who already have a matrix."""

from typing import Any

import numpy as np

from mpirank.api.calls import group_of, public, threads_for
from mpirank.operations import linalg
from mpirank.operations.threads import one_blas_thread


@public
def tsqr(local_rows: Any, *, comm: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """QR of a tall, dense matrix: this rank's rows of Q, and the whole of R.

    R has no negative number on its diagonal, and is the same bits on every rank. float32 stays float32.

    Args:
        local_rows: The matrix; with `comm`, this rank's rows of it, which may be few or none.
    """
    with one_blas_thread:
        return linalg.tsqr(group_of(comm), local_rows)


@public
def rsvd(
    local_rows: Any,
    k: int,
    *,
    comm: Any = None,
    ranks: int | None = None,
    oversample: int | None = None,
    iterations: int | None = None,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The largest singular triplets (u, s, vt) of a scipy sparse matrix. float32 stays float32.

    With `comm`, each rank gets its rows of u, all of s, and a run of the columns of vt, in rank order.

    Args:
        local_rows: The matrix; with `comm`, this rank's rows of it.
        k: How many triplets, if the matrix has that many.
        oversample: Extra columns, which speed convergence. By default at least 10.
        iterations: Power iterations. By default, until the k-th value settles.
        seed: Seed of the random start.
    """
    threads = threads_for(ranks, comm)
    with one_blas_thread:
        return linalg.rsvd(group_of(comm), local_rows, threads, k, oversample, iterations, seed)
