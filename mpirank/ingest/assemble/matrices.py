"""A scipy sparse matrix as a data set: row u is the user with id u, column i the item with id i."""

from typing import Any

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers
from mpirank.comm.base import Comm
from mpirank.data import Dataset, Ids, Pairs, Share
from mpirank.errors import InputError


def check_matrix(comm: Comm, matrix: Any) -> None:
    """Collective. Every rank has some rows of one real, finite, sparse matrix."""
    import scipy.sparse

    with comm.together():
        if not scipy.sparse.issparse(matrix) or matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise InputError(f"expected a 2-D scipy sparse matrix of numbers, not {type(matrix).__name__}")
        if matrix.shape[1] >= 2**31:
            raise InputError("a matrix may have at most 2**31 - 1 columns")
        entries = (matrix if matrix.format in ("csr", "csc", "coo") else matrix.tocoo()).data
        if not np.isfinite([entries.min(initial=0), entries.max(initial=0)]).all():
            raise InputError("the matrix holds NaN or infinity")
    if len(set(comm.allgather(matrix.shape[1]))) > 1:
        raise InputError("every rank's rows must have the same number of columns")


def pairs_of(matrix: Any, dtype: Any = np.float32) -> Pairs:
    """The stored entries, with repeats added up. The matrix is left as it is."""
    if not (matrix.format == "csr" and matrix.has_canonical_format):
        matrix = matrix.astype(dtype, copy=False).tocsr(copy=True)
        matrix.sum_duplicates()
    values = matrix.data.astype(dtype, copy=False)
    return Pairs(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32), values)


def _numbered(share: Share) -> Ids:
    return Ids(arrow_numbers(share.indexes()).cast(pa.large_string()), share, numeric=True, integer=True)


def read_matrix(comm: Comm, matrix: Any, min_value: float | None = None) -> Dataset:
    """Collective. The ranks' matrices are stacked in rank order. Entries of 0 or less are not likes."""
    check_matrix(comm, matrix)
    matrix = matrix if matrix.format in ("csr", "csc", "coo") else matrix.tocoo()
    liked = matrix.data >= min_value if min_value and min_value > 0 else matrix.data > 0
    if not liked.all():  # before repeats add up, as for the rows of a log
        matrix = matrix.tocoo()
        matrix = type(matrix)((matrix.data[liked], (matrix.row[liked], matrix.col[liked])), matrix.shape)
    if not comm.total(matrix.nnz):
        raise InputError(f"the matrix has no entry {f'of {min_value} or more' if min_value else 'above 0'}")
    users, items = _numbered(Share.of(comm, matrix.shape[0])), _numbered(Share.even(comm, matrix.shape[1]))
    dataset = Dataset(users, items, pairs_of(matrix), {"rules": {"min_value": min_value}})
    return dataset.compact(comm).rebalance(comm)
