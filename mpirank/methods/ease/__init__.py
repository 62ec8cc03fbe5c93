"""EASE (Steck 2019): a ridge regression of each popular item on the others, kept as a graph."""

from dataclasses import dataclass

from mpirank.methods.base import Method, Range
from mpirank.settings import MAX_EASE_ITEMS, MAX_NEIGHBORS, Settings, setting


@dataclass(kw_only=True, eq=False)
class EASESettings(Settings):
    """EASE: what a user's items say for and against others, where a few thousand items have most of the pairs."""

    method = "ease"

    top_items: int | None = setting(
        None, int, "How many of the most popular items it fits.", 1, MAX_EASE_ITEMS
    )
    regularization: float | None = setting(None, float, "How much the weights are shrunk.", 0, 10**9)
    neighbors: int | None = setting(None, int, "How many weights each item keeps.", 1, MAX_NEIGHBORS)


METHOD = Method(
    settings=EASESettings,
    estimator="EASE",
    trainer_path=f"{__name__}.trainer:EASETrainer",
    sparse=True,
    search={
        "regularization": Range(-10, 8, 2),
        "neighbors": Range(-4, 6, 2, most=MAX_NEIGHBORS),
    },
    cost=lambda ease, shape: shape.pairs * (200 + ease.neighbors) + ease.top_items**3 / 50,
)
