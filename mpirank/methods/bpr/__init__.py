"""DBPR: Bayesian Personalized Ranking over pair-block strata."""

from dataclasses import dataclass
from typing import Any

from mpirank.methods.base import VECTOR_OVERHEAD, Curve, Method, Range
from mpirank.settings import MAX_FACTORS, Settings, seed_setting, setting


def _regularization_of(vector: str) -> Any:
    return setting(None, float, f"The same for {vector} alone.", refines="regularization")


@dataclass(kw_only=True, eq=False)
class BPRSettings(Settings):
    """Bayesian Personalized Ranking with hard negatives, over pair-block strata."""

    method = "bpr"

    factors: int | None = setting(None, int, "Length of the vectors.", 1, MAX_FACTORS)
    epochs: int | None = setting(None, int, "Passes over the pairs.", 1, 10**6)
    negatives: int | None = setting(
        None, int, "Candidates scored for each pair; the highest is trained on. 1 is plain BPR.", 1, 1024
    )
    learning_rate: float | None = setting(None, float, "First step size; it falls linearly to 0.", 1e-9)
    regularization: float | None = setting(None, float, "How much each step shrinks its three vectors.")
    user_regularization: float | None = _regularization_of("the user's vector")
    positive_regularization: float | None = _regularization_of("the liked item's")
    negative_regularization: float | None = _regularization_of("the other item's")
    start: str | None = setting(None, ("svd", "random"), "What the vectors start from.  [default: svd]")
    use_values: bool = setting(False, bool, "Rank a user's pairs of higher value above those of lower.")
    schedule: str = setting(
        "pair-blocks", ("pair-blocks", "same-block"), "Where negatives come from; same-block is DSGD."
    )
    seed: int = seed_setting()


METHOD = Method(
    settings=BPRSettings,
    estimator="BPR",
    trainer_path=f"{__name__}.trainer:BPRTrainer",
    columns=lambda bpr: ["values"] * bpr.use_values,
    step="epoch",
    refinable=True,
    search={
        "regularization": Range(-9, 9, 6),
        "factors": Range(-2, 2, 1, stride=1, most=512),  # every new width costs a compilation
        "negatives": Range(-6, 5, 2, most=512),
        "epochs": Range(-2, 6, 2),
        "learning_rate": Range(-8, 5, 4),
    },
    cost=lambda bpr, shape: (
        shape.pairs * bpr.epochs * (12 + 0.25 * bpr.negatives) * (bpr.factors + VECTOR_OVERHEAD)
    ),
    curves={
        "loss": Curve("Training loss", "Harder negatives raise it, so it does not rank models.", "epoch")
    },
)
