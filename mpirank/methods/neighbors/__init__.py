"""The item graph: each item's nearest items, by the users that they share."""

from dataclasses import dataclass

from mpirank.methods.base import Method, Range
from mpirank.settings import MAX_NEIGHBORS, Settings, seed_setting, setting


@dataclass(kw_only=True, eq=False)
class NeighborsSettings(Settings):
    """The items that go with a user's own, in a graph of the users that items share."""

    method = "neighbors"

    neighbors: int | None = setting(None, int, "How many each item keeps.", 1, MAX_NEIGHBORS)
    user_exponent: float | None = setting(None, float, "How much less a user with many items counts.", 0, 3)
    source_exponent: float | None = setting(None, float, "How much less a user's popular item counts.", 0, 3)
    target_exponent: float | None = setting(None, float, "How much a popular neighbour is held back.", 0, 3)
    seed: int = seed_setting()


METHOD = Method(
    settings=NeighborsSettings,
    estimator="Neighbors",
    trainer_path=f"{__name__}.trainer:NeighborsTrainer",
    sparse=True,
    search={
        "target_exponent": Range(-12, 6, 4, most=1),
        "source_exponent": Range(-12, 4, 6, most=1.2),
        "user_exponent": Range(-12, 4, 4, most=1.5),
        "neighbors": Range(-6, 4, 2, most=MAX_NEIGHBORS),
    },
    cost=lambda graph, shape: shape.pairs * (200 + graph.neighbors),
)
