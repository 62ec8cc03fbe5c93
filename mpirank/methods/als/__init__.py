"""W-ALS: weighted alternating least squares (Hu, Koren and Volinsky, 2008)."""

from dataclasses import dataclass

from mpirank.methods.base import VECTOR_OVERHEAD, Curve, Method, Range
from mpirank.settings import MAX_FACTORS, Settings, seed_setting, setting

LEAST_CONFIDENCE, MOST_CONFIDENCE = 1e-9, 1e6  # beside more, float32 loses the 1 of an unseen item


@dataclass(kw_only=True, eq=False)
class ALSSettings(Settings):
    """Weighted alternating least squares, by conjugate gradients from a rough SVD."""

    method = "als"

    factors: int | None = setting(None, int, "Length of the vectors.", 1, MAX_FACTORS)
    iterations: int | None = setting(None, int, "Rounds of solving for the users, then the items.", 1, 10**4)
    regularization: float | None = setting(
        None, float, "Weight of the vectors' squared lengths in the loss.", 0, 1e9
    )
    confidence: float | None = setting(
        None,
        float,
        "Weight of a pair in the loss, where an unseen item has 1.",
        LEAST_CONFIDENCE,
        MOST_CONFIDENCE,
    )
    weighted_regularization: bool = setting(
        False, bool, "Regularize a user or an item in proportion to its weight in the loss."
    )
    use_values: bool = setting(False, bool, "Multiply a pair's confidence by its summed value.")
    seed: int = seed_setting()


METHOD = Method(
    settings=ALSSettings,
    estimator="ALS",
    trainer_path=f"{__name__}.trainer:ALSTrainer",
    columns=lambda als: ["values"] * als.use_values,
    step="iteration",
    refinable=True,
    search={
        "regularization": Range(-12, 9, 3),
        "confidence": Range(-8, 8, 2, most=MOST_CONFIDENCE),
        "factors": Range(-2, 2, 1, stride=1, most=512),  # every new width costs a compilation
        "iterations": Range(-2, 2, 1, stride=1),
    },
    # Six sweeps over the pairs, and three triangular products for each vector. The start costs an iteration.
    cost=lambda als, shape: (
        (als.iterations + 1)
        * (als.factors + VECTOR_OVERHEAD)
        * (40 * shape.pairs + 2 * als.factors * (shape.users + shape.items))
    ),
    curves={"loss": Curve("Training loss", "Vectors of zeros have 1. It does not rank models.", "iteration")},
)
