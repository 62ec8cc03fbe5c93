"""Watching a metric during training: when to look, which epoch was best, and when to give up."""

import math
from dataclasses import replace

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset, Shape
from mpirank.data.model import Model
from mpirank.data.trainer import State
from mpirank.evaluation.metrics import cutoff_of
from mpirank.evaluation.scoring import evaluate
from mpirank.evaluation.splits import sample_users

_SHARE_OF_THE_WORK = 0.06
_FEWEST_CHECKS, _MOST_CHECKS = 3, 20
_FEWEST_USERS, _MOST_USERS = 500, 5000
# A falling learning rate often gains late, after a plateau; so only a clear and lasting fall stops a run.
_PATIENCE, _CLEAR_FALL = 3, 0.98


def _plan(shape: Shape, epochs: int, negatives: int) -> tuple[int, int]:
    """How many checks of how many users. From counts of work, not from clocks, so that reruns agree."""
    # In units of one user scored against one item: scoring runs many times faster than a training step.
    budget = _SHARE_OF_THE_WORK * shape.pairs * epochs * (12 + 3.5 * negatives)
    a_user, a_check = shape.items + 10_000, 1_000_000 + 500 * shape.items
    checks = int(np.clip(budget // (a_check + 2 * _FEWEST_USERS * a_user), _FEWEST_CHECKS, _MOST_CHECKS))
    return checks, int(np.clip((budget / checks - a_check) // a_user, _FEWEST_USERS, _MOST_USERS))


class Validator:
    """Every method that takes a comm is collective."""

    def __init__(
        self, comm: Comm, valid: Dataset, metric: str, shape: Shape, epochs: int, negatives: int
    ) -> None:
        self.metric, self._k = metric, cutoff_of(metric)
        checks, users = _plan(shape, epochs, negatives)
        self._epochs = {math.ceil(epochs * check / checks) for check in range(1, checks + 1)}
        self._sample = sample_users(comm, valid, users, seed=0)
        self.best_score, self.best_epoch, self._falls = -1.0, 0, 0
        self.best_vectors: tuple[np.ndarray, ...] = ()

    def is_due(self, epoch: int) -> bool:
        return epoch in self._epochs

    @property
    def gives_up(self) -> bool:
        return self._falls >= _PATIENCE

    def check(self, comm: Comm, epoch: int, model: Model) -> float:
        score = evaluate(comm, model, self._sample, [self._k])[self.metric]
        self._falls = self._falls + 1 if score < _CLEAR_FALL * self.best_score else 0
        if score >= self.best_score:
            self.best_score, self.best_epoch = score, epoch
            self.best_vectors = model.user_vectors.copy(), model.item_vectors
        return score

    def facts(self) -> dict[str, object]:
        found = {"metric": self.metric, "score": self.best_score, "best_epoch": self.best_epoch}
        return {"validation": found | {"users": len(self._sample.users)}}

    def added_to(self, state: State) -> State:
        numbers = state.numbers | {"validator": [self.best_score, self.best_epoch, self._falls]}
        if not self.best_vectors:
            return replace(state, numbers=numbers)
        return State(
            state.users | {"best": self.best_vectors[0]},
            state.items | {"best": self.best_vectors[1]},
            numbers,
        )

    def restore(self, state: State) -> None:
        self.best_score, self.best_epoch, self._falls = state.numbers["validator"]
        self.best_vectors = (state.users["best"], state.items["best"]) if "best" in state.users else ()
