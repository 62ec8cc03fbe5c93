"""The graph as a model."""

import math
from dataclasses import replace

from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data import Dataset, Model, Shape
from mpirank.memory.budget import check_memory
from mpirank.methods.graphs import GraphTrainer, default_neighbors
from mpirank.methods.neighbors import NeighborsSettings
from mpirank.methods.neighbors.graph import build_graph
from mpirank.methods.trainer import two_pairs
from mpirank.settings import within


def default_target_exponent(shape: Shape) -> float:
    """In dense data the popular items share users with all others, and would fill every row."""
    density = shape.pairs / (shape.users * shape.items)
    return within(0.3, 0.3 + 0.27 * math.log10(1000 * density), 0.6)


class NeighborsTrainer(GraphTrainer):
    @staticmethod
    def resolve(comm: Comm, dataset: Dataset, given: NeighborsSettings, warm: bool) -> NeighborsSettings:
        defaults = NeighborsSettings(
            neighbors=default_neighbors(len(dataset.items)),
            user_exponent=0.75,
            source_exponent=0.7,
            target_exponent=default_target_exponent(dataset.shape(comm)),
        )
        return replace(defaults, **given.given())

    @staticmethod
    def warm_up(settings: NeighborsSettings) -> None:
        NeighborsTrainer(alone(), two_pairs(), settings).finish()

    def finish(self) -> Model:
        shape = self.dataset.shape(self.comm)
        check_memory(
            self.comm,
            24 * shape.items * self.settings.neighbors + 32 * shape.pairs,
            28 * shape.items,
            fewer="neighbours",
        )
        return self.graph_model(*build_graph(self.comm, self.dataset, self.item_counts, self.settings))
