"""Each user's items, as compressed sparse rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers
from mpirank.comm.base import Comm
from mpirank.data.share import Share

COLUMNS = {"offsets": np.int64, "items": np.int32, "values": np.float32, "times": np.int64}

_COUNTING_STEP = 2**18


def offsets_of(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


@dataclass(frozen=True)
class Pairs:
    """Some users' rows. Row u is `items[offsets[u]:offsets[u + 1]]`, ascending and without repeats."""

    offsets: np.ndarray  # int64, from 0
    items: np.ndarray  # int32 global item indexes
    values: np.ndarray | None = None  # float32, the sum over a pair's rows in the log
    times: np.ndarray | None = None  # int64 microseconds since 1970 in UTC, the earliest of a pair's rows
    # Every event of the pairs that have more than one, in rows of the same users, where an item repeats.
    repeats: "Pairs | None" = None

    @classmethod
    def none(cls, users: int) -> Self:
        return cls(np.zeros(users + 1, np.int64), np.empty(0, np.int32))

    @classmethod
    def one_row(cls, items: np.ndarray) -> Self:
        return cls(np.array([0, len(items)]), items)

    @classmethod
    def of_arrays(cls, arrays: dict[str, np.ndarray], group: str = "pairs") -> Self:
        """The reverse of `arrays`."""
        own = {name: arrays.get(f"{group}/{name}") for name in COLUMNS}
        repeats = cls.of_arrays(arrays, "repeats") if group == "pairs" and "repeats/items" in arrays else None
        return cls(**own, repeats=repeats)  # type: ignore[arg-type]

    def arrays(self, group: str = "pairs") -> dict[str, np.ndarray]:
        """By their names in a file."""
        own = {f"{group}/{name}": array for name in COLUMNS if (array := getattr(self, name)) is not None}
        return own if self.repeats is None else own | self.repeats.arrays("repeats")

    def __len__(self) -> int:
        return len(self.items)

    @property
    def user_count(self) -> int:
        return len(self.offsets) - 1

    def counts(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    def users(self) -> np.ndarray:
        """The row of each pair."""
        return np.repeat(np.arange(self.user_count, dtype=np.int32), self.counts())

    def items_of(self, row: int) -> np.ndarray:
        return self.items[self.offsets[row] : self.offsets[row + 1]]

    def row(self, row: int) -> "Pairs":
        """A view of one row, without its repeats."""
        start, stop = self.offsets[row : row + 2].tolist()
        values = None if self.values is None else self.values[start:stop]
        times = None if self.times is None else self.times[start:stop]
        return Pairs(np.array([0, stop - start]), self.items[start:stop], values, times)

    def values_or_ones(self) -> np.ndarray:
        return np.ones(len(self), np.float32) if self.values is None else self.values

    def item_totals(self, item_count: int, weights: np.ndarray | None = None) -> np.ndarray:
        """Each item's number of pairs here, or the sum of their weights."""
        totals: np.ndarray = np.zeros(item_count, np.int32 if weights is None else np.float64)
        step = max(_COUNTING_STEP, item_count)  # bincount widens its input, so give it a little at a time
        for start in range(0, len(self), step):
            part = slice(start, start + step)
            totals += np.bincount(self.items[part], None if weights is None else weights[part], item_count)
        return totals

    def keys(self) -> np.ndarray:
        """One ascending number for each pair."""
        return self.users().astype(np.int64) << 32 | self.items

    def holds(self, keys: np.ndarray) -> np.ndarray:
        """Which of some keys are among these pairs."""
        own = np.append(self.keys(), np.iinfo(np.int64).max)
        return own[own.searchsorted(keys)] == keys

    def _with(self, offsets: np.ndarray, pick: Callable[[np.ndarray], np.ndarray]) -> Self:
        values, times = (None if column is None else pick(column) for column in (self.values, self.times))
        return type(self)(offsets, pick(self.items), values, times)

    def keep(self, kept: np.ndarray) -> Self:
        """The pairs for which a mask is true, in the same rows."""
        pairs = self._with(offsets_of(kept)[self.offsets], lambda column: column[kept])
        if self.repeats is None:
            return pairs
        return replace(pairs, repeats=self.repeats.keep(kept[self.keys().searchsorted(self.repeats.keys())]))

    def at(self, places: np.ndarray) -> Self:
        """Those at some ascending places, in the same rows, without their repeats."""
        return self._with(places.searchsorted(self.offsets), lambda column: column.take(places))

    def compacted(self, users: np.ndarray, item_indexes: np.ndarray | None) -> Self:
        """Without the rows that a mask leaves out, which are empty. `item_indexes` renumbers, in the same order."""
        items = self.items if item_indexes is None else item_indexes[self.items]
        repeats = None if self.repeats is None else self.repeats.compacted(users, item_indexes)
        return replace(self, offsets=self.offsets[np.append(True, users)], items=items, repeats=repeats)

    def keep_users(self, kept: np.ndarray) -> Self:
        """The rows for which a mask is true."""
        counts = self.counts()
        return self._with(offsets_of(counts[kept]), lambda column: column[kept.repeat(counts)])

    def renumbered(self, item_indexes: np.ndarray) -> Self:
        """With item i called item_indexes[i], and left out where that is -1."""
        known = replace(self, items=item_indexes[self.items], repeats=None).keep(
            item_indexes[self.items] >= 0
        )
        order = np.argsort(known.keys(), kind="stable")
        return known._with(known.offsets, lambda column: column[order])

    def merged(self, other: "Pairs") -> "Pairs":
        """Row by row, the pairs of both. Where a pair is in both, its values add up.

        If these pairs have times, the later one is kept, and a pair of `other` without one is later than any.
        """
        if not len(other):
            return self
        keys, places = np.unique(np.append(self.keys(), other.keys()), return_inverse=True)
        values = np.bincount(places, np.append(self.values_or_ones(), other.values_or_ones()))
        offsets = offsets_of(np.bincount(keys >> 32, minlength=self.user_count))
        times = None
        if self.times is not None:
            theirs = np.full(len(other), np.iinfo(np.int64).max) if other.times is None else other.times
            times = np.full(len(keys), np.iinfo(np.int64).min)
            np.maximum.at(times, places, np.append(self.times, theirs))
        return Pairs(offsets, keys.astype(np.int32), values.astype(np.float32), times)

    def without(self, other: "Pairs") -> Self:
        """Row by row, the pairs that the other lacks."""
        return self.keep(~other.holds(self.keys())) if len(self) and len(other) else self

    def rows(self, start: int, stop: int) -> Self:
        """A view of a run of rows."""
        first, last = self.offsets[start], self.offsets[stop]
        pairs = self._with(self.offsets[start : stop + 1] - first, lambda column: column[first:last])
        return pairs if self.repeats is None else replace(pairs, repeats=self.repeats.rows(start, stop))

    def runs(self, size: int = 2**16) -> Iterator[tuple[slice, Self]]:
        """At least one run of whole rows, each with the places of its pairs, for work with bounded temporaries."""
        cuts = self.offsets.searchsorted(np.arange(size, len(self), size))
        for start, stop in pairwise([0, *cuts, self.user_count]):
            yield slice(self.offsets[start], self.offsets[stop]), self.rows(start, stop)

    def reshare(self, comm: Comm, old: Share, new: Share) -> Self:
        """Collective. This rank's rows under another share of the users."""
        offsets = offsets_of(old.reshare(comm, self.counts(), new))
        before, after = Share.of(comm, len(self)), Share.of(comm, int(offsets[-1]))
        pairs = self._with(offsets, lambda column: before.reshare(comm, column, after))
        return pairs if self.repeats is None else replace(pairs, repeats=self.repeats.reshare(comm, old, new))

    def fetch(self, comm: Comm, share: Share, users: np.ndarray) -> Self:
        """Collective. The rows of any users, where these are the rows of `share`. -1 gets an empty row."""
        known = users >= 0
        counts = np.zeros(len(users), np.int64)
        starts = share.fetch(comm, self.offsets[:-1], users[known])
        stops = share.fetch(comm, self.offsets[1:], users[known])
        counts[known] = stops - starts

        def fetch_column(column: np.ndarray) -> np.ndarray:
            lists = pa.LargeListArray.from_arrays(arrow_numbers(self.offsets), arrow_numbers(column))
            return np.from_dlpack(share.fetch(comm, lists, users[known]).flatten()).copy()

        return self._with(offsets_of(counts), fetch_column)
