"""Training PMI-SVD or PureSVD, and folding users into a trained model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model, Pairs, State
from mpirank.linalg.products import RingMatrix, exercise_kernels
from mpirank.linalg.rsvd import RandomizedSVD, memory_needed
from mpirank.memory.budget import check_memory
from mpirank.methods.folding import weighted_sums
from mpirank.methods.svd import SVDSettings
from mpirank.methods.svd.defaults import Resolved, default_shift, resolve
from mpirank.methods.svd.pmi import item_terms_of, pmi, pmi_from
from mpirank.methods.trainer import Trainer
from mpirank.wording import counted

_PROGRESS = ("done", "shift", "last_value", "settled")


def _totals(comm: Comm, training: Dataset, counts: np.ndarray, settings: Resolved) -> np.ndarray:
    return training.item_totals(comm, training.pairs.values) if settings.use_values else counts


def _matrix(
    comm: Comm, training: Dataset, counts: np.ndarray, pairs: Pairs, settings: Resolved
) -> RingMatrix:
    """Collective. The weighted rows of `pairs`, with the items' probabilities from the training data."""
    pairs = replace(pairs, values=pairs.values_or_ones() if settings.use_values else None)
    if settings.weighting == "none" or settings.shift is None:
        return RingMatrix(comm, pairs, pairs.values_or_ones(), counts)
    totals = _totals(comm, training, counts, settings)
    return RingMatrix(comm, pairs, pmi(pairs, totals, settings.shift), counts)


class SVDTrainer(Trainer):
    """Each rank holds its users' rows and one block of the items."""

    def __init__(self, comm: Comm, dataset: Dataset, settings: Resolved) -> None:
        shape, width = dataset.shape(comm), settings.factors + settings.oversample
        of_items = memory_needed(0, shape.items, 0, width, comm.size)
        check_memory(comm, memory_needed(*shape, width, comm.size), 16 * shape.items, of_items)
        super().__init__(comm, dataset, settings)
        self.step_count, self._share = settings.iterations, dataset.items.share
        self._matrix = _matrix(comm, dataset, self.item_counts, dataset.pairs, settings)
        self._svd = RandomizedSVD(self._matrix, settings.factors, width, settings.seed)

    @staticmethod
    def resolve(comm: Comm, dataset: Dataset, given: SVDSettings, warm: bool) -> Resolved:
        settings = resolve(given, dataset.shape(comm))
        if given.factors and settings.factors < given.factors:
            comm.warn(f"this data has only {counted(settings.factors, 'factor')}, so the model gets no more")
        if settings.weighting == "pmi" and settings.shift is None:
            item_counts = dataset.item_totals(comm)[dataset.items.share.span]
            settings.shift = default_shift(comm, dataset.pairs, item_counts)
        return settings

    @staticmethod
    def warm_up(settings: Resolved) -> None:
        exercise_kernels(settings.factors + settings.oversample)

    @staticmethod
    def fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
        """A user's vector is their weighted row times the item vectors."""
        settings: Any = model.settings
        pairs = Pairs(pairs.offsets, pairs.items, pairs.values_or_ones() if settings.use_values else None)
        if settings.weighting == "none" or settings.shift is None:
            return weighted_sums(comm, model, pairs, pairs.values_or_ones())
        if "item terms" not in model.cache:
            totals = _totals(comm, model.seen, model.all_item_counts(comm), settings)
            model.cache["item terms"] = item_terms_of(totals, settings.shift)
        return weighted_sums(comm, model, pairs, pmi_from(pairs, model.cache["item terms"]))

    def steps(self) -> Iterator[dict[str, float]]:
        for value in self._svd.iterate(self.settings.iterations):
            self.done = self._svd.done
            yield {"last singular value": value}

    def _to_shares(self, item_side: np.ndarray) -> np.ndarray:
        return self._matrix.item_blocks.to_shares(self.comm, [self.comm.rank], self._share, item_side)

    def state(self) -> State:
        basis = self._to_shares(self._svd.basis[:, : self._svd.width])
        return State({}, {"basis": basis}, {name: getattr(self._svd, name) for name in _PROGRESS})

    def restore(self, state: State) -> None:
        comm, self.done = self.comm, state.numbers["done"]
        basis = state.items["basis"]
        self._svd.basis = self._matrix.item_blocks.to_blocks(comm, [comm.rank], self._share, basis)
        for name in _PROGRESS:
            setattr(self._svd, name, state.numbers[name])

    def finish(self) -> Model:
        factors = self._svd.factors()
        facts = {"singular_values": factors.singular_values.tolist(), "iterations": self.done}
        facts |= {"residual_norm": self._svd.residual_norm(), "imbalance": self._matrix.imbalance()}
        return self.model_of(factors.scaled_u, self._to_shares(factors.v), **facts)
