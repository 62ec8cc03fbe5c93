"""Training EASE. The ranks share the counting. Each then inverts the counts, and keeps its own items' rows."""

from dataclasses import replace

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.errors import InputError
from mpirank.memory.budget import check_memory
from mpirank.methods.ease import EASESettings, regression
from mpirank.methods.graphs import (
    EASE_ITEMS,
    EASE_PART,
    GraphTrainer,
    default_neighbors,
    parts_of_the_most_popular,
)
from mpirank.methods.trainer import two_pairs
from mpirank.settings import rounded

_FEW_ITEMS = 2000  # that take next to no time
_NEARLY_ALL = 0.99  # of the pairs
_ROWS_AT_A_TIME = 128


def _top_items(comm: Comm, counts: np.ndarray, given: int | None) -> int:
    parts = parts_of_the_most_popular(counts)
    items = min(
        len(counts), given or int(np.clip(parts.searchsorted(_NEARLY_ALL) + 1, _FEW_ITEMS, EASE_ITEMS))
    )
    if parts[items - 1] < EASE_PART:
        problem = (
            f"EASE learns only of the items that it fits, and the {items:,} most popular have just"
            f" {int(100 * parts[items - 1])}% of the pairs"
        )
        if not given:
            raise InputError(f"{problem}. Train blend or neighbors, or raise --top-items")
        comm.warn(problem)
    return items


def _default_regularization(comm: Comm, dataset: Dataset) -> float:
    """The more items a pair's user has, the more pairs of items meet by chance. A geometric mean resists robots."""
    counts = dataset.pairs.counts()
    return rounded(3.5 * np.exp(comm.total(float(counts @ np.log(counts))) / comm.total(len(dataset.pairs))))


class EASETrainer(GraphTrainer):
    @staticmethod
    def resolve(comm: Comm, dataset: Dataset, given: EASESettings, warm: bool) -> EASESettings:
        defaults = EASESettings(
            regularization=_default_regularization(comm, dataset),
            neighbors=default_neighbors(len(dataset.items)),
        )
        items = _top_items(comm, dataset.item_totals(comm), given.top_items)
        return replace(defaults, **given.given() | {"top_items": items})

    @staticmethod
    def warm_up(settings: EASESettings) -> None:
        regression.shared_users(two_pairs().pairs, np.arange(2, dtype=np.int32), 2)

    def finish(self) -> Model:
        comm, share, size = self.comm, self.dataset.items.share, self.settings.top_items
        width = min(self.settings.neighbors, size)
        check_memory(comm, 8 * share.total * width, 4 * size**2 + 16 * share.total, fewer="items for EASE")
        fitted = np.argsort(-self.item_counts, kind="stable")[:size]
        places = np.full(share.total, -1, np.int32)
        places[fitted] = np.arange(size)
        counts = comm.add_up(regression.shared_users(self.dataset.pairs, places, size))
        with comm.together():
            inverse = regression.inverted(counts, self.settings.regularization)

        neighbors = np.full((share.count, width), -1, np.int32)
        weights = np.zeros(neighbors.shape, np.float32)
        own = np.flatnonzero((share.start <= fitted) & (fitted < share.stop))
        for start in range(0, len(own), _ROWS_AT_A_TIME):
            rows = own[start : start + _ROWS_AT_A_TIME]
            columns, values = regression.strongest(inverse, rows, width)
            neighbors[fitted[rows] - share.start] = np.where(values, fitted[columns], -1)
            weights[fitted[rows] - share.start] = values
        return self.graph_model(neighbors, weights)
