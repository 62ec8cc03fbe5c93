"""Folding users in one by one, so that a vector depends neither on the other users nor on the ranks."""

from collections.abc import Iterator

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs
from mpirank.jit.compiling import kernel

_PAIRS_A_RUN = 2**16


def runs_of(comm: Comm, pairs: Pairs) -> Iterator[tuple[slice, slice, Pairs]]:
    """Collective. Runs of whole rows with a bounded number of pairs: which rows, which pairs, and those."""
    for first in range(0, comm.largest(len(pairs)) + 1, _PAIRS_A_RUN):
        start, stop = pairs.offsets[:-1].searchsorted((first, first + _PAIRS_A_RUN)).tolist()
        yield slice(start, stop), slice(pairs.offsets[start], pairs.offsets[stop]), pairs.rows(start, stop)


def item_rows(
    comm: Comm, model: Model, owned: np.ndarray, items: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. A table that holds some items' rows of an array, and each item's place in it."""
    if comm.size == 1:
        return owned, items
    distinct, places = np.unique(items, return_inverse=True)
    return model.seen.items.share.fetch(comm, owned, distinct), places.astype(np.int32)


def weighted_sums(comm: Comm, model: Model, pairs: Pairs, weights: np.ndarray) -> np.ndarray:
    """Collective. For each row, the sum of its items' vectors times their pairs' weights."""
    users = np.zeros((pairs.user_count, model.item_vectors.shape[1]), np.float32)
    for rows, span, run in runs_of(comm, pairs):
        _add_up(
            run.offsets, *item_rows(comm, model, model.item_vectors, run.items), weights[span], users[rows]
        )
    return users


@kernel
def _add_up(
    offsets: np.ndarray, table: np.ndarray, places: np.ndarray, weights: np.ndarray, users: np.ndarray
) -> None:
    for row in range(len(users)):
        for pair in range(offsets[row], offsets[row + 1]):
            user, item, weight = users[row], table[places[pair]], weights[pair]
            for factor in range(len(user)):
                user[factor] += weight * item[factor]
