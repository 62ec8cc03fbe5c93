"""Which rank owns which run of indexes. A share holds no data."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from mpirank.arrow import Rows, flat_parts, of_flat_parts, take
from mpirank.comm.base import Comm, Transfer
from mpirank.comm.route import Route

_ENTRIES_A_BATCH, _BYTES_A_RUN = 2**18, 2**24


@dataclass(frozen=True)
class Share:
    """Rank r owns the indexes from bounds[r] up to bounds[r + 1]."""

    bounds: np.ndarray
    rank: int

    @classmethod
    def even(cls, comm: Comm, total: int) -> Self:
        return cls(np.arange(comm.size + 1, dtype=np.int64) * total // comm.size, comm.rank)

    @classmethod
    def of(cls, comm: Comm, count: int) -> Self:
        """Collective. The share that results when each rank has `count` rows."""
        return cls(np.cumsum([0, *comm.allgather(count)], dtype=np.int64), comm.rank)

    @classmethod
    def balanced(cls, comm: Comm, offsets: Sequence[int] | np.ndarray) -> Self:
        """Collective. Runs of users with equal work, from all users' pair offsets, of which it reads few."""
        users = len(offsets) - 1
        goal = work_before(users, offsets[users]) * comm.rank // comm.size
        start = bisect_left(range(users), goal, key=lambda user: work_before(user, offsets[user]))
        return cls(np.array([*comm.allgather(start), users], np.int64), comm.rank)

    @property
    def start(self) -> int:
        return int(self.bounds[self.rank])

    @property
    def stop(self) -> int:
        return int(self.bounds[self.rank + 1])

    @property
    def count(self) -> int:
        return self.stop - self.start

    @property
    def total(self) -> int:
        return int(self.bounds[-1])

    @property
    def span(self) -> slice:
        return slice(self.start, self.stop)

    def indexes(self) -> np.ndarray:
        return np.arange(self.start, self.stop)

    def owners(self, indexes: np.ndarray) -> np.ndarray:
        return self.bounds[1:].searchsorted(indexes, side="right")

    def fetch(self, comm: Comm, owned: Rows, indexes: np.ndarray) -> Rows:
        """Collective. The rows at any global indexes, where `owned` holds this rank's share of the rows."""
        if isinstance(owned, np.ndarray) or not self._is_much(comm, owned, indexes):
            return self._fetch_at_once(comm, owned, indexes)
        # Into numpy's arrays, which can spill where Arrow's cannot.
        own_offsets, own_values = flat_parts(owned)
        offsets: np.ndarray = np.append(0, self._fetch_at_once(comm, np.diff(own_offsets), indexes).cumsum())
        values: np.ndarray = np.empty(offsets[-1], own_values.dtype)
        step: int = _BYTES_A_RUN // own_values.itemsize
        cuts = np.unique([0, *offsets.searchsorted(np.arange(step, len(values), step)), len(indexes)])
        for start, stop in comm.in_step(pairwise(cuts), (0, 0)):
            bounds, run = flat_parts(self._fetch_at_once(comm, owned, indexes[start:stop]))
            values[offsets[start] : offsets[stop]] = run[bounds[0] : bounds[-1]]
        return of_flat_parts(owned.type, offsets, values)

    def _is_much(self, comm: Comm, owned: pa.Array, indexes: np.ndarray) -> bool:
        """Collective. Only ids and pairs grow with the users, and they have no nulls."""
        sizes = np.array([len(indexes), owned.nbytes / max(1, len(owned)), owned.null_count])
        asked, bytes_a_row, nulls = comm.reduce(sizes, np.maximum)
        return asked * bytes_a_row > _BYTES_A_RUN and not nulls

    def _fetch_at_once(self, comm: Comm, owned: Rows, indexes: np.ndarray) -> Rows:
        if comm.size == 1:
            return take(owned, indexes)
        route = Route(comm, self.owners(indexes))
        return route.reply(take(owned, route.send(indexes) - self.start))

    def whole(self, comm: Comm, owned: np.ndarray) -> np.ndarray:
        """Collective. From a number for each index of this rank, those of all the indexes."""
        numbers = np.zeros(self.total, owned.dtype)
        numbers[self.span] = owned
        return comm.add_up(numbers)

    def reshare(self, comm: Comm, owned: np.ndarray, new: "Share") -> np.ndarray:
        """Collective. This rank's rows under another share of the same indexes."""

        def runs(rows: np.ndarray, own: Share, others: Share) -> list[Transfer]:
            cuts = np.clip(others.bounds - own.start, 0, own.count)
            return [(rank, rows[low:high]) for rank, (low, high) in enumerate(pairwise(cuts)) if high > low]

        moved = np.empty((new.count, *owned.shape[1:]), owned.dtype)
        comm.exchange(runs(np.ascontiguousarray(owned), self, new), runs(moved, new, self))
        return moved


def work_before(users: int | np.ndarray, pairs: int | np.ndarray) -> np.ndarray:
    """The cost of so many users and pairs. Visiting a user costs about as much as two pairs do."""
    return np.asarray(2 * users + pairs)


def batches(comm: Comm, count: int, entries_each: int) -> Iterator[tuple[int, int]]:
    """Collective. Bounded runs of this rank's `count` rows. Every rank gets as many, though some are empty."""
    step = max(1, _ENTRIES_A_BATCH // entries_each)
    for start in range(0, max(1, comm.largest(count)), step):
        yield min(start, count), min(start + step, count)
