"""BPR's default settings, as rules of the data's shape. docs/dbpr.md says how they were chosen."""

import math
from dataclasses import dataclass
from typing import Any

from mpirank.data import Shape
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.bpr.strata import Schedule


@dataclass(kw_only=True, eq=False)
class Resolved(BPRSettings):
    factors: int
    epochs: int
    negatives: int
    learning_rate: float
    user_regularization: float
    positive_regularization: float
    negative_regularization: float

    def regularizers(self) -> tuple[float, float, float]:
        return self.user_regularization, self.positive_regularization, self.negative_regularization


def _within(low: float, value: float, high: float) -> float:
    return float(f"{min(max(low, value), high):.2g}")


def resolve(given: BPRSettings, shape: Shape, ranks: int, warm: bool = False) -> Resolved:
    """Fill in what the user left open. `warm` is for a start from an earlier model."""
    # Hard negatives pay in a large catalogue, but where little is known of a user they are often unseen likes.
    negatives = math.sqrt(shape.items) / 7 * min(1, shape.pairs / shape.users / 22) ** 2
    regularization = given.regularization
    if regularization is None:
        regularization = _within(0.005, 0.027 * (400_000 / shape.pairs) ** (1 / 3), 0.06)
    for_small, for_large = (50_000 / shape.pairs) ** 0.7, (5_000_000 / shape.pairs) ** 0.3
    epochs = round(_within(24, 60 * max(for_small, min(1, for_large)), 200) / (4 if warm else 1))
    # A warm start keeps to its quarter; its vectors have met the other strata already.
    whole_cycles = epochs if warm else math.ceil(epochs / Schedule(ranks).cycle) * Schedule(ranks).cycle
    defaults: dict[str, Any] = {
        "factors": 128 if shape.items >= 20_000 and shape.pairs >= 200_000 else 64,
        "epochs": whole_cycles if whole_cycles <= 1.25 * epochs else epochs,
        "negatives": round(_within(2, negatives, 48)),
        "learning_rate": _within(0.05, 0.065 * (shape.items / 3500) ** 0.3, 0.15) / (2 if warm else 1),
        "regularization": regularization,
        "user_regularization": regularization,
        "positive_regularization": regularization,
        "negative_regularization": regularization,
    }
    return Resolved(**defaults | given.given())
