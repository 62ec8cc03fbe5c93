"""The distributed linear algebra on its own, for people who already have a matrix."""

from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.machine import ranks_for
from mpirank.comm.threads import on_threads
from mpirank.data import Pairs, Share
from mpirank.errors import InputError
from mpirank.ingest.assemble.matrices import check_matrix, pairs_of
from mpirank.linalg.products import RingMatrix
from mpirank.linalg.rsvd import RandomizedSVD, default_oversample, memory_needed
from mpirank.linalg.tsqr import orthonormalise
from mpirank.memory.budget import check_memory
from mpirank.settings import MAX_FACTORS, check_number
from mpirank.wording import counted

Triplets = tuple[np.ndarray, np.ndarray, np.ndarray]


def _working_type(comm: Comm, dtype: Any) -> type:
    return np.float32 if comm.all(dtype == np.float32) else np.float64


def _power_of_two_scale(largest: np.ndarray) -> np.ndarray:
    """What to divide by, without rounding, so that squares neither overflow nor vanish."""
    return np.ldexp(1.0, np.frexp(largest)[1] - 1)


def tsqr(comm: Comm, local_rows: Any) -> tuple[np.ndarray, np.ndarray]:
    with comm.together():
        rows = np.asarray(local_rows)
        if rows.ndim != 2 or rows.dtype.kind not in "biuf" or not np.isfinite(rows).all():
            raise InputError("tsqr takes a dense 2-D array of finite real numbers")
    share, widths = Share.of(comm, len(rows)), set(comm.allgather(rows.shape[1]))
    if len(widths) > 1 or not 1 <= rows.shape[1] <= share.total:
        raise InputError(f"tsqr needs one column count from 1 to the rows' {share.total}, not {widths}")
    q: np.ndarray = rows.astype(_working_type(comm, rows.dtype), order="C")
    scales = _power_of_two_scale(comm.allreduce(np.abs(q).max(axis=0, initial=0), np.maximum))
    q /= scales
    return q, (orthonormalise(comm, q, share.indexes()) * scales).astype(q.dtype)


def rsvd(
    comm: Comm, matrix: Any, threads: int | None, k: int, oversample: Any, iterations: Any, seed: Any
) -> Triplets:
    """`threads` is as for `spread`."""
    k, seed = check_number("k", k, int, 1, MAX_FACTORS), check_number("seed", seed, int, 0, 2**63 - 1)
    oversample = None if oversample is None else check_number("oversample", oversample, int, 0, MAX_FACTORS)
    iterations = None if iterations is None else check_number("iterations", iterations, int, 0, 1000)
    check_matrix(comm, matrix)
    pairs, settings = pairs_of(matrix, _working_type(comm, matrix.dtype)), (k, oversample, iterations, seed)
    if (threads := threads or ranks_for(len(pairs))) == 1:
        u, singular_values, vt = _decompose(comm, pairs, matrix.shape[1], *settings)
        return np.ascontiguousarray(u), singular_values, vt

    def work(thread: Comm) -> Triplets:
        share = Share.balanced(thread, pairs.offsets)
        return _decompose(thread, pairs.rows(share.start, share.stop), matrix.shape[1], *settings)

    us, values, vts = zip(*on_threads(threads, work), strict=True)
    return np.vstack(us), values[0], np.vstack([vt.T for vt in vts]).T


def _decompose(
    comm: Comm,
    pairs: Pairs,
    columns: int,
    wanted: int,
    oversample: int | None,
    iterations: int | None,
    seed: int,
) -> Triplets:
    rows, values = Share.of(comm, pairs.user_count), pairs.values_or_ones()
    if not (k := min(wanted, rows.total, columns)):
        raise InputError("the matrix is empty")
    if k < wanted:
        comm.warn(f"a matrix of {rows.total} by {columns} has only {counted(k, 'singular value')}")
    width = min(k + (default_oversample(k) if oversample is None else oversample), columns)
    needed = memory_needed(rows.total, columns, comm.total(len(pairs)), width, comm.size)
    check_memory(comm, needed * values.itemsize // 4, 16 * columns)
    scale = _power_of_two_scale(comm.largest(max(values.max(initial=0), -values.min(initial=0))))
    counts = comm.add_up(pairs.item_totals(columns))
    matrix = RingMatrix(comm, pairs, values / values.dtype.type(scale), counts)
    svd = RandomizedSVD(matrix, k, width, seed)
    for _ in svd.iterate(iterations):
        pass
    u, singular_values, v = svd.factors()
    orthonormalise(comm, u, rows.indexes())  # unlike dividing by s, this holds where s is 0
    v = matrix.item_blocks.to_shares(comm, [comm.rank], Share.even(comm, columns), v)
    return u, (singular_values * scale).astype(u.dtype), v.T
