"""Holding out pairs. A pair is never on two sides, and no result depends on the rank count."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset
from mpirank.data.hashing import random_keys, stream
from mpirank.data.times import format_time, parse_time
from mpirank.errors import InputError
from mpirank.settings import SplitRule

_FRACTION = 0.2
_PAIRS, _USERS = 3, 4  # keys of their random streams


class Split(NamedTuple):
    train: Dataset
    test: Dataset
    history: Dataset | None  # of held-out users: what is known of them when their lists are made


def split(comm: Comm, dataset: Dataset, rule: SplitRule) -> Split:
    """Collective. Each part has only the users and items of its own pairs."""
    pairs, about = dataset.pairs, rule.as_dict()
    held_out = None
    if rule.by == "time":
        times = dataset.times()
        cut = parse_time(rule.at) if rule.at else _cut_above(comm, times, rule.fraction or _FRACTION)
        tested, about["cut"] = times >= cut, format_time(cut)
        comm.say(f"cut at {about['cut']}: training has the pairs first seen before it")
    else:
        chance = random_keys(pairs.keys() + (dataset.users.share.start << 32), stream(rule.seed, _PAIRS))
        if rule.by == "random":
            tested = chance >= _cut_above(comm, chance, rule.fraction or _FRACTION)
        elif rule.by == "last":
            tested = _last_of_each_user(dataset, (chance, dataset.times()), rule.fraction or 0)
        else:
            able = pairs.counts() > 1  # it takes a pair to fold a user in, and another to test
            user_chance = random_keys(dataset.users.share.indexes(), stream(rule.seed, _USERS))
            chosen = able & (user_chance >= _cut_above(comm, user_chance[able], rule.fraction or _FRACTION))
            held_out = chosen.repeat(pairs.counts())
            tested = held_out & _last_of_each_user(dataset, (chance,), _FRACTION)

    def part(name: str, kept: np.ndarray) -> Dataset:
        if not comm.any(kept.any()):
            raise InputError(f"a split by {rule.by} leaves the {name} set empty{_span(comm, dataset, rule)}")
        return replace(dataset.keep(comm, kept), origin=dataset.origin | {"split": about | {"part": name}})

    if held_out is None:
        return Split(part("training", ~tested), part("test", tested), None)
    return Split(part("training", ~held_out), part("test", tested), part("history", held_out & ~tested))


def sample_users(comm: Comm, dataset: Dataset, count: int, seed: int) -> Dataset:
    """Collective. About that many users, drawn at random, with all their pairs."""
    if count >= len(dataset.users):
        return dataset
    chance = random_keys(dataset.users.share.indexes(), stream(seed, _USERS))
    chosen = chance >= _cut_above(comm, chance, count / len(dataset.users))
    return dataset.keep(comm, chosen.repeat(dataset.pairs.counts()))


def _span(comm: Comm, dataset: Dataset, rule: SplitRule) -> str:
    if rule.by != "time":
        return ": there are too few pairs"
    seconds = dataset.times() // 10**6
    first, last = -comm.largest((-seconds).max(initial=-(2**52))), comm.largest(seconds.max(initial=-(2**52)))
    return f": the times run from {format_time(first * 10**6)} to {format_time(last * 10**6)}"


def _cut_above(comm: Comm, numbers: np.ndarray, fraction: float) -> int:
    """Collective. The highest of all ranks' int64 numbers that has that fraction of them at or above it."""
    ordered = np.sort(numbers)
    wanted = max(1, round(fraction * comm.total(len(numbers))))
    low, high = -(2**63), 2**63 - 1
    while low < high:
        middle = (low + high + 1) // 2
        if comm.total(len(ordered) - int(ordered.searchsorted(middle))) >= wanted:
            low = middle
        else:
            high = middle - 1
    return low


def _last_of_each_user(dataset: Dataset, keys: tuple[np.ndarray, ...], fraction: float) -> np.ndarray:
    """Marks the last of each user's pairs by some keys, minor key first: at least one, and never all."""
    pairs = dataset.pairs
    counts = pairs.counts()
    taken = np.minimum(np.maximum(np.rint(fraction * counts).astype(np.int64), 1), counts - 1)
    marked = np.empty(len(pairs), bool)
    first_taken = (pairs.offsets[1:] - taken).repeat(counts)
    marked[np.lexsort((*keys, pairs.users()))] = np.arange(len(pairs)) >= first_taken
    return marked
