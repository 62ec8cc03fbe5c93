"""The one model that serves every query, whichever method trained it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset
from mpirank.data.pairs import Pairs
from mpirank.settings import Settings

Arrays = dict[str, np.ndarray]  # by name, each with a row for each user, or each item, of this rank
SIMILAR_GRAPH = ("similar", "similar_weights")  # the item arrays of a graph that is no part of the scores


@dataclass(frozen=True)
class State:
    """Enough to carry on training from, on any rank count."""

    users: Arrays
    items: Arrays
    numbers: dict[str, Any]  # fit for JSON


@dataclass(frozen=True)
class Model:
    """Every model has float32 "factors" on both sides, and the items' int32 "counts" of users.

    With a graph, each item also has a row of "neighbors", best first and ending in -1, and one of their
    "weights", which may be negative. A method may add other arrays. All are split, joined and stored alike.
    """

    settings: Settings  # with every default resolved
    seen: Dataset
    user_arrays: Arrays
    item_arrays: Arrays
    facts: dict[str, Any]  # what training measured; fit for JSON
    cache: dict[str, Any] = field(default_factory=dict, init=False)  # for what queries work out once

    @property
    def has_graph(self) -> bool:
        return "neighbors" in self.item_arrays

    def for_similar_items(self) -> "Model":
        """With any graph that it has, whether or not its scores use it."""
        if SIMILAR_GRAPH[0] not in self.item_arrays:
            return self
        neighbors, weights = (self.item_arrays[name] for name in SIMILAR_GRAPH)
        return replace(self, item_arrays=self.item_arrays | {"neighbors": neighbors, "weights": weights})

    @property
    def has_repeats(self) -> bool:
        """Whether it is meant to list seen items too. Its seen pairs are then `tallied`."""
        return self.seen.origin.get("tallied", False)

    @property
    def graph(self) -> tuple[np.ndarray, np.ndarray]:
        """The items' neighbours and their weights. Without a graph, the rows are empty."""
        if self.has_graph:
            return self.item_arrays["neighbors"], self.item_arrays["weights"]
        return np.zeros((len(self.item_vectors), 0), np.int32), self.item_vectors[:, :0]

    @property
    def user_vectors(self) -> np.ndarray:
        return self.user_arrays["factors"]

    @property
    def item_vectors(self) -> np.ndarray:
        return self.item_arrays["factors"]

    def all_item_counts(self, comm: Comm) -> np.ndarray:
        """Collective. Whole on every rank."""
        return self.seen.items.share.whole(comm, self.item_arrays["counts"])

    def part(self, comm: Comm) -> "Model":
        """Collective. A view of this rank's share, from a model that is whole."""
        seen = self.seen.part(comm)
        users = rows_of(self.user_arrays, seen.users.share.span)
        items = rows_of(self.item_arrays, seen.items.share.span)
        return Model(self.settings, seen, users, items, self.facts)

    @staticmethod
    def join(parts: Sequence["Model"], dataset: Dataset) -> "Model":
        """A whole model, from all the ranks' shares and the whole data that they were trained on."""
        if len(parts) == 1:
            return parts[0]
        users, items = (
            {name: np.concatenate([share[name] for share in shares]) for name in shares[0]}
            for shares in ([part.user_arrays for part in parts], [part.item_arrays for part in parts])
        )
        columns = {name: [getattr(part.seen.pairs, name) for part in parts] for name in ("values", "times")}
        kept = {
            name: None if shares[0] is None else np.concatenate(shares) for name, shares in columns.items()
        }
        seen = replace(
            dataset.as_seen(),
            origin=parts[0].seen.origin,
            pairs=Pairs(dataset.pairs.offsets, dataset.pairs.items, kept["values"], kept["times"]),
        )
        return Model(parts[0].settings, seen, users, items, parts[0].facts)


def rows_of(arrays: Arrays, span: slice) -> Arrays:
    return {name: array[span] for name, array in arrays.items()}
