"""Folding users in one by one, so that a vector depends neither on the other users nor on the ranks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs
from mpirank.data.hashing import random_keys, stream
from mpirank.jit.compiling import inlined, kernel
from mpirank.jit.dots import row_dot
from mpirank.jit.draws import advance, below

_PAIRS_A_RUN = 2**16
_POOL = 2**13  # items that negatives are drawn from
_PASSES, _FEWEST_STEPS = 20, 100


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


def ranked_above_others(
    comm: Comm, model: Model, pairs: Pairs, weights: np.ndarray, negatives: int, step: float, shrinking: float
) -> np.ndarray:
    """Collective. For each row, a vector that scores its items above the best of so many `negatives`.

    Every row gets the same random draws, from one seeded pool of items.
    """
    if "pool" not in model.cache:
        keys = random_keys(np.arange(len(model.seen.items)), stream(0))
        chosen = np.sort(keys.argsort()[:_POOL])
        model.cache["pool"] = chosen, model.seen.items.share.fetch(comm, model.item_vectors, chosen)
    pool, users = model.cache["pool"], np.zeros((pairs.user_count, model.item_vectors.shape[1]), np.float32)
    for rows, span, run in runs_of(comm, pairs):
        likes = run.offsets, run.items, weights[span], *item_rows(comm, model, model.item_vectors, run.items)
        room = np.zeros(len(pool[0]), bool), np.empty(len(run), np.int64)
        _descend(likes, pool, (negatives, float(step), float(shrinking)), room, users[rows])
    return users


@inlined
def _mark(chosen: np.ndarray, items: np.ndarray, liked: np.ndarray, value: bool) -> None:
    for item in items:
        low, high = 0, len(chosen) - 1
        while low < high:
            middle = (low + high) // 2
            low, high = (middle + 1, high) if chosen[middle] < item else (low, middle)
        if chosen[low] == item:
            liked[low] = value


@inlined
def _hardest(user: np.ndarray, pool: np.ndarray, liked: np.ndarray, draws: int, state: Any) -> Any:
    """Its score is minus infinity if only liked items were drawn, and then it pulls nothing."""
    best, highest = np.uint32(0), np.float32(-np.inf)
    for _ in range(draws):
        state = advance(state)
        place = below(state, len(pool))
        score = row_dot(user, pool[place])
        if score > highest and not liked[place]:
            best, highest = place, score
    return best, highest, state


@kernel
def _descend(likes: tuple, pool: tuple, settings: tuple, room: tuple, users: np.ndarray) -> None:
    (offsets, items, weights, table, places), (chosen, others) = likes, pool
    (negatives, first_step, shrinking), (liked, order) = settings, room
    for row in range(len(users)):
        user, first, count = users[row], offsets[row], offsets[row + 1] - offsets[row]
        own, state = items[first : first + count], np.uint64(1)
        _mark(chosen, own, liked, True)
        if count:
            passes = max(_PASSES, _FEWEST_STEPS // count)
            for done in range(passes):
                for turn in range(count):
                    state = advance(state)
                    place = np.int64(below(state, turn + 1))
                    order[turn] = order[place]
                    order[place] = first + turn
                step = first_step * (1 - done / passes)
                for pair in order[:count]:
                    best, highest, state = _hardest(user, others, liked, negatives, state)
                    positive, negative = table[places[pair]], others[best]
                    pull = np.float32(step * weights[pair] / (1 + np.exp(row_dot(user, positive) - highest)))
                    kept = np.float32(1 - step * shrinking)
                    for factor in range(len(user)):
                        user[factor] = kept * user[factor] + pull * (positive[factor] - negative[factor])
        _mark(chosen, own, liked, False)
