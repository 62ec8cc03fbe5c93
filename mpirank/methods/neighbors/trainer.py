"""The graph as a model. It takes no steps, and a user needs no vector of their own."""

import math
from dataclasses import replace

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data import Dataset, Model, Pairs, Shape
from mpirank.memory.budget import check_memory
from mpirank.methods.neighbors import NeighborsSettings
from mpirank.methods.neighbors.graph import build_graph
from mpirank.methods.trainer import SparseTerm, Trainer, two_pairs
from mpirank.settings import rounded

_MOST_ENTRIES = 4 * 10**7  # of a default table
_TIE_BREAK = 1e-30  # times an item's users: too little to pass a neighbour, but it orders the rest of a list


def default_target_exponent(shape: Shape) -> float:
    """In dense data the popular items share users with all others, and would fill every row."""
    density = shape.pairs / (shape.users * shape.items)
    return rounded(min(max(0.3 + 0.27 * math.log10(1000 * density), 0.3), 0.6))


class NeighborsTrainer(Trainer):
    @staticmethod
    def resolve(comm: Comm, dataset: Dataset, given: NeighborsSettings, warm: bool) -> NeighborsSettings:
        neighbors = min(200, max(30, _MOST_ENTRIES // len(dataset.items)))
        target = default_target_exponent(dataset.shape(comm))
        defaults = NeighborsSettings(
            neighbors=neighbors, user_exponent=0.75, source_exponent=0.7, target_exponent=target
        )
        return replace(defaults, **given.given())

    @staticmethod
    def warm_up(settings: NeighborsSettings) -> None:
        NeighborsTrainer(alone(), two_pairs(), settings).finish()

    @staticmethod
    def fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
        return np.ones((pairs.user_count, 1), np.float32)

    @staticmethod
    def sparse_term(comm: Comm, model: Model, pairs: Pairs) -> SparseTerm:
        return SparseTerm(np.ones(pairs.user_count, np.float32))

    def finish(self) -> Model:
        dataset, shape = self.dataset, self.dataset.shape(self.comm)
        check_memory(
            self.comm, 24 * shape.items * self.settings.neighbors + 32 * shape.pairs, 28 * shape.items
        )
        neighbors, weights = build_graph(self.comm, dataset, self.item_counts, self.settings)
        counts = self.item_counts[dataset.items.share.span, None].astype(np.float32)
        ones = np.ones((dataset.users.share.count, 1), np.float32)
        model = self.model_of(ones, counts * np.float32(_TIE_BREAK), taste_factors=0)
        return replace(model, item_arrays=model.item_arrays | {"neighbors": neighbors, "weights": weights})
