"""The one model that serves every query, whichever method trained it: a score is a dot product."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset
from mpirank.settings import Settings


@dataclass(frozen=True)
class Model:
    """Each array has a row for each user, or each item, of this rank's share of `seen`."""

    settings: Settings  # with every default resolved
    seen: Dataset
    user_vectors: np.ndarray  # float32
    item_vectors: np.ndarray  # float32
    item_counts: np.ndarray  # int32: the popularity list ranks by these
    facts: dict[str, Any]  # what training measured; fit for JSON

    def all_item_counts(self, comm: Comm) -> np.ndarray:
        """Collective. Whole on every rank."""
        counts = np.zeros(len(self.seen.items), np.int32)
        counts[self.seen.items.share.span] = self.item_counts
        return comm.add_up(counts)

    def part(self, comm: Comm) -> "Model":
        """Collective. A view of this rank's share, from a model that is whole."""
        seen = self.seen.part(comm)
        users, items = seen.users.share.span, seen.items.share.span
        arrays = self.user_vectors[users], self.item_vectors[items], self.item_counts[items]
        return Model(self.settings, seen, *arrays, self.facts)

    @staticmethod
    def join(parts: Sequence["Model"], data: Dataset) -> "Model":
        """A whole model, from all the ranks' shares and the whole data that they were trained on."""
        if len(parts) == 1:
            return parts[0]
        values = None if parts[0].seen.pairs.values is None else data.pairs.values
        seen = replace(data, pairs=replace(data.pairs, values=values, times=None))
        columns = zip(
            *((part.user_vectors, part.item_vectors, part.item_counts) for part in parts), strict=True
        )
        users, items, counts = map(np.concatenate, columns)
        return Model(parts[0].settings, seen, users, items, counts, parts[0].facts)
