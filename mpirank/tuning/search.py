"""The search: rank 0 chooses each trial, and all ranks train it."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path

from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset
from mpirank.data.hashing import fingerprint
from mpirank.errors import MpirankError
from mpirank.evaluation.splits import Split
from mpirank.settings import Settings
from mpirank.storage.configs import write_config
from mpirank.tuning import strategy
from mpirank.tuning.space import Point, Space
from mpirank.tuning.study import Study
from mpirank.tuning.trials import Outcome, OutOfTime, TrialRunner


@dataclass(frozen=True)
class Budget:
    seconds: float | None = None  # from when this was made
    trials: int | None = None  # counting those of earlier runs
    started: float = field(default_factory=time.monotonic)

    @property
    def deadline(self) -> float:
        return self.started + (self.seconds or math.inf)


def journal_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.journal")


def tune(
    comm: Comm, dataset: Dataset, split: Split, pinned: Settings, metric: str, budget: Budget, output: Path
) -> Settings:
    """Collective. Search the settings that `pinned` leaves open, keeping the best so far in `output`.

    `dataset` is what the final model is to be trained on. Trials train on `split.train` and are scored on
    `split.test`. All are split among the ranks as usual.
    """
    search = _Search(comm, dataset, split, pinned, metric, budget, output)
    search.run()
    return search.finish()


class _Search:
    """Every method is collective. Every rank knows the trials, but only rank 0 has the study."""

    def __init__(
        self,
        comm: Comm,
        dataset: Dataset,
        split: Split,
        pinned: Settings,
        metric: str,
        budget: Budget,
        output: Path,
    ) -> None:
        self._comm, self._metric, self._budget, self._output = comm, metric, budget, output
        self._runner = TrialRunner(comm, split, metric, budget.deadline)
        identity = {
            "method": pinned.method,
            "data": fingerprint(comm, dataset),
            "valid": [part and fingerprint(comm, part) for part in (split.test, split.history)],
            "metric": metric,
            "pinned": pinned.as_dict(),
        }
        space, trials = Space.around_defaults(comm, dataset, pinned), {}
        with comm.together():
            if comm.rank == 0:
                self._study = Study(journal_of(output), identity, space)
                space, trials = self._study.space, self._study.trials()
        self._space, self._trials = comm.broadcast(space), dict(comm.broadcast(trials))
        searched = ", ".join(ladder.name for ladder in self._space.ladders) or "nothing, as all is pinned"
        comm.say(f"searching {searched}; scoring {metric} on {len(self._runner.valid.users):,} users")
        if self._trials:
            comm.say(f"resuming after trial {len(self._trials)} of {journal_of(output)}")

    def _choose(self) -> Point | None:
        point, seconds = None, self._budget.deadline - time.monotonic()
        with self._comm.together():
            if self._comm.rank == 0 and seconds > 0:
                most_work = strategy.work_within(seconds, self._space, self._trials)
                point = strategy.next_point(self._space, self._trials, most_work, self._study.propose)
        return self._comm.broadcast(point)

    def run(self) -> None:
        comm, space, trials = self._comm, self._space, self._trials
        while len(trials) < (self._budget.trials or math.inf) and (point := self._choose()) is not None:
            try:
                outcome = self._runner.run(space.settings(point), strategy.floors(trials), not trials)
            except OutOfTime:
                comm.say(f"time ran out during trial {len(trials) + 1}")
                return
            trials[point] = outcome
            with comm.together():
                if comm.rank == 0:
                    self._study.record(point, outcome)
            leads = strategy.winner(space, trials) == point
            if leads:
                self._write(point)
            comm.say(f"trial {len(trials):<3} {self._describe(point, outcome)}{'  (best)' * leads}")

    def _describe(self, point: Point, outcome: Outcome) -> str:
        values = "  ".join(f"{name} {value:<5g}" for name, value in self._space.values(point).items())
        return (
            f"{values} {outcome.seconds:5.1f} s  {outcome.why_not or f'{self._metric} {outcome.score:.4f}'}"
        )

    def _verdict(self, point: Point) -> str:
        if not self._trials:
            return "the defaults, untried: the time was too short for one trial"
        found, defaults = f"{self._metric} {self._trials[point].score:.4f}", self._trials[self._space.origin]
        if point == self._space.origin:
            return f"the defaults, which no trial has clearly beaten: {found} on validation data"
        against = defaults.why_not or f"have {defaults.score:.4f}"
        return (
            f"trial {list(self._trials).index(point) + 1}: {found} on validation data; the defaults {against}"
        )

    def _write(self, point: Point) -> None:
        write_config(self._comm, self._output, self._space.settings(point), self._verdict(point))

    def finish(self) -> Settings:
        best = strategy.winner(self._space, self._trials) if self._trials else self._space.origin
        if best is None:
            raise MpirankError(
                f"none of the {len(self._trials)} trial(s) gave a model; pin a lower learning rate, or none"
            )
        self._write(best)
        self._comm.say(f"wrote {self._output} after {len(self._trials)} trial(s), with {self._verdict(best)}")
        return self._space.settings(best)
