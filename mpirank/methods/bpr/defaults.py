"""BPR's default settings, as rules of the data's shape and of a probe. docs/dbpr.md says how they were chosen."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mpirank.data import Shape
from mpirank.methods.bpr import BPRSettings
from mpirank.settings import rounded, within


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


def start_length(shape: Shape) -> float:
    """Of the vectors from the SVD. Steps turn a short vector sooner, and an SVD of little data is mostly noise."""
    return within(0.3, (shape.pairs / 400_000) ** 0.5, 1.5)


def start_iterations(shape: Shape) -> int:
    """Of the SVD. The more data, the sooner its factors stand out from the noise."""
    return 4 if shape.pairs < 500_000 else 3 if shape.pairs < 5_000_000 else 2


def resolve(given: BPRSettings, shape: Shape, probe: Callable[[], float], warm: bool = False) -> Resolved:
    """Fill in what the user left open. `warm` is for a start from an earlier model.

    `probe` gives `draws_to_beat_a_like`, and is called only if the negatives are open.
    """
    size, pairs_a_user = shape.pairs / 400_000, shape.pairs / shape.users
    start = "random" if warm else given.start or "svd"
    # The probe's few factors tell less of a large catalogue than the model's will.
    negatives = given.negatives or round(
        within(4, 0.75 * probe() * (min(shape.items, 50_000) / 3500) ** 0.25, 160)
    )
    regularization = given.regularization
    if regularization is None:
        most = within(
            0.06, 0.06 * (shape.pairs / 10_000) ** 0.35, 0.11
        )  # more would wipe what little is known
        strength = within(0.004, 0.034 * size**-0.4 * (pairs_a_user / 25) ** -0.35, most)
        regularization = rounded(strength * min(1, negatives / 4))  # easy negatives pull less against it
    more_epochs, faster = (0.5, 0.5) if warm else (4, 1.5) if start == "random" else (1, 1)
    epochs = min(200, round(within(6, 17 / min(size, size**0.5), 150) * more_epochs))
    defaults: dict[str, Any] = {
        "factors": 128 if shape.items >= 20_000 and shape.pairs >= 200_000 else 64,
        "epochs": epochs,
        "negatives": negatives,
        "learning_rate": rounded(faster * within(0.05, 0.07 * size**-0.2, 0.1)),
        "regularization": regularization,
        "user_regularization": regularization,
        "positive_regularization": regularization,
        "negative_regularization": regularization,
    }
    return replace(Resolved(**defaults | given.given()), start=start)
