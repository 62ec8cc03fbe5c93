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

COLUMN_NAMES = ("user", "item", "time")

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
        before = weights * (counts < most)  # in place from here on, since there may be very many users
        before.cumsum(out=before)
        before /= before[-1]
        before *= left
        np.rint(before, out=before)
        np.add(counts, before, out=counts, casting="unsafe")
        np.subtract(counts[1:], before[:-1], out=counts[1:], casting="unsafe")
        np.minimum(counts, most, out=counts)
        del before
    random.shuffle(counts)
    return counts


class GeneratedLog:
    """Any users' rows, which do not depend on who else is drawn, or when. Nothing here is collective."""

    def __init__(self, recipe: LogRecipe) -> None:
        self.recipe, random = recipe, np.random.default_rng(recipe.seed)
        self.offsets = offsets_of(_pairs_of_each_user(recipe, random))
        self.item_numbers = random.permutation(recipe.items)  # by place in the popularity order
        cumulative = np.append(0, np.cumsum(_weights(_QUANTILES, _ITEM_EXPONENT * recipe.skew)))
        steps = np.linspace(0, 1, _QUANTILES + 1)
        self._quantiles = np.interp(steps, cumulative / cumulative[-1], steps) * recipe.items
        self._tastes = min(recipe.tastes or round(math.sqrt(recipe.items) / 2) or 1, recipe.items)
        # For each item the last turn that took it. Every user who is drawn has a new turn.
        self._takers, self._turns = np.full(recipe.items, -1), 0

    def counts(self, users: np.ndarray) -> np.ndarray:
        """Their numbers of pairs."""
        return self.offsets[users + 1] - self.offsets[users]

    def rows(self, users: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each row its user's place among these, its item's place by popularity, and its time in seconds."""
        recipe, counts = self.recipe, self.counts(users)
        items, seconds = np.empty((2, counts.sum()), np.int64)
        states, places = random_keys(users, stream(recipe.seed)).view(np.uint64), np.arange(len(users))
        turns, self._turns = self._turns + places, self._turns + len(users)
        _draw(turns, counts, states, self._quantiles, self._tastes, self._takers, items, seconds)
        places = places.repeat(counts)
        if recipe.trends or recipe.repeats:
            pairs = (self.offsets[users] - offsets_of(counts)[:-1])[places] + np.arange(len(items))
            rows = _rows_of_each_pair(recipe, pairs, items)
            places, items = places.repeat(rows), items.repeat(rows)
            keys = np.repeat((pairs << 16) - offsets_of(rows)[:-1], rows) + np.arange(len(items))
            seconds = _seconds_of_rows(recipe, keys, items)
        return places, items, seconds


def generate(comm: Comm, recipe: LogRecipe) -> Iterator[pa.Table]:
    """Collective. This rank's rows. The log is the same on any number of ranks."""
    log = GeneratedLog(recipe)
    share = Share.balanced(comm, log.offsets)
    rows_a_user = math.ceil(recipe.interactions / recipe.users / (1 - recipe.repeats))
    for start, stop in batches(comm, share.count, rows_a_user):
        users = np.arange(share.start + start, share.start + stop)
        places, items, seconds = log.rows(users)
        ids = id_texts("user", users[places]), id_texts("item", log.item_numbers[items])
        yield pa.Table.from_arrays([*ids, arrow_numbers(seconds)], list(COLUMN_NAMES))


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


def id_texts(role: str, numbers: np.ndarray) -> pa.LargeStringArray:
    import pyarrow.compute as pc

    return pc.binary_replace_slice(arrow_numbers(numbers).cast(pa.large_string()), 0, 0, role[0])


@inlined
def _by_popularity(state: Any, quantiles: np.ndarray) -> int:
    place = below(state, 2**32) / 2**32 * _QUANTILES
    step = int(place)
    return int(quantiles[step] + (place - step) * (quantiles[step + 1] - quantiles[step]))


@kernel
def _draw(
    turns: np.ndarray,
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
    for index in range(len(turns)):
        first = advance(states[index])
        second = advance(first)
        state = advance(second)
        favourites = (below(first, tastes), below(first, tastes), below(second, tastes), below(state, tastes))
        for _ in range(counts[index]):
            item, tries = -1, 0
            while not 0 <= item < len(takers) or takers[item] == turns[index]:
                state, tries = advance(state), tries + 1
                item = _by_popularity(state, quantiles) if tries < _TRIES else below(state, len(takers))
                state = advance(state)
                if tries < _TRIES and below(state, 100) < _ON_TASTE:
                    item += favourites[below(state, 100) % 4] - item % tastes
            state = advance(state)
            takers[item], items[row] = turns[index], item
            seconds[row] = _FIRST_SECOND + below(state, _SECONDS)
            row += 1
