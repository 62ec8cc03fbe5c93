"""The blend. It trains and queries other methods, so its trainer lives above them, in `mpirank.blending`."""

from dataclasses import dataclass

from mpirank.methods.base import VECTOR_OVERHEAD, Curve, Method, Range
from mpirank.settings import MAX_EASE_ITEMS, MAX_FACTORS, MAX_NEIGHBORS, Settings, seed_setting, setting


@dataclass(kw_only=True, eq=False)
class BlendSettings(Settings):
    """The best lists: DBPR, the SVD, neighbours or EASE, trends and repeats, with weights fitted to the data."""

    method = "blend"

    repeats: bool = setting(False, bool, "List a user's own items too, by how likely they are to come back.")
    validate_by: str | None = setting(
        None, ("time", "random", "last"), "How to hold out the pairs that fit the weights. Trends need time."
    )
    factors: int | None = setting(None, int, "Length of DBPR's vectors.", 1, MAX_FACTORS)
    epochs: int | None = setting(None, int, "DBPR's passes over the pairs.", 1, 10**6)
    negatives: int | None = setting(None, int, "Candidates that DBPR scores for each pair.", 1, 1024)
    regularization: float | None = setting(None, float, "How much DBPR's steps shrink its vectors.")
    svd_factors: int | None = setting(None, int, "Length of the SVD's vectors.", 1, MAX_FACTORS)
    neighbors: int | None = setting(None, int, "How many each item keeps.", 1, MAX_NEIGHBORS)
    ease_items: int | None = setting(
        None, int, "How many items EASE fits; 0 leaves it out.", 0, MAX_EASE_ITEMS
    )
    seed: int = seed_setting()


METHOD = Method(
    settings=BlendSettings,
    estimator="Blend",
    trainer_path="mpirank.blending.trainer:BlendTrainer",
    columns=lambda blend: ["events"],
    step="epoch",
    composite=True,
    starts_from=("bpr",),
    sparse=True,
    search={
        "regularization": Range(-9, 9, 6),
        "factors": Range(-2, 2, 1, stride=1, most=512),
        "negatives": Range(-6, 5, 2, most=512),
        "epochs": Range(-2, 6, 2),
        "svd_factors": Range(-2, 2, 1, stride=1, most=512),
        "neighbors": Range(-2, 3, 1, stride=1, most=MAX_NEIGHBORS),
    },
    cost=lambda blend, shape: (
        shape.pairs
        * (
            blend.epochs * (12 + 0.25 * blend.negatives) * (blend.factors + VECTOR_OVERHEAD)
            + 100 * (blend.svd_factors + blend.neighbors + 200)
        )
    ),
    curves={
        "loss": Curve("Loss of the blend's DBPR", "It starts again once the weights are fitted.", "epoch")
    },
)
