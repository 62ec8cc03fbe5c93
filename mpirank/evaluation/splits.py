"""Holding out pairs. Only with repeats is a pair on two sides, and no result depends on the rank count."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Pairs
from mpirank.data.dataset import DISLIKES
from mpirank.data.events import events_of, lasts_and_counts, pairs_of_events
from mpirank.data.hashing import random_keys, stream
from mpirank.data.times import format_time, parse_time
from mpirank.errors import InputError
from mpirank.settings import SplitRule

Parts = dict[str, Pairs]  # by "training", "test" and "history"

_FRACTION = 0.2
_NEVER = np.iinfo(np.int64).max
_PAIRS, _USERS = 3, 4  # keys of their random streams


class Split(NamedTuple):
    train: Dataset
    test: Dataset
    history: Dataset | None  # of held-out users: what is known of them when their lists are made


def split(comm: Comm, dataset: Dataset, rule: SplitRule) -> Split:
    """Collective. `parts_of`, for a split whose figures a user will see: it must not leak, and says where it cut."""
    if (rule.needs_times or rule.repeats) and dataset.lacks_events:
        raise InputError(
            "this data set is of format 1, which adds up a pair's later events with its first, so a split by"
            f" {rule.by} would leak them into training; prepare the log again"
        )
    parts = parts_of(comm, dataset, rule)
    if cut := parts.train.origin["split"].get("cut"):
        comm.say(f"cut at {cut}: training has the events before it")
    return parts


def parts_of(comm: Comm, dataset: Dataset, rule: SplitRule) -> Split:
    """Collective. Each part has only the users and items of its own pairs. The test set has no dislikes."""
    about, dislikes = rule.as_dict(), dataset.aside.get(DISLIKES)
    if rule.by == "time":
        cut = (
            parse_time(rule.at)
            if rule.at
            else cuts_in_time(comm, dataset, rule.repeats, rule.fraction or _FRACTION)[0]
        )
        about["cut"] = format_time(cut)
        test = _since(dataset.pairs, cut) if rule.repeats else dataset.pairs.keep(dataset.times() >= cut)
        likes = {"training": _before(dataset.pairs, cut), "test": test}
        others = {"training": _before(dislikes.pairs, cut)} if dislikes else {}
    else:
        dislikes = dislikes and _not_overruled(comm, dislikes, dataset)
        likes, others = _RULES[rule.by](comm, dataset, dislikes, rule)

    def part(name: str) -> Dataset:
        if not comm.any(len(likes[name])):
            raise InputError(f"a split by {rule.by} leaves the {name} set empty{_span(comm, dataset, rule)}")
        origin, aside = dataset.origin | {"split": about | {"part": name}}, {}
        if dislikes and name in others and comm.any(len(others[name])):
            aside[DISLIKES] = replace(dislikes, pairs=others[name]).compact(comm)
        origin.pop("logs", None)
        return replace(dataset, pairs=likes[name], origin=origin, aside=aside).compact(comm)

    return Split(part("training"), part("test"), part("history") if "history" in likes else None)


def cuts_in_time(comm: Comm, dataset: Dataset, repeats: bool, *fractions: float) -> list[int]:
    """Collective. The times from which on there are those fractions of the pairs, or with repeats of the events."""
    times = dataset.times()
    return _cuts_above(comm, events_of(dataset.pairs).times if repeats else times, *fractions)


def _since(pairs: Pairs, cuts: int | np.ndarray) -> Pairs:
    return _before(pairs, cuts, np.greater_equal)


def _before(pairs: Pairs, cuts: int | np.ndarray, side: np.ufunc = np.less) -> Pairs:
    """The pairs as they were before a time, which may be one for each row."""
    events = events_of(pairs)
    limits = np.repeat(cuts, events.counts()) if isinstance(cuts, np.ndarray) else cuts
    return pairs_of_events(events.keep(side(events.times, limits)))


def _not_overruled(comm: Comm, dislikes: Dataset, likes: Dataset) -> Dataset:
    """Collective. A like wins over a dislike of its pair, which must not stay behind when the like is held out."""
    liked = likes.pairs.fetch(comm, likes.users.share, likes.users.find(comm, dislikes.users.local))
    indexes = likes.items.share.whole(comm, dislikes.items.find(comm, likes.items.local).astype(np.int32))
    return replace(dislikes, pairs=dislikes.pairs.without(liked.renumbered(indexes)))


def _chance(dataset: Dataset, rule: SplitRule) -> np.ndarray:
    return random_keys(dataset.pairs.keys() + (dataset.users.share.start << 32), stream(rule.seed, _PAIRS))


def _for_users_of(
    comm: Comm, dislikes: Dataset, likes: Dataset, column: np.ndarray, otherwise: Any
) -> np.ndarray:
    """Collective. From a value for each of this rank's users of the likes, one for each user of the dislikes."""
    rows = likes.users.find(comm, dislikes.users.local)
    return np.where(rows >= 0, likes.users.share.fetch(comm, column, np.maximum(rows, 0)), otherwise)


