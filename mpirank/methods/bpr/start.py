"""The vectors that DBPR starts from. Hard negatives learn slowly from random ones, and fast from a rough SVD."""

import math
from collections.abc import Sequence

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Pairs
from mpirank.data.hashing import random_keys, stream
from mpirank.data.item_blocks import ItemBlocks
from mpirank.jit.draws import fill_normal
from mpirank.jit.vectors import padded, padded_zeros
from mpirank.linalg.products import RingMatrix
from mpirank.linalg.rsvd import Factors, RandomizedSVD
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

    shape, entries = dataset.shape(comm), damped(dataset.pairs, item_counts)
    if weights is not None:
        entries *= weights
    width, iterations = svd_width(settings, shape.items), start_iterations(shape)
    users, values, items = rough_svd(comm, dataset, entries, item_counts, width, iterations, settings.seed)
    items *= values.astype(np.float32)
    for side in users, items:
        _set_lengths(side, start_length(shape))
    held = item_blocks.to_blocks(comm, blocks, dataset.items.share, items)
    return padded(users, settings.factors), padded(held, settings.factors)


def rough_svd(
    comm: Comm,
    dataset: Dataset,
    entries: np.ndarray,
    item_counts: np.ndarray,
    width: int,
    iterations: int,
    seed: int,
) -> Factors:
    """Collective. Of the matrix that has an entry for each pair; `v` is this rank's share of the items."""
    matrix = RingMatrix(comm, dataset.pairs, entries, item_counts)
    svd = RandomizedSVD(matrix, width, width, seed)
    for _ in svd.iterate(iterations):
        pass
    factors = svd.factors()
    return factors._replace(v=matrix.item_blocks.to_shares(comm, [comm.rank], dataset.items.share, factors.v))


def svd_width(settings: Resolved, items: int) -> int:
    """Further factors stay 0: the scores of so few items have no use for them."""
    return min(settings.factors, items)


def fill_random(vectors: np.ndarray, indexes: np.ndarray, settings: Resolved, side: int) -> None:
    """A vector depends on the seed and its global index alone."""
    scale = RANDOM_LENGTH / math.sqrt(settings.factors)
    fill_normal(vectors, settings.factors, random_keys(indexes, stream(settings.seed, side)), scale)


def damped(pairs: Pairs, item_counts: np.ndarray) -> np.ndarray:
    """Undamped, the first factors would all go to the heaviest users and the most popular items."""
    counts = pairs.counts()
    of_users, of_items = (
        np.maximum(side, 1).astype(np.float32) ** -DAMPING for side in (counts, item_counts)
    )
    entries = of_users.repeat(counts)
    entries *= of_items[pairs.items]
    return entries


def _set_lengths(vectors: np.ndarray, length: float) -> None:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    vectors *= (length / np.maximum(lengths, 1e-15))[:, None]
