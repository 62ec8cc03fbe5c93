"""What to try next, what to drop and what to keep, by Optuna. Only rank 0 does this."""

import math
import warnings
from typing import Any

import numpy as np
import optuna
from optuna.distributions import IntDistribution
from optuna.trial import FrozenTrial, TrialState

from mpirank.training.validation import Score
from mpirank.tuning.space import Exponents, Space

MOST_WORK = 8  # of a trial, as a multiple of the defaults'
_MOST_PROPOSALS = 60
# While the learning rate is high a good trial can look poor, so it must be behind every finished one.
_PRUNER = optuna.pruners.PercentilePruner(100, n_startup_trials=5)


def clearly_beats(one: FrozenTrial, other: FrozenTrial) -> bool:
    """By two standard errors of the difference on the same users."""
    gains = np.subtract(one.user_attrs["parts"], other.user_attrs["parts"])
    return bool(gains.sum() > 2 * gains.std(ddof=1) * math.sqrt(len(gains)))


class Chooser:
    def __init__(self, journal: optuna.Study, space: Space) -> None:
        self._journal, self.space = journal, space

    @property
    def trials(self) -> list[FrozenTrial]:
        """Those that have ended. The first has the defaults."""
        return self._journal.get_trials(deepcopy=False)

    def _finished(self) -> list[FrozenTrial]:
        return self._journal.get_trials(deepcopy=False, states=[TrialState.COMPLETE])

    def ask(self, seconds: float) -> Exponents | None:
        """Begin a trial of untried settings that should end within that time, if there are any."""
        space, trials = self.space, self.trials
        seed = (space.defaults.get("seed", 0) + len(trials)) % 2**32
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            sampler = optuna.samplers.TPESampler(n_startup_trials=0, multivariate=True, seed=seed)
        # It is asked in a copy, so that the journal holds only what was run to its end.
        self._study = optuna.create_study(direction="maximize", sampler=sampler, pruner=_PRUNER)
        self._study.add_trials(trials)
        for step in self._steps():
            self._study.enqueue_trial(step)
        ranges: Any = {name: IntDistribution(one.low, one.high) for name, one in space.ranges.items()}
        paces = [space.work(trial.params) / trial.user_attrs["seconds"] for trial in self._finished()[-3:]]
        most_work = min(MOST_WORK, seconds * np.mean(paces or math.inf))
        tried = [space.values(trial.params) for trial in trials]
        for _ in range(_MOST_PROPOSALS):
            self._trial = self._study.ask(ranges)
            if space.values(found := self._trial.params) not in tried and space.work(found) <= most_work:
                return found
            self._study.tell(self._trial, state=TrialState.PRUNED)  # TPE steers clear of these
        return None

    def _steps(self) -> list[Exponents]:
        """For the queue. The defaults are near the best, so steps from the leader gain sooner than TPE does."""
        ranges, trials = self.space.ranges, self.trials
        if not trials:
            return [dict.fromkeys(ranges, 0)]
        best = (self._journal.best_trial if self._finished() else trials[0]).params
        steps = [(name, best[name] + sign * one.stride) for name, one in ranges.items() for sign in (1, -1)]
        # New values come first, and of those the ones of a setting that has been varied least.
        seen = {name: {trial.params[name] for trial in trials} for name in ranges}
        steps.sort(key=lambda step: (step[1] in seen[step[0]], len(seen[step[0]])))
        return [best | {name: n} for name, n in steps if ranges[name].low <= n <= ranges[name].high]

    def should_drop(self, look: int, score: float) -> bool:
        self._trial.report(score, look)
        return self._trial.should_prune()

    def tell(self, score: Score | None, seconds: float) -> None:
        """End the trial. One without a score counts as pruned, since TPE ignores failures."""
        for name, value in ("parts", score and score.parts), ("seconds", seconds):
            self._trial.set_user_attr(name, value)
        state = TrialState.COMPLETE if score else TrialState.PRUNED
        self._journal.add_trial(self._study.tell(self._trial, score.mean if score else None, state))

    def winner(self) -> FrozenTrial | None:
        """The best trial that clearly beats the defaults, or else the defaults. None if none has finished."""
        finished: list[Any] = self._finished()
        if finished and finished[0].number == 0:
            finished = [finished[0], *(trial for trial in finished if clearly_beats(trial, finished[0]))]
        return max(finished, key=lambda trial: trial.value, default=None)
