"""Folding users in one by one, so that a vector depends neither on the other users nor on the ranks."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs
from mpirank.data.hashing import random_keys, stream
from mpirank.jit.compiling import allocating_kernel, inlined, kernel
from mpirank.jit.draws import advance, below
from mpirank.jit.vectors import Lanes, choose, dot, lanes_of, load, padded, store, zeros

_PAIRS_A_RUN = 2**16
_POOL = 2**13  # items that negatives are drawn from
_PASSES, _FEWEST_STEPS = 20, 100


def runs_of(comm: Comm, pairs: Pairs) -> Iterator[tuple[slice, slice, Pairs]]:
    """Collective. Runs of whole rows with a bounded number of pairs: which rows, which pairs, and those."""
    if comm.size == 1 and len(pairs) < _PAIRS_A_RUN:
        yield slice(0, pairs.user_count), slice(0, len(pairs)), pairs
        return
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
        rows = model.seen.items.share.fetch(comm, model.item_vectors, chosen)
        model.cache["pool"] = chosen, padded(rows, rows.shape[1])
    chosen, pool = model.cache["pool"]
    users = np.zeros((pairs.user_count, model.item_vectors.shape[1]), np.float32)
    for rows, span, run in runs_of(comm, pairs):
        likes = run.offsets, run.items, weights[span], *item_rows(comm, model, model.item_vectors, run.items)
        _descend(*likes, chosen, pool, lanes_of(pool), negatives, float(step), float(shrinking), users[rows])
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
def _hardest(user: Any, pool: np.ndarray, lanes: Lanes, liked: np.ndarray, draws: int, state: Any) -> Any:
    """Its score is minus infinity if only liked items were drawn, and then it pulls nothing."""
    best, highest = np.uint32(0), np.float32(-np.inf)
    for _ in range(draws):
        state = advance(state)
        place = below(state, len(pool))
        score = dot(user, load(pool, place, lanes))
        is_better = (score > highest) & ~liked[place]
        best, highest = choose(is_better, place, best), choose(is_better, score, highest)
    return best, highest, state


@allocating_kernel
def _descend(
    offsets: np.ndarray,
    items: np.ndarray,
    weights: np.ndarray,
    table: np.ndarray,
    places: np.ndarray,
    chosen: np.ndarray,
    others: np.ndarray,
    lanes: Lanes,
    negatives: int,
    first_step: float,
    shrinking: float,
    users: np.ndarray,
) -> None:
    liked, factors = np.zeros(len(chosen), np.bool_), users.shape[1]
    for row in range(len(users)):
        first, count = offsets[row], offsets[row + 1] - offsets[row]
        if not count:
            continue
        own, order = np.zeros((count, others.shape[1]), np.float32), np.empty(count, np.int64)
        for pair in range(count):
            for factor in range(factors):
                own[pair, factor] = table[places[first + pair], factor]
        _mark(chosen, items[first : first + count], liked, True)
        user, state, passes = zeros(others, lanes), np.uint64(1), max(_PASSES, _FEWEST_STEPS // count)
        for done in range(passes):
            for turn in range(count):
                state = advance(state)
                place = np.int64(below(state, turn + 1))
                order[turn] = order[place]
                order[place] = turn
            step = first_step * (1 - done / passes)
            for pair in order:
                best, highest, state = _hardest(user, others, lanes, liked, negatives, state)
                positive = load(own, pair, lanes)
                pull = np.float32(step * weights[first + pair] / (1 + np.exp(dot(user, positive) - highest)))
                user = np.float32(1 - step * shrinking) * user + pull * (positive - load(others, best, lanes))
        _mark(chosen, items[first : first + count], liked, False)
        store(own, 0, user)
        for factor in range(factors):
            users[row, factor] = own[0, factor]
