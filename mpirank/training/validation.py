"""Scoring on validation data, for `tune` and during training: when to look, and when to give up."""

import math
from typing import Any, NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model, Shape, State
from mpirank.errors import InputError
from mpirank.evaluation.metrics import Means, cutoff_of, per_user
from mpirank.evaluation.scoring import judge
from mpirank.evaluation.splits import sample_users
from mpirank.methods import METHODS
from mpirank.methods.base import VECTOR_OVERHEAD
from mpirank.methods.trainer import Trainer

_GROUPS = 40
_SHARE_OF_THE_WORK = 0.06
_FEWEST_CHECKS, _MOST_CHECKS = 3, 20
_FEWEST_USERS, _MOST_USERS = 500, 5000
# A falling learning rate often gains late, after a plateau; so only a clear and lasting fall stops a run.
_PATIENCE, _CLEAR_FALL = 3, 0.98


class Score(NamedTuple):
    mean: float
    parts: list[float]  # what fixed groups of users add to the mean, so that two models can be compared


class Validator:
    """Scores models by one metric on a fixed sample of held-out users. It is collective throughout."""

    def __init__(
        self,
        comm: Comm,
        valid: Dataset,
        metric: str,
        users: int,
        history: Dataset | None = None,
        repeats: bool = False,
    ) -> None:
        self._comm, self._history, self._repeats, self.metric = comm, history, repeats, metric
        self.sample = sample_users(comm, valid, users, seed=0)

    def score(self, model: Model) -> Score:
        comm, k, first = self._comm, cutoff_of(self.metric), self.sample.users.share.start
        means, sums, users = Means(), np.zeros(_GROUPS), 0
        for batch in judge(comm, model, self.sample, k, self._history, self._repeats):
            scored = np.flatnonzero(batch.relevant)
            scores = per_user(batch.hits()[scored], batch.relevant[scored], [k])[self.metric]
            means.add({self.metric: scores})
            sums += np.bincount((first + scored) % _GROUPS, scores, _GROUPS)
            users, first = users + len(scored), first + len(batch.relevant)
        if not (users := comm.total(users)):
            raise InputError("every validation pair is also in the training data, so nothing can be scored")
        return Score(means.finish(comm)[self.metric][0], (comm.add_up(sums) / users).tolist())


def plan_checks(settings: Any, shape: Shape) -> tuple[int, int]:
    """How many checks of how many users. From counts of work, not from clocks, so that reruns agree."""
    # In units of one user scored against one item.
    work = METHODS[settings.method].cost(settings, shape) / (settings.factors + VECTOR_OVERHEAD)
    budget = _SHARE_OF_THE_WORK * work
    a_user, a_check = shape.items + 10_000, 1_000_000 + 500 * shape.items
    checks = int(np.clip(budget // (a_check + 2 * _FEWEST_USERS * a_user), _FEWEST_CHECKS, _MOST_CHECKS))
    return checks, int(np.clip((budget / checks - a_check) // a_user, _FEWEST_USERS, _MOST_USERS))


class BestStep:
    """Validates a trainer now and then, and keeps the vectors of its best step. It is collective throughout."""

    def __init__(self, trainer: Trainer, valid: Dataset, metric: str) -> None:
        assert trainer.step_count
        checks, users = plan_checks(trainer.settings, trainer.dataset.shape(trainer.comm))
        self._due = {math.ceil(trainer.step_count * check / checks) for check in range(1, checks + 1)}
        self._trainer, self._validator = trainer, Validator(trainer.comm, valid, metric, users)
        self.score, self.step, self._falls = -1.0, 0, 0
        self.vectors: tuple[np.ndarray, ...] = ()

    @property
    def gives_up(self) -> bool:
        return self._falls >= _PATIENCE

    def check(self) -> dict[str, float]:
        """The metric with its value, if a check is due after the trainer's latest step."""
        if self._trainer.done not in self._due:
            return {}
        score = self._validator.score(model := self._trainer.model_so_far()).mean
        self._falls = self._falls + 1 if score < _CLEAR_FALL * self.score else 0
        if score >= self.score:
            self.score, self.step = score, self._trainer.done
            self.vectors = model.user_vectors.copy(), model.item_vectors.copy()
        return {self._validator.metric: score}

    def facts(self) -> dict[str, object]:
        users = len(self._validator.sample.users)
        metric = self._validator.metric
        return {"metric": metric, "score": self.score, "best_epoch": self.step, "users": users}

    def added_to(self, state: State) -> State:
        users, items = ({"best": side} for side in self.vectors) if self.vectors else ({}, {})
        numbers = state.numbers | {"validator": [self.score, self.step, self._falls]}
        return State(state.users | users, state.items | items, numbers)

    def restore(self, state: State) -> None:
        self.score, self.step, self._falls = state.numbers["validator"]
        self.vectors = (state.users["best"], state.items["best"]) if "best" in state.users else ()
