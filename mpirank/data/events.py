"""Between pairs and their events. Events have the form of `Pairs`, with an item repeated for each of its events.

Nothing here is collective.
"""

from dataclasses import replace

import numpy as np

from mpirank.data.pairs import Pairs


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


def pairs_of_events(events: Pairs) -> Pairs:
    """Each pair with the sum of its values and its earliest time. The order of its events changes no bit."""
    values, times = events.values_or_ones(), events.times
    is_first = np.ones(len(events) + 1, bool)
    np.not_equal(events.items[1:], events.items[:-1], out=is_first[1:-1])
    is_first[events.offsets] = True
    later = np.flatnonzero(~is_first)
    members = np.flatnonzero(~(is_first[:-1] & is_first[1:]))
    starts = np.flatnonzero(is_first[members])
    ordered = members[
        _order(np.cumsum(is_first[members]), values[members], None if times is None else times[members])
    ]
    repeats = Pairs(
        members.searchsorted(events.offsets),
        events.items[ordered],
        values[ordered],
        None if times is None else times[ordered],
    )
    if not len(later):
        return replace(events, values=values, repeats=repeats)

    is_first, repeated = is_first[:-1], members[starts] - later.searchsorted(members[starts])
    (sums := values[is_first])[repeated] = np.add.reduceat(values[ordered], starts, dtype=np.float64)
    if times is not None:
        earliest = np.minimum.reduceat(times[ordered], starts)
        (times := times[is_first])[repeated] = earliest
    return Pairs(
        events.offsets - later.searchsorted(events.offsets), events.items[is_first], sums, times, repeats
    )


def _order(groups: np.ndarray, values: np.ndarray, times: np.ndarray | None) -> np.ndarray:
    """Within each group by value and then by time. Keys are packed, since `np.lexsort` is several times slower."""
    keys = groups << 32 | values.view(np.uint32)
    if times is not None:
        keys = np.unique(keys, return_inverse=True)[1] << 32 | np.unique(times, return_inverse=True)[1]
    return keys.argsort()
