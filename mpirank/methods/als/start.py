"""Where the items start. From random vectors, the first iterations would only do a dearer SVD."""

from itertools import islice

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Pairs
from mpirank.linalg.products import RingMatrix
from mpirank.linalg.rsvd import RandomizedSVD

_ITERATIONS = 3
_DAMPING = 0.3  # a pair's entry is its user's and its item's counts to minus this power


def rough_svd(comm: Comm, pairs: Pairs, item_counts: np.ndarray, factors: int, seed: int) -> np.ndarray:
    """Collective. This rank's block of a basis of the items, with no more columns than there are items."""
    user_counts = pairs.counts()
    of_users, of_items = (
        np.maximum(counts, 1).astype(np.float32) ** -_DAMPING for counts in (user_counts, item_counts)
    )
    entries = of_items.take(pairs.items)
    entries *= of_users.repeat(user_counts)
    width = min(factors, len(item_counts))
    svd = RandomizedSVD(RingMatrix(comm, pairs, entries, item_counts), width, width, seed)
    for _ in islice(svd.iterate(None), _ITERATIONS):  # cut short, it leaves the basis only roughly orthogonal
        pass
    return svd.basis[:, :width]
