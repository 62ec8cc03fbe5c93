"""The damped matrix D_u^-p A D_i^-p, where the D hold the users' and the items' counts, and its rough SVD.

Undamped, the first factors would all go to the heaviest users and the most popular items.
"""

from itertools import islice

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Pairs
from mpirank.linalg.products import RingMatrix
from mpirank.linalg.rsvd import RandomizedSVD


def damped(
    comm: Comm,
    pairs: Pairs,
    item_counts: np.ndarray,
    power: float,
    weights: np.ndarray | None = None,
    left_out: np.ndarray | None = None,
) -> RingMatrix:
    """Not collective. A has `weights`, or ones, on this rank's pairs, and 0 at the places `left_out`."""

    def dampers(counts: np.ndarray) -> np.ndarray:
        return np.maximum(counts, 1).astype(np.float32) ** -power

    entries, of_items = np.empty(len(pairs), np.float32), dampers(item_counts)
    for places, run in pairs.runs():
        counts = run.counts()
        np.multiply(dampers(counts).repeat(counts), of_items.take(run.items), out=entries[places])
        if weights is not None:
            entries[places] *= weights[places]
    if left_out is not None:
        entries[left_out] = 0
    return RingMatrix(comm, pairs, entries, item_counts)


def rough_svd(
    matrix: RingMatrix, factors: int, iterations: int, seed: int, orthonormal: bool = True
) -> RandomizedSVD:
    """Collective. After a few iterations, with no oversampling and no more columns than there are items.

    Unless `orthonormal`, the basis is only roughly so, which saves a pass and does not do for `factors`.
    """
    width = min(factors, matrix.item_count)
    svd = RandomizedSVD(matrix, width, width, seed)
    for _ in islice(svd.iterate(iterations if orthonormal else None), iterations):
        pass
    return svd
