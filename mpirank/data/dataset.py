"""A data set: who touched what. Each rank holds a run of the users, with all of their pairs."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data.ids import Ids
from mpirank.data.pairs import Pairs
from mpirank.data.share import Share, work_before
from mpirank.errors import InputError
from mpirank.wording import counted

DISLIKES, OUTSIDE_CORE = "dislikes", "outside_core"


class Shape(NamedTuple):
    users: int
    items: int
    pairs: int

    def __str__(self) -> str:
        return ", ".join(map(counted, self, ("user", "item", "pair")))


@dataclass(frozen=True)
class Dataset:
    users: Ids
    items: Ids
    pairs: Pairs  # a row for each of this rank's users
    origin: dict[str, Any] = field(default_factory=dict)  # how it was read and split; fit for JSON
    # Pairs that are not likes, each kind with ids of its own: DISLIKES, and the likes OUTSIDE_CORE.
    aside: dict[str, "Dataset"] = field(default_factory=dict)
    _counted: list[np.ndarray] = field(default_factory=list, init=False, repr=False, compare=False)

    def shape(self, comm: Comm) -> Shape:
        """Collective. Over all the ranks."""
        return Shape(len(self.users), len(self.items), comm.total(len(self.pairs)))

    def times(self) -> np.ndarray:
        """The time of each of this rank's pairs. If the data has no times, that is an error."""
        if self.pairs.times is None:
            raise InputError(self.origin.get("no_times", "this data has no times; name them with --time"))
        return self.pairs.times

    @property
    def lacks_events(self) -> bool:
        """Whether it comes from a file of format 1 that merged repeats, whose later times are then lost."""
        return bool(self.origin.get("from_format_1") and self.origin["counts"]["merged"])

    def with_only(self, columns: Collection[str]) -> Self:
        """Without what is optional and not named: "values", "times", and "events", which needs the other two."""
        if "events" in columns:
            return self
        dropped: dict[str, Any] = dict.fromkeys({"values", "times", "repeats"} - set(columns))
        aside = {name: part.with_only(()) for name, part in self.aside.items() if name == DISLIKES}
        return replace(self, pairs=replace(self.pairs, **dropped), aside=aside)

    def as_seen(self) -> Self:
        """What a model keeps of the data that it was trained on."""
        return self.with_only(["values"])

    def item_totals(self, comm: Comm, weights: np.ndarray | None = None) -> np.ndarray:
        """Collective. Each item's number of users, or its sum of weights; whole on every rank."""
        if weights is not None:
            return comm.add_up(self.pairs.item_totals(len(self.items), weights))
        if not self._counted:
            self._counted.append(self.pairs.item_totals(len(self.items)))
        return comm.add_up(self._counted[0].copy())

    def keep(self, comm: Comm, kept: np.ndarray) -> Self:
        """Collective. The pairs for which this rank's mask is true, and only their users and items."""
        return replace(self, pairs=self.pairs.keep(kept)).compact(comm)

    def compact(self, comm: Comm) -> Self:
        """Collective. Without the users and items that have no pair."""
        active, used = self.pairs.counts() > 0, self.item_totals(comm) > 0
        pairs = self.pairs.compacted(active, None if used.all() else np.cumsum(used, dtype=np.int32) - 1)
        items = self.items.keep(comm, used[self.items.share.span])
        return replace(self, users=self.users.keep(comm, active), items=items, pairs=pairs)

    def rebalance(self, comm: Comm) -> Self:
        """Collective. Split among the ranks exactly as it would be after loading from a file."""
        if comm.size == 1:
            return self
        old, pairs = self.users.share, Share.of(comm, len(self.pairs))
        goals = work_before(old.total, pairs.total) * np.arange(comm.size) // comm.size
        work = work_before(old.indexes(), pairs.start + self.pairs.offsets[:-1])
        share = Share(np.append(comm.add_up(work.searchsorted(goals)), old.total), comm.rank)
        users = self.users.reshare(comm, share)
        items = self.items.reshare(comm, Share.even(comm, len(self.items)))
        aside = {name: part.rebalance(comm) for name, part in self.aside.items()}
        return type(self)(users, items, self.pairs.reshare(comm, old, share), self.origin, aside)

    def part(self, comm: Comm) -> Self:
        """Collective. A view of this rank's share, from a data set that is whole."""
        share = Share.balanced(comm, self.pairs.offsets)
        users, items = self.users.part(share), self.items.part(Share.even(comm, len(self.items)))
        aside = {name: part.part(comm) for name, part in self.aside.items()}
        return type(self)(users, items, self.pairs.rows(share.start, share.stop), self.origin, aside)
