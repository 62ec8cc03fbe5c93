"""The SVD's default settings, as rules of the data's shape. docs/svd.md says how they were chosen."""

import math
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Pairs, Shape
from mpirank.linalg.rsvd import default_oversample
from mpirank.methods.svd import SVDSettings
from mpirank.settings import rounded

_MEAN_ENTRY = 4.3


@dataclass(kw_only=True, eq=False)
class Resolved(SVDSettings):
    factors: int
    oversample: int


def resolve(given: SVDSettings, shape: Shape) -> Resolved:
    """Fill in the sizes that the user left open, and keep the factors to as many as exist."""
    wanted = shape.items**0.85 / 32 * min(1, shape.pairs / shape.users / 22)
    existing = min(shape.users, shape.items)
    # With all its factors a model only repeats the data, and scores every unseen item 0.
    factors = min(given.factors or min(256, max(8, 8 * round(wanted / 8)), max(1, existing // 3)), existing)
    oversample = default_oversample(factors) if given.oversample is None else given.oversample
    oversample = min(oversample, shape.items - factors)
    return replace(Resolved(**given.as_dict()), factors=factors, oversample=oversample)


def default_shift(comm: Comm, pairs: Pairs, item_counts: np.ndarray) -> float:
    """Collective. The shift that brings the mean entry to _MEAN_ENTRY, from this rank's share of the counts."""
    sides = chain((run.counts() for _, run in pairs.runs()), [item_counts])
    logs, total = sum(float(counts @ np.log(counts)) for counts in sides), comm.total(len(pairs))
    mean_pmi = math.log(total) - comm.total(logs) / total
    return rounded(math.exp(mean_pmi - _MEAN_ENTRY))
