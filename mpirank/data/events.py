"""Between pairs and their events. Events have the form of `Pairs`, with an item repeated for each of its events.

Nothing here is collective.
"""

from dataclasses import replace

import numpy as np

from mpirank.data.pairs import Pairs

_MIX = np.uint64(0x9E3779B97F4A7C15)


def events_of(pairs: Pairs) -> Pairs:
    """Every event, a pair's in a row. The pairs must have been read with their events."""
    if not (repeats := pairs.repeats):
        return replace(pairs, repeats=None)
    owners = pairs.keys().searchsorted(repeats.keys())
    repeated = np.bincount(owners, minlength=len(pairs))
    counts = np.maximum(repeated, 1)
    places = (repeated > 0).repeat(counts)

    def column(of_pairs: np.ndarray | None, of_repeats: np.ndarray | None) -> np.ndarray | None:
        if of_pairs is not None:
            (of_pairs := of_pairs.repeat(counts))[places] = of_repeats
        return of_pairs

    offsets = np.append(0, counts.cumsum())[pairs.offsets]
    values, times = column(pairs.values, repeats.values), column(pairs.times, repeats.times)
    return Pairs(offsets, pairs.items.repeat(counts), values, times)


def lasts_and_counts(pairs: Pairs) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's latest time, or 0 without times, and its number of events. They must have been read."""
    lasts = np.zeros(len(pairs), np.int64) if pairs.times is None else pairs.times.copy()
    counts = np.ones(len(pairs), np.int32)
    if repeats := pairs.repeats:
        keys = repeats.keys()
        starts = np.flatnonzero(np.diff(keys, prepend=-1))
        repeated = pairs.keys().searchsorted(keys[starts])
        counts[repeated] = np.diff(starts, append=len(keys))
        if repeats.times is not None:
            lasts[repeated] = np.maximum.reduceat(repeats.times, starts)
    return lasts, counts


def tallied(pairs: Pairs) -> Pairs:
    """With each pair's number of events as its value, and its latest time."""
    lasts, counts = lasts_and_counts(pairs)
    return Pairs(
        pairs.offsets, pairs.items, counts.astype(np.float32), None if pairs.times is None else lasts
    )


def pairs_of_events(events: Pairs) -> Pairs:
    """Each pair with the sum of its values and its earliest time. The order of its events changes no bit."""
    events = replace(events, values=events.values_or_ones())
    is_first = np.ones(len(events) + 1, bool)
    np.not_equal(events.items[1:], events.items[:-1], out=is_first[1:-1])
    is_first[events.offsets] = True
    members = np.flatnonzero(~(is_first[:-1] & is_first[1:]))  # the events of pairs that have several
    repeats, starts = events.at(members), np.flatnonzero(is_first[members])
    if not len(members):
        return replace(events, repeats=repeats)

    sizes = np.diff(starts, append=len(members))
    order = _order(sizes, repeats)
    values, times = repeats.values_or_ones()[order], None if repeats.times is None else repeats.times[order]
    pairs, repeated = (
        events.at(np.flatnonzero(is_first[:-1])),
        members[starts] - starts + np.arange(len(starts)),
    )
    pairs.values_or_ones()[repeated] = np.add.reduceat(values, starts, dtype=np.float64)
    if pairs.times is not None and times is not None:
        pairs.times[repeated] = np.minimum.reduceat(times, starts)
    return replace(pairs, repeats=replace(repeats, values=values, times=times))


def _order(sizes: np.ndarray, events: Pairs) -> np.ndarray:
    """Within each run of so many events, by a hash of value and time: one sort, where the two would take three."""
    keys = events.values_or_ones().view(np.uint32) * _MIX
    if events.times is not None:
        keys += events.times.view(np.uint64)
        keys *= _MIX
    run_bits = len(sizes).bit_length()
    keys >>= run_bits
    keys |= np.repeat(np.arange(len(sizes), dtype=np.uint64) << 64 - run_bits, sizes)
    return keys.argsort()
