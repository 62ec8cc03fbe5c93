"""The vectors that DBPR starts from. Hard negatives learn slowly from random ones, and fast from a rough SVD."""

import math
from collections.abc import Sequence

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Share
from mpirank.data.hashing import random_keys, stream
from mpirank.data.item_blocks import ItemBlocks
from mpirank.jit.draws import fill_normal
from mpirank.jit.vectors import padded, padded_zeros
from mpirank.linalg import tall
from mpirank.linalg.damped import damped, rough_svd
from mpirank.linalg.products import RingMatrix
from mpirank.linalg.rsvd import Factors
from mpirank.methods.bpr.defaults import Resolved, start_iterations, start_length

RANDOM_LENGTH = 0.3
_USERS, _ITEMS = 1, 2  # keys of their random streams
DAMPING = 0.4  # a pair's entry is the product of its user's and its item's counts to minus this power


def first_vectors(
    comm: Comm,
    dataset: Dataset,
    item_counts: np.ndarray,
    weights: np.ndarray | None,
    settings: Resolved,
    item_blocks: ItemBlocks,
    blocks: Sequence[int],
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. The padded rows of this rank's users, and of the blocks that it is to hold."""
    if settings.start == "random":
        users = padded_zeros(dataset.users.share.count, settings.factors)
        fill_random(users, dataset.users.share.indexes(), settings, _USERS)
        held = padded_zeros(len(blocks) * item_blocks.size, settings.factors)
        for rows, block in zip(np.split(held, len(blocks)), blocks, strict=True):
            fill_random(rows, item_blocks.items_in(block), settings, _ITEMS)
        return users, held

    shape, share = dataset.shape(comm), dataset.items.share
    matrix = damped(comm, dataset.pairs, item_counts, DAMPING, weights)
    users, values, items = rough_factors(
        matrix, share, settings.factors, start_iterations(shape), settings.seed
    )
    del matrix  # frees the sorted pairs before the items are copied
    items *= values.astype(np.float32)
    for side in users[:, : len(values)], items:
        tall.set_lengths(side, start_length(shape))
    held = item_blocks.to_blocks(comm, blocks, share, items)
    return padded(users, settings.factors), padded(held, settings.factors)


def rough_factors(matrix: RingMatrix, share: Share, factors: int, iterations: int, seed: int) -> Factors:
    """Collective. The user side is padded, and `v` is this rank's share of the items."""
    comm, found = matrix.comm, rough_svd(matrix, factors, iterations, seed).factors(padded=True)
    return found._replace(v=matrix.item_blocks.to_shares(comm, [comm.rank], share, found.v))


def svd_width(settings: Resolved, items: int) -> int:
    """Further factors stay 0: the scores of so few items have no use for them."""
    return min(settings.factors, items)


def fill_random(vectors: np.ndarray, indexes: np.ndarray, settings: Resolved, side: int) -> None:
    """A vector depends on the seed and its global index alone."""
    scale = RANDOM_LENGTH / math.sqrt(settings.factors)
    for run in tall.runs(indexes):
        keys = random_keys(indexes[run], stream(settings.seed, side))
        fill_normal(vectors[run], settings.factors, keys, scale)
