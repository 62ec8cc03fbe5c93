"""One trial: training with some settings, and scoring the model on the validation users."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mpirank.bpr.trainer import Diverged
from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset
from mpirank.data.model import Model
from mpirank.errors import InputError, MpirankError
from mpirank.evaluation.metrics import cutoff_of, per_user
from mpirank.evaluation.scoring import judge
from mpirank.evaluation.splits import Split, sample_users
from mpirank.settings import Settings
from mpirank.training.loop import Run, train

LOOKS = (0.25, 0.5)  # parts of BPR's epochs after which a trial may be dropped

_USERS_A_LOOK = 1000
_FEWEST_USERS, _MOST_SCORES = 10_000, 2 * 10**9  # a trial's scoring is cut to a sample only beyond both
_GROUPS = 40


@dataclass
class Outcome:
    """Fit for JSON, and the same on every rank."""

    score: float | None = None  # None for a trial that did not finish
    why_not: str = ""
    looks: list[float] = field(default_factory=list)  # the scores of a sample at each of LOOKS
    group_scores: list[float] = field(default_factory=list)  # fixed groups of users' parts of the score
    seconds: float = 0.0

    def clearly_beats(self, other: "Outcome") -> bool:
        """By two standard errors of the difference on the same users."""
        gains = np.subtract(self.group_scores, other.group_scores)
        return bool(gains.sum() > 2 * gains.std(ddof=1) * math.sqrt(len(gains)))


class OutOfTime(Exception):
    pass


class _Dropped(Exception):
    pass


class TrialRunner:
    """Every method is collective. The data sets are split among the ranks as usual."""

    def __init__(self, comm: Comm, split: Split, metric: str, deadline: float) -> None:
        """`deadline` is by `time.monotonic`; rank 0's counts."""
        self._comm, self._split, self._deadline = comm, split, deadline
        self._metric, self._k = metric, cutoff_of(metric)
        users = max(_FEWEST_USERS, _MOST_SCORES // len(split.train.items))
        self.valid = sample_users(comm, split.test, users, seed=0)
        self._sample = sample_users(comm, split.test, _USERS_A_LOOK, seed=0)

    def run(self, settings: Settings, floors: list[float], is_first: bool) -> Outcome:
        """A trial is dropped if it scores below the floor of one of LOOKS."""
        comm, data, outcome, started = self._comm, self._split.train, Outcome(), time.monotonic()

        def watch(trainer: Any, _: dict[str, float]) -> None:
            if comm.broadcast(time.monotonic() > self._deadline):
                raise OutOfTime
            looks = outcome.looks
            if settings.method != "bpr" or len(looks) == len(LOOKS):
                return
            if LOOKS[len(looks)] * trainer.step_count <= trainer.done < trainer.step_count:
                users, items = trainer.vectors()
                model = Model(trainer.settings, data, users, items, trainer.item_counts, {})
                looks.append(sum(self._group_scores(model, self._sample) or [0.0]))
                if looks[-1] < floors[len(looks) - 1]:
                    raise _Dropped(f"dropped in epoch {trainer.done}")

        try:
            model = train(comm, data, settings, Run(on_step=watch))
        except _Dropped as reason:
            outcome.why_not = str(reason)
        except Diverged:
            outcome.why_not = "diverged"
        except MpirankError as error:  # such as more factors than memory holds
            if is_first:
                raise
            outcome.why_not = f"failed: {error}"
        else:
            outcome.group_scores = self._group_scores(model, self.valid)
            if not outcome.group_scores:
                raise InputError(
                    "every validation pair is also in the training data, so nothing can be scored"
                )
            outcome.score = sum(outcome.group_scores)
        outcome.seconds = comm.broadcast(time.monotonic() - started)
        return outcome

    def _group_scores(self, model: Model, valid: Dataset) -> list[float]:
        """They add up to the metric. Empty if no user has a new item."""
        comm, sums, users, first = self._comm, np.zeros(_GROUPS), 0, valid.users.share.start
        for batch in judge(comm, model, valid, self._k, self._split.history):
            scored = np.flatnonzero(batch.relevant)
            scores = per_user(batch.hits()[scored], batch.relevant[scored], [self._k])[self._metric]
            sums += np.bincount((first + scored) % _GROUPS, scores, _GROUPS)
            users, first = users + len(scored), first + len(batch.relevant)
        users = comm.total(users)
        return (comm.total(sums) / users).tolist() if users else []
