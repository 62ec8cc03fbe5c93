"""The distributed linear algebra on its own, for people who already have a matrix."""

from typing import Any

import numpy as np

from mpirank.api.groups import checked_ranks, group_of, on_cores, one_blas_thread
from mpirank.comm.base import Comm
from mpirank.comm.memory import check_memory
from mpirank.comm.threads import alone
from mpirank.data.pairs import Pairs
from mpirank.data.share import Share
from mpirank.errors import InputError
from mpirank.ingest.matrices import check_matrix, pairs_of
from mpirank.settings import MAX_FACTORS, SVDSettings, check_number
from mpirank.svd.products import RingMatrix
from mpirank.svd.rsvd import RandomizedSVD, default_oversample, memory_needed
from mpirank.svd.tsqr import orthonormalise


def _working_type(comm: Comm, dtype: Any) -> type:
    return np.float32 if all(comm.allgather(dtype == np.float32)) else np.float64


def _power_of_two_scale(largest: np.ndarray) -> np.ndarray:
    """What to divide by, without rounding, so that squares neither overflow nor vanish."""
    return np.ldexp(1.0, np.frexp(largest)[1] - 1)


def tsqr(local_rows: Any, *, comm: Any = None) -> tuple[np.ndarray, np.ndarray]:
    """QR of a tall, dense matrix. Collective if `comm`, an mpi4py communicator, is given.

    Each rank passes its rows, which may be few or none, and gets its rows of Q and the whole of R. R has no
    negative number on its diagonal, and is the same bits on every rank. float32 stays float32.
    """
    group = alone() if comm is None else group_of(comm)
    with group.together():
        rows = np.asarray(local_rows)
        if rows.ndim != 2 or rows.dtype.kind not in "biuf" or not np.isfinite(rows).all():
            raise InputError("tsqr takes a dense 2-D array of finite real numbers")
    share, widths = Share.of(group, len(rows)), set(group.allgather(rows.shape[1]))
    if len(widths) > 1 or not 1 <= rows.shape[1] <= share.total:
        raise InputError(
            f"tsqr needs one column count from 1 to the {share.total} rows, not {sorted(widths)}"
        )
    q: np.ndarray = rows.astype(_working_type(group, rows.dtype), order="C")
    scales = _power_of_two_scale(group.allreduce(np.abs(q).max(axis=0, initial=0), np.maximum))
    q /= scales
    with one_blas_thread():
        return q, (orthonormalise(group, q, share.indexes()) * scales).astype(q.dtype)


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
    """The k largest singular triplets (u, s, vt) of a scipy sparse matrix, or as many as it has.

    With `comm`, an mpi4py communicator, the call is collective: each rank passes its rows and gets its rows of
    u, all of s, and a run of the columns of vt, in rank order. Without, `ranks` is how many cores to use.
    By default it iterates until the k-th value settles. float32 stays float32.
    """
    ranks, group = checked_ranks(ranks, comm), group_of(comm)
    settings = SVDSettings.checked(
        {
            "factors": check_number("k", k, int, 1, MAX_FACTORS),
            "oversample": oversample,
            "iterations": iterations,
            "seed": seed,
        }
    )
    check_matrix(group, local_rows)
    pairs, columns = pairs_of(local_rows, _working_type(group, local_rows.dtype)), local_rows.shape[1]
    if comm is not None:
        with one_blas_thread():
            return _decompose(group, pairs, columns, k, settings)

    def work(thread: Comm) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        share = Share.balanced(thread, pairs.offsets)
        return _decompose(thread, pairs.rows(share.start, share.stop), columns, k, settings)

    us, values, vts = zip(*on_cores(ranks, len(pairs), work), strict=True)
    return np.vstack(us), values[0], np.vstack([vt.T for vt in vts]).T


def _decompose(
    comm: Comm, pairs: Pairs, columns: int, wanted: int, settings: SVDSettings
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    rows, values = Share.of(comm, pairs.user_count), pairs.values_or_ones()
    if not (k := min(wanted, rows.total, columns)):
        raise InputError("the matrix is empty")
    if k < wanted:
        comm.warn(f"a matrix of {rows.total} by {columns} has only {k} singular values")
    width = min(k + (default_oversample(k) if settings.oversample is None else settings.oversample), columns)
    needed = memory_needed(rows.total, columns, comm.total(len(pairs)), width, comm.size)
    check_memory(comm, needed * values.itemsize // 4, 16 * columns)
    scale = _power_of_two_scale(max(comm.allgather(max(values.max(initial=0), -values.min(initial=0)))))
    counts = comm.add_up(pairs.item_totals(columns))
    matrix = RingMatrix(comm, pairs, values / values.dtype.type(scale), counts)
    svd = RandomizedSVD(matrix, k, width, settings.seed)
    for _ in svd.iterate(settings.iterations):
        pass
    u, singular_values, v = svd.factors()
    orthonormalise(comm, u, rows.indexes())  # unlike dividing by s, this holds where s is 0
    v = matrix.dealing.undeal(comm, [comm.rank], Share.even(comm, columns), v)
    return np.ascontiguousarray(u), (singular_values * scale).astype(u.dtype), v.T
