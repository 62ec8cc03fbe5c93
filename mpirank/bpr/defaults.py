"""BPR's default settings, as rules of the data's shape. docs/dbpr.md says how they were chosen."""

import math
from dataclasses import dataclass

from mpirank.bpr.strata import Schedule
from mpirank.data.dataset import Shape
from mpirank.settings import BPRSettings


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


def resolve(given: BPRSettings, shape: Shape, ranks: int, warm: bool = False) -> Resolved:
    """Fill in what the user left open. `warm` is for a start from an earlier model."""
    negatives = given.negatives or 8
    regularization = 0.025 if given.regularization is None else given.regularization
    epochs = 80 // (4 if warm else 1)
    whole_cycles = math.ceil(epochs / Schedule(ranks).cycle) * Schedule(ranks).cycle
    defaults = {
        "factors": 64,
        "epochs": whole_cycles if whole_cycles <= 1.25 * epochs else epochs,
        "negatives": negatives,
        "learning_rate": 0.05,
        "regularization": regularization,
        "user_regularization": regularization,
        "positive_regularization": regularization,
        "negative_regularization": regularization,
    }
    return Resolved(
        **defaults | {name: value for name, value in given.as_dict().items() if value is not None}
    )
