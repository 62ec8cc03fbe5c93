"""Where the items start. From random vectors, the first iterations would only do a dearer SVD."""

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Pairs
from mpirank.linalg.damped import damped, rough_svd

_ITERATIONS = 3
_DAMPING = 0.3


def first_basis(comm: Comm, pairs: Pairs, item_counts: np.ndarray, factors: int, seed: int) -> np.ndarray:
    """Collective. This rank's block of a basis of the items, with no more columns than there are items."""
    svd = rough_svd(damped(comm, pairs, item_counts, _DAMPING), factors, _ITERATIONS, seed, orthonormal=False)
    return svd.basis[:, : svd.width]