def _at_random(comm: Comm, likes: Dataset, dislikes: Dataset | None, rule: SplitRule) -> tuple[Parts, Parts]:
    rows = events_of(likes.pairs) if rule.repeats else likes.pairs
    chance = _chance(replace(likes, pairs=rows), rule)
    if rule.repeats:
        earlier = np.arange(len(rows)) - rows.keys().searchsorted(rows.keys())  # events of the same pair
        chance = random_keys(chance + earlier, stream(rule.seed, _PAIRS))
    cut = _cut_above(comm, chance, rule.fraction or _FRACTION)
    others = {"training": dislikes.pairs.keep(_chance(dislikes, rule) < cut)} if dislikes else {}
    parts = {"training": rows.keep(chance < cut), "test": rows.keep(chance >= cut)}
    return {name: pairs_of_events(part) if rule.repeats else part for name, part in parts.items()}, others


def _by_last(comm: Comm, likes: Dataset, dislikes: Dataset | None, rule: SplitRule) -> tuple[Parts, Parts]:
    """Nothing that a user did after the first of their test pairs stays in training."""
    times = likes.times()
    times = lasts_and_counts(likes.pairs)[0] if rule.repeats else times
    tested = _last_of_each_user(likes, (_chance(likes, rule), times), rule.fraction or 0)
    test, ends = likes.pairs.keep(tested), np.full(likes.pairs.user_count, _NEVER)
    np.minimum.at(ends, test.users(), times[tested] + 1)
    others = (
        {"training": _before(dislikes.pairs, _for_users_of(comm, dislikes, likes, ends, _NEVER))}
        if dislikes
        else {}
    )
    if not rule.repeats:
        return {"training": _before(likes.pairs.keep(~tested), ends), "test": test}, others
    events = events_of(likes.pairs)
    limits = ends[events.users()] - test.holds(events.keys())
    training = pairs_of_events(events.keep(np.asarray(events.times) < limits))
    return {"training": training, "test": _since(test, ends - 1)}, others


def _by_users(comm: Comm, likes: Dataset, dislikes: Dataset | None, rule: SplitRule) -> tuple[Parts, Parts]:
    pairs, others = likes.pairs, {}
    able = pairs.counts() > 1  # it takes a pair to fold a user in, and another to test
    user_chance = random_keys(likes.users.share.indexes(), stream(rule.seed, _USERS))
    chosen = able & (user_chance >= _cut_above(comm, user_chance[able], rule.fraction or _FRACTION))
    held_out = chosen.repeat(pairs.counts())
    tested = held_out & _last_of_each_user(likes, (_chance(likes, rule),), _FRACTION)
    if dislikes:
        theirs = _for_users_of(comm, dislikes, likes, chosen, False).repeat(dislikes.pairs.counts())
        known = _chance(dislikes, rule) < int((0.5 - _FRACTION) * 2**64)
        others = {"training": dislikes.pairs.keep(~theirs), "history": dislikes.pairs.keep(theirs & known)}
    masks = {"training": ~held_out, "test": tested, "history": held_out & ~tested}
    return {name: pairs.keep(mask) for name, mask in masks.items()}, others


_RULES: dict[Any, Callable[..., tuple[Parts, Parts]]] = {
    "random": _at_random,
    "last": _by_last,
    "users": _by_users,
}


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


def _cut_above(comm: Comm, numbers: Any, fraction: float) -> int:
    return _cuts_above(comm, numbers, fraction)[0]


def _cuts_above(comm: Comm, numbers: Any, *fractions: float) -> list[int]:
    """Collective. The highest of all ranks' int64 numbers that has each fraction of them at or above it."""
    ordered, total = np.sort(numbers), comm.total(len(numbers))

    def cut(wanted: int) -> int:
        low, high = -(2**63), 2**63 - 1
        while low < high:
            middle = (low + high + 1) // 2
            if comm.total(len(ordered) - int(ordered.searchsorted(middle))) >= wanted:
                low = middle
            else:
                high = middle - 1
        return low

    return [cut(max(1, round(fraction * total))) for fraction in fractions]


def _last_of_each_user(dataset: Dataset, keys: tuple[np.ndarray, ...], fraction: float) -> np.ndarray:
    """Marks the last of each user's pairs by some keys, minor key first: at least one, and never all."""
    pairs = dataset.pairs
    counts = pairs.counts()
    taken = np.minimum(np.maximum(np.rint(fraction * counts).astype(np.int64), 1), counts - 1)
    marked = np.empty(len(pairs), bool)
    first_taken = (pairs.offsets[1:] - taken).repeat(counts)
    marked[np.lexsort((*keys, pairs.users()))] = np.arange(len(pairs)) >= first_taken
    return marked
