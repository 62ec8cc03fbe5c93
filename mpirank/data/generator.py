"""A seeded log of any size, with power-law users and items, planted tastes and, on request, trends and repeats."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers
from mpirank.comm.base import Comm
from mpirank.data.hashing import random_fractions, random_keys, stream
from mpirank.data.pairs import offsets_of
from mpirank.data.share import Share, batches
from mpirank.errors import InputError
from mpirank.jit.compiling import inlined, kernel
from mpirank.jit.draws import advance, below
from mpirank.settings import LogRecipe

# The weight at a part x of the way down the popularity order is (x + _FLAT_HEAD) ** -exponent. At skew 1 the
# top hundredth and tenth of the users and of the items have about their shares in MovieLens-1M.
_FLAT_HEAD, _USER_EXPONENT, _ITEM_EXPONENT = 0.05, 1.1, 2.2
_QUANTILES = 2**14
_ON_TASTE = 80  # percent of a user's items
_TRIES = 20  # before a user who has run out of favourites takes any item
_FIRST_SECOND, _SECONDS = 1_704_067_200, 366 * 86_400  # the year 2024
_SEASON = 1 / 8  # of the year, in which an item rises; it falls in as much again


def _weights(count: int, exponent: float) -> np.ndarray:
    return ((np.arange(count) + 0.5) / count + _FLAT_HEAD) ** -exponent


def _pairs_of_each_user(recipe: LogRecipe, random: np.random.Generator) -> np.ndarray:
    """From 1 to half the items, adding up to the number asked for."""
    counts, most = np.ones(recipe.users, np.int64), max(1, recipe.items // 2)
    if not recipe.users <= recipe.interactions <= recipe.users * most:
        allowed = f"{recipe.users:,} to {recipe.users * most:,}"
        raise InputError(f"so many users and items allow {allowed} interactions")
    weights = _weights(recipe.users, _USER_EXPONENT * recipe.skew)
    while left := recipe.interactions - counts.sum():
        cumulative = np.cumsum(weights * (counts < most))
        more = np.diff(np.rint(cumulative / cumulative[-1] * left), prepend=0).astype(int)
        counts = np.minimum(counts + more, most)
    return random.permutation(counts)


def generate(comm: Comm, recipe: LogRecipe) -> Iterator[pa.Table]:
    """Collective. This rank's rows. The log is the same on any number of ranks."""
    random = np.random.default_rng(recipe.seed)
    offsets = offsets_of(_pairs_of_each_user(recipe, random))
    names = random.permutation(recipe.items)
    cumulative = np.append(0, np.cumsum(_weights(_QUANTILES, _ITEM_EXPONENT * recipe.skew)))
    steps = np.linspace(0, 1, _QUANTILES + 1)
    quantiles = np.interp(steps, cumulative / cumulative[-1], steps) * recipe.items
    tastes = min(recipe.tastes or round(math.sqrt(recipe.items) / 2) or 1, recipe.items)
    share, takers = Share.balanced(comm, offsets), np.full(recipe.items, -1)
    rows_a_user = math.ceil(recipe.interactions / recipe.users / (1 - recipe.repeats))
    for start, stop in batches(comm, share.count, rows_a_user):
        users = np.arange(share.start + start, share.start + stop)
        counts = offsets[users + 1] - offsets[users]
        items, seconds = np.empty((2, counts.sum()), np.int64)
        states = random_keys(users, stream(recipe.seed)).view(np.uint64)
        _draw(users, counts, states, quantiles, tastes, takers, items, seconds)
        users = users.repeat(counts)
        if recipe.trends or recipe.repeats:
            pairs = offsets[share.start + start] + np.arange(len(items))
            rows = _rows_of_each_pair(recipe, pairs, items)
            users, items = users.repeat(rows), items.repeat(rows)
            keys = np.repeat((pairs << 16) - offsets_of(rows)[:-1], rows) + np.arange(len(items))
            seconds = _seconds_of_rows(recipe, keys, items)
        columns = [_ids("u", users), _ids("i", names[items]), arrow_numbers(seconds)]
        yield pa.Table.from_arrays(columns, ["user", "item", "time"])


def _rows_of_each_pair(recipe: LogRecipe, pairs: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Geometric, so that a pair's past rows foretell its next. Users come back to some items more than to others."""
    mean = 2 * random_fractions(items, stream(recipe.seed, 1)) * recipe.repeats / (1 - recipe.repeats)
    with np.errstate(divide="ignore"):
        more = np.log(random_fractions(pairs, stream(recipe.seed, 2))) / np.log(mean / (1 + mean))
    return 1 + more.astype(np.int64)


def _seconds_of_rows(recipe: LogRecipe, keys: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Seasons wrap around the new year, so that every month is about as busy."""
    chance, first, second = (random_fractions(keys, stream(recipe.seed, draw)) for draw in (3, 4, 5))
    in_season = random_fractions(items, stream(recipe.seed, 6)) + _SEASON * (first - second)
    parts = np.where(chance < recipe.trends, in_season, first)
    return _FIRST_SECOND + np.floor(parts * _SECONDS).astype(np.int64) % _SECONDS


def _ids(prefix: str, numbers: np.ndarray) -> pa.LargeStringArray:
    import pyarrow.compute as pc

    return pc.binary_replace_slice(arrow_numbers(numbers).cast(pa.large_string()), 0, 0, prefix)


@inlined
def _by_popularity(state: Any, quantiles: np.ndarray) -> int:
    place = below(state, 2**32) / 2**32 * _QUANTILES
    step = int(place)
    return int(quantiles[step] + (place - step) * (quantiles[step + 1] - quantiles[step]))


@kernel
def _draw(
    users: np.ndarray,
    counts: np.ndarray,
    states: np.ndarray,
    quantiles: np.ndarray,
    tastes: int,
    takers: np.ndarray,
    items: np.ndarray,
    seconds: np.ndarray,
) -> None:
    """The item in place p of the popularity order has taste p % tastes. A user has three tastes."""
    row = 0
    for index in range(len(users)):
        first = advance(states[index])
        second = advance(first)
        state = advance(second)
        favourites = (below(first, tastes), below(first, tastes), below(second, tastes), below(state, tastes))
        for _ in range(counts[index]):
            item, tries = -1, 0
            while not 0 <= item < len(takers) or takers[item] == users[index]:
                state, tries = advance(state), tries + 1
                item = _by_popularity(state, quantiles) if tries < _TRIES else below(state, len(takers))
                state = advance(state)
                if tries < _TRIES and below(state, 100) < _ON_TASTE:
                    item += favourites[below(state, 100) % 4] - item % tastes
            state = advance(state)
            takers[item], items[row] = users[index], item
            seconds[row] = _FIRST_SECOND + below(state, _SECONDS)
            row += 1
