"""A data set: who touched what. Each rank holds a run of the users, with all of their pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data.ids import Ids
from mpirank.data.pairs import Pairs
from mpirank.data.share import Share, work_before

_COUNTING_STEP = 2**20


@dataclass(frozen=True)
class Dataset:
    users: Ids
    items: Ids
    pairs: Pairs  # a row for each of this rank's users
    origin: dict[str, Any] = field(default_factory=dict)  # how it was read and split; fit for JSON

    def item_totals(self, comm: Comm, weights: np.ndarray | None = None) -> np.ndarray:
        """Collective. Each item's number of users, or its sum of weights; whole on every rank."""
        totals = np.zeros(len(self.items), np.int32 if weights is None else np.float64)
        step = max(_COUNTING_STEP, len(totals))  # bincount widens its input, so give it a little at a time
        for start in range(0, len(self.pairs), step):
            part = slice(start, start + step)
            totals += np.bincount(
                self.pairs.items[part], None if weights is None else weights[part], len(totals)
            )
        return comm.add_up(totals)

    def keep(self, comm: Comm, kept: np.ndarray) -> Self:
        """Collective. The pairs for which this rank's mask is true, and only their users and items."""
        return replace(self, pairs=self.pairs.keep(kept)).compact(comm)

    def compact(self, comm: Comm) -> Self:
        """Collective. Without the users and items that have no pair."""
        pairs = self.pairs
        active, used = pairs.counts() > 0, self.item_totals(comm) > 0
        items = pairs.items if used.all() else (np.cumsum(used, dtype=np.int32) - 1)[pairs.items]
        return replace(
            self,
            users=self.users.keep(comm, active),
            items=self.items.keep(comm, used[self.items.share.span]),
            pairs=replace(pairs, offsets=pairs.offsets[np.append(True, active)], items=items),
        )

    def rebalance(self, comm: Comm) -> Self:
        """Collective. Split among the ranks exactly as it would be after loading from a file."""
        if comm.size == 1:
            return self
        old, pairs = self.users.share, Share.of(comm, len(self.pairs))
        goals = work_before(old.total, pairs.total) * np.arange(comm.size) // comm.size
        work = work_before(old.indexes(), pairs.start + self.pairs.offsets[:-1])
        share = Share(np.append(comm.add_up(work.searchsorted(goals)), old.total), comm.rank)
        return replace(
            self,
            users=self.users.reshare(comm, share),
            items=self.items.reshare(comm, Share.even(comm, len(self.items))),
            pairs=self.pairs.fetch(comm, old, share.indexes()),
        )

    def part(self, comm: Comm) -> Self:
        """Collective. A view of this rank's share, from a data set that is whole."""
        share = Share.balanced(comm, self.pairs.offsets)
        return replace(
            self,
            users=self.users.part(share),
            items=self.items.part(Share.even(comm, len(self.items))),
            pairs=self.pairs.rows(share.start, share.stop),
        )

    @staticmethod
    def join(parts: Sequence["Dataset"]) -> "Dataset":
        """A whole data set, from all the ranks' shares."""
        if len(parts) == 1:
            return parts[0]
        return Dataset(
            Ids.join([part.users for part in parts]),
            Ids.join([part.items for part in parts]),
            Pairs.join([part.pairs for part in parts]),
            parts[0].origin,
        )
