"""Finding the regularization by short runs. On small data it must be within a half of the best, which no rule gives."""

import functools
from dataclasses import replace

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset
from mpirank.data.hashing import random_keys, stream
from mpirank.linalg import tall
from mpirank.linalg.products import RingMatrix
from mpirank.methods.als.alternation import Alternation, confidences_of
from mpirank.methods.als.defaults import Resolved
from mpirank.methods.als.start import first_basis
from mpirank.settings import rounded

FEWEST_PAIRS, MOST_PAIRS = 2_000, 2_000_000  # fewer tell too little; with more, the rule is seldom far off
_ITERATIONS = 3
_HELD_OUT = 10  # one pair in so many
_RUNG, _MOST_RUNGS = 2**0.5, 6


class _Probe:
    """Every method is collective."""

    def __init__(self, comm: Comm, dataset: Dataset, settings: Resolved) -> None:
        pairs, counts = dataset.pairs, dataset.item_totals(comm)
        keys = pairs.keys() + (dataset.users.share.start << 32)
        is_held = random_keys(keys, stream(settings.seed, 2)) % _HELD_OUT == 0
        kept, held = pairs.keep(~is_held), pairs.keep(is_held)
        self._comm, self._settings = comm, settings
        self._confidences = RingMatrix(comm, kept, confidences_of(kept, settings.confidence), counts)
        self._twos = RingMatrix(comm, kept, np.full(len(kept), 2, np.float32), counts)
        self._held = RingMatrix(comm, held, np.ones(len(held), np.float32), counts)
        self._basis = first_basis(comm, kept, counts, settings.factors, settings.seed)

    def merit(self, regularization: float) -> float:
        """The sum of the held-out pairs' scores, each over the norm of its user's scores of unseen items.

        That peaks near where NDCG does, and needs no lists.
        """
        sides = Alternation(self._confidences, replace(self._settings, regularization=regularization))
        sides.start_from(self._basis)
        for iteration in range(_ITERATIONS):
            sides.iterate(is_first=iteration == 0)
        users, items = sides.users.rows, sides.items.rows
        gram = self._comm.allreduce(tall.gram(items), np.add).astype(np.float32)
        of_all = np.einsum("ij,ij->i", users @ gram, users)
        of_unseen = of_all - self._twos.squared_scores(users, items, by_item=False)
        of_held = np.einsum("ij,ij->i", self._held.times(items, np.empty_like(users)), users)
        told = of_unseen > 1e-3 * of_all  # or else it is rounding
        return self._comm.total(float((of_held[told] / np.sqrt(of_unseen[told])).sum(dtype=np.float64)))


def probed(comm: Comm, dataset: Dataset, settings: Resolved) -> Resolved:
    """Collective. With the regularization moved up or down a ladder for as long as that gains."""
    probe = _Probe(comm, dataset, settings)
    merit = functools.cache(lambda rung: probe.merit(settings.regularization * _RUNG**rung))
    rung, way = 0, 1 if merit(1) > merit(0) else -1
    while abs(rung) < _MOST_RUNGS and merit(rung + way) > merit(rung):
        rung += way
    return replace(settings, regularization=rounded(settings.regularization * _RUNG**rung))
