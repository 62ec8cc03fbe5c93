"""The SVD's default settings, as rules of the data's shape. docs/svd.md says how they were chosen."""

from dataclasses import dataclass

from mpirank.data.dataset import Shape
from mpirank.settings import SVDSettings
from mpirank.svd.rsvd import default_oversample


@dataclass(kw_only=True, eq=False)
class Resolved(SVDSettings):
    factors: int
    shift: float
    oversample: int


def resolve(given: SVDSettings, shape: Shape) -> Resolved:
    """Fill in what the user left open, and keep the factors to as many as exist."""
    factors = min(given.factors or 64, shape.users, shape.items)
    oversample = default_oversample(factors) if given.oversample is None else given.oversample
    chosen = {
        "factors": factors,
        "shift": given.shift or 0.3,
        "oversample": min(oversample, shape.items - factors),
    }
    return Resolved(**given.as_dict() | chosen)
