"""W-ALS's default settings, as rules of the data's shape. docs/als.md says how they were chosen."""

import math
from dataclasses import dataclass
from typing import Any

from mpirank.data.dataset import Shape
from mpirank.methods.als import LEAST_CONFIDENCE, MOST_CONFIDENCE, ALSSettings
from mpirank.settings import rounded


@dataclass(kw_only=True, eq=False)
class Resolved(ALSSettings):
    factors: int
    iterations: int
    regularization: float
    confidence: float


def resolve(given: ALSSettings, shape: Shape, top_count: int, typical_value: float, warm: bool) -> Resolved:
    """Fill in what the user left open. `top_count` is the most users that an item has."""
    # The less is known of a user, the more of their unseen items are likes, and the less those should weigh.
    usual = min(max(2, 180 * shape.items**0.25 / (shape.pairs / shape.users) ** 1.25), 500)
    confidence = given.confidence or rounded(
        min(max(LEAST_CONFIDENCE, usual / typical_value), MOST_CONFIDENCE)
    )
    usual = min(confidence * typical_value, MOST_CONFIDENCE)
    # Past the confidence times the pairs' largest singular value, which is at least this root, all vectors are 0.
    ceiling = usual * math.sqrt(max(top_count, shape.pairs / shape.users)) / 2
    defaults: dict[str, Any] = {
        "factors": min(128, shape.users, shape.items),
        "iterations": 3 if warm else 8,
        "confidence": confidence,
        "regularization": rounded(min(15 * usual**0.63, ceiling)),
    }
    return Resolved(**defaults | given.given())
