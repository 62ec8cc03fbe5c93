"""Training PMI-SVD or PureSVD, and folding users into a trained model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.memory import check_memory
from mpirank.data.dataset import Dataset
from mpirank.data.model import Model
from mpirank.data.pairs import Pairs
from mpirank.data.trainer import State
from mpirank.svd.defaults import Resolved, default_shift
from mpirank.svd.pmi import pmi
from mpirank.svd.products import RingMatrix
from mpirank.svd.rsvd import RandomizedSVD, memory_needed

_PROGRESS = ("done", "shift", "last_value", "settled")


def _matrix(
    comm: Comm, training: Dataset, counts: np.ndarray, pairs: Pairs, settings: Resolved
) -> RingMatrix:
    """Collective. The weighted rows of `pairs`, with the items' probabilities from the training data."""
    pairs = replace(pairs, values=pairs.values_or_ones() if settings.use_values else None)
    if settings.weighting == "none" or settings.shift is None:
        return RingMatrix(comm, pairs, pairs.values_or_ones(), counts)
    totals = training.item_totals(comm, training.pairs.values) if settings.use_values else counts
    return RingMatrix(comm, pairs, pmi(pairs, totals, settings.shift), counts)


class SVDTrainer:
    """Each rank holds its users' rows and one block of the items. Every method is collective."""

    step_name = "iteration"

    def __init__(self, comm: Comm, dataset: Dataset, settings: Resolved) -> None:
        shape, width = dataset.shape(comm), settings.factors + settings.oversample
        check_memory(comm, memory_needed(*shape, width, comm.size), 16 * shape.items)
        self._comm, self._share, self.settings = comm, dataset.items.share, settings
        self.step_count = settings.iterations
        counts = dataset.item_totals(comm)
        self.item_counts = counts[self._share.span].copy()
        if settings.weighting == "pmi" and settings.shift is None:
            self.settings = replace(
                settings, shift=default_shift(comm, dataset.pairs.counts(), self.item_counts)
            )
        self._matrix = _matrix(comm, dataset, counts, dataset.pairs, self.settings)
        self._svd = RandomizedSVD(self._matrix, settings.factors, width, settings.seed)

    @property
    def done(self) -> int:
        return self._svd.done

    def steps(self) -> Iterator[dict[str, float]]:
        return ({"last singular value": value} for value in self._svd.iterate(self.settings.iterations))

    def _undeal(self, item_side: np.ndarray) -> np.ndarray:
        return self._matrix.dealing.undeal(self._comm, [self._comm.rank], self._share, item_side)

    def state(self) -> State:
        basis = self._undeal(self._svd.basis[:, : self._svd.width])
        return State({}, {"basis": basis}, {name: getattr(self._svd, name) for name in _PROGRESS})

    def restore(self, state: State) -> None:
        self._svd.basis = self._matrix.dealing.deal(
            self._comm, [self._comm.rank], self._share, state.items["basis"]
        )
        for name in _PROGRESS:
            setattr(self._svd, name, state.numbers[name])

    def finish(self) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        factors = self._svd.factors()
        facts = {
            "singular_values": factors.singular_values.tolist(),
            "residual_norm": self._svd.residual_norm(),
            "iterations": self.done,
            "imbalance": self._matrix.imbalance(),
        }
        return factors.scaled_u, self._undeal(factors.v), facts


def fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
    """Collective. Vectors for this rank's rows of `pairs`: their weighted rows times the item vectors."""
    settings = Resolved(**model.settings.as_dict())
    matrix = _matrix(comm, model.seen, model.all_item_counts(comm), pairs, settings)
    v = matrix.dealing.deal(comm, [comm.rank], model.seen.items.share, model.item_vectors)
    return matrix.times(v, matrix.user_side(settings.factors))[:, : settings.factors]
