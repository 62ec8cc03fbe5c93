"""A scipy sparse matrix as a data set: row u is the user with id u, column i the item with id i."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers
from mpirank.comm.base import Comm
from mpirank.data import Dataset, Ids, Pairs, Share
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.purpose import Purpose


def check_matrix(comm: Comm, matrix: Any) -> None:
    """Collective. Every rank has some rows of one real, finite, sparse matrix."""
    import scipy.sparse

    with comm.together():
        if not scipy.sparse.issparse(matrix) or matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise InputError(f"expected a 2-D scipy sparse matrix of numbers, not {type(matrix).__name__}")
        entries = (matrix if matrix.format in ("csr", "csc", "coo") else matrix.tocoo()).data
        if not np.isfinite([entries.min(initial=0), entries.max(initial=0)]).all():
            raise InputError("the matrix holds NaN or infinity")
    if len(set(comm.allgather(matrix.shape[1]))) > 1:
        raise InputError("every rank's rows must have the same number of columns")


def pairs_of(matrix: Any, dtype: Any = np.float32) -> Pairs:
    """The stored entries, with repeats added up. The matrix is left as it is."""
    if matrix.shape[1] >= 2**31:
        raise InputError("a matrix may have at most 2**31 - 1 columns")
    if not (matrix.format == "csr" and matrix.has_canonical_format):
        matrix = matrix.astype(dtype, copy=False).tocsr(copy=True)
        matrix.sum_duplicates()
    values = matrix.data.astype(dtype, copy=False)
    return Pairs(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), values)


def _numbered(share: Share) -> Ids:
    return Ids(arrow_numbers(share.indexes()).cast(pa.large_string()), share, numeric=True, integer=True)


def read_matrix(comm: Comm, matrix: Any, min_value: float | None = None) -> Dataset:
    """Collective. The ranks' matrices are stacked in rank order. A low entry is a dislike, and 0 is nothing."""
    check_matrix(comm, matrix)
    matrix, rows = (
        matrix if matrix.format in ("csr", "csc", "coo") else matrix.tocoo(),
        Share.of(comm, matrix.shape[0]),
    )
    liked = matrix.data >= min_value if min_value else matrix.data > 0
    if not comm.any(liked.any()):
        raise InputError(f"the matrix has no entry {f'of {min_value} or more' if min_value else 'above 0'}")
    shape, entries = [rows.total, matrix.shape[1]], comm.total(matrix.nnz)
    if comm.all(liked.all()) and max(shape) <= 2 * entries:
        dataset = Dataset(_numbered(rows), _numbered(Share.even(comm, shape[1])), pairs_of(matrix))
        dataset = dataset.compact(comm).rebalance(comm)
    else:  # as a log it costs by its entries, however high their numbers are
        from mpirank.ingest.assemble.logs import read_log

        stored = matrix.tocoo()
        at = np.flatnonzero(stored.data)
        columns = stored.row[at] + np.int64(rows.start), stored.col[at], stored.data[at].astype(np.float32)
        log = pa.Table.from_arrays(list(map(arrow_numbers, columns)), ["user", "item", "value"])
        dataset = read_log(comm, log, ReadOptions(min_value=min_value), Purpose(like={}))
    return replace(dataset, origin={"rules": {"min_value": min_value, "matrix_shape": shape}})


def check_orientation(earlier: list[int], shape: list[int]) -> None:
    """Not collective. Refuse a matrix whose shape is much nearer the earlier one's transpose than its own."""
    straight, turned = (np.abs(np.log(np.divide(shape, one))).sum() for one in (earlier, earlier[::-1]))
    if turned < straight / 2 and (straight > 0.4 or turned == 0):
        sizes = "{:,} by {:,}, but the model's was {:,} by {:,}".format(*shape, *earlier)
        raise InputError(f"this matrix is {sizes}; rows are users and columns are items, so transpose it")


def rows_as_log(matrix: Any, users: pa.LargeStringArray | None) -> pa.Table:
    """Not collective. A sparse matrix whose rows are the histories of these users, in order."""
    if users is None or matrix.ndim != 2 or matrix.shape[0] != len(users):
        raise InputError("with a matrix as the history, `users` must name its rows, one id for each")
    entries, rows = matrix.tocoo(), np.arange(len(users))
    # A further entry, of an item that no model has, keeps a user whose row is empty.
    columns = list(map(np.append, (entries.row, entries.col, entries.data), (rows, 0 * rows - 1, 0.0 * rows)))
    stored = np.append(entries.data != 0, rows >= 0)
    return pa.table({"user": users.take(columns[0]), "item": columns[1], "value": columns[2]}).filter(stored)
