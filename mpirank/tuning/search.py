"""The search: rank 0 chooses each trial, and all ranks train it."""

import math
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset
from mpirank.data.hashing import fingerprint
from mpirank.errors import Diverged, MpirankError
from mpirank.evaluation.splits import Split
from mpirank.methods import METHODS
from mpirank.methods.trainer import Trainer
from mpirank.settings import Settings
from mpirank.storage.configs import write_config
from mpirank.training.loop import Run, train
from mpirank.training.validation import Score, Validator
from mpirank.tuning.journal import open_journal
from mpirank.tuning.space import Space
from mpirank.wording import counted

_LOOKS = (0.25, 0.5)  # parts of a refinable method's steps after which a trial may be dropped
_USERS_A_LOOK = 1000
_FEWEST_USERS, _MOST_SCORES = 10_000, 2 * 10**9  # a trial's scoring is cut to a sample only beyond both


@dataclass(frozen=True)
class Budget:
    seconds: float | None = None  # from when this was made
    trials: int | None = None  # counting those of earlier runs
    started: float = field(default_factory=time.monotonic)

    def seconds_left(self) -> float:
        return self.started + (self.seconds or math.inf) - time.monotonic()


class _OutOfTime(Exception):
    pass


class _Dropped(Exception):
    pass


def journal_of(output: Path) -> Path:
    return output.with_name(f"{output.name}.journal")


class Search:
    """Every method is collective, unless it is for rank 0, which alone has the chooser."""

    def __init__(
        self,
        comm: Comm,
        dataset: Dataset,
        split: Split,
        pinned: Settings,
        metric: str,
        output: Path | None,
        repeats: bool = False,
    ) -> None:
        """`dataset` is what the final model is to be trained on. Trials train and are scored on `split`."""
        from mpirank.tuning.chooser import Chooser

        self._comm, self._data, self._metric, self._output = comm, split.train, metric, output
        users = max(_FEWEST_USERS, _MOST_SCORES // len(split.train.items))
        self._validator = Validator(comm, split.test, metric, users, split.history, repeats)
        self._quick_validator = Validator(comm, split.test, metric, _USERS_A_LOOK, split.history, repeats)
        dataset = dataset.with_only(METHODS[pinned.method].columns(pinned))
        identity: dict[str, Any] = {"method": pinned.method, "data": fingerprint(comm, dataset)}
        identity["valid"] = [part and fingerprint(comm, part) for part in (split.test, split.history)]
        identity |= {"metric": metric + " with repeats" * repeats, "given": pinned.as_dict()}
        defaults = METHODS[pinned.method].trainer.resolve(comm, dataset, pinned, False)
        shape = dataset.shape(comm)

        def open_space() -> tuple[Space, int]:
            journal = open_journal(output and journal_of(output), identity, defaults.as_dict())
            # Defaults may follow the rank count, so a resumed search keeps the ones that it began with.
            self._chooser = Chooser(journal, Space(pinned, journal.user_attrs["search"]["defaults"], shape))
            return self._chooser.space, len(journal.trials)

        self._space, self._done = comm.on_first(open_space)
        searched = ", ".join(self._space.ranges) or "nothing, as all is pinned"
        users = len(self._validator.sample.users)
        comm.say(f"searching {searched}; scoring {metric} on {counted(users, 'user')}")
        if output and self._done:
            comm.say(f"resuming after trial {self._done} of {journal_of(output)}")

    def run(self, budget: Budget) -> Settings:
        """The best settings. The output holds the best so far at every moment."""
        comm = self._comm
        while self._done < (budget.trials or math.inf) and comm.broadcast(budget.seconds_left() > 0):
            if (exponents := comm.on_first(lambda: self._chooser.ask(budget.seconds_left()))) is None:
                break
            started = time.monotonic()
            try:
                score, outcome = self._try(self._space.settings(exponents), budget)
            except _OutOfTime:
                comm.say(f"time ran out during trial {self._done + 1}")
                break
            self._done, seconds = self._done + 1, time.monotonic() - started
            if leads := comm.on_first(partial(self._record, score, seconds)):
                self._write_best()
            values = "  ".join(f"{name} {value:<5g}" for name, value in self._space.values(exponents).items())
            comm.say(f"trial {self._done:<3} {values} {seconds:5.1f} s  {outcome}{'  (best)' * leads}")
        best, verdict = self._write_best()
        result = f"wrote {self._output}" if self._output else "finished"
        comm.say(f"{result} after {counted(self._done, 'trial')}, with {verdict}")
        return best

    def _try(self, settings: Settings, budget: Budget) -> tuple[Score | None, str]:
        """The score, if the trial ran to its end, and the outcome in words."""
        comm, method = self._comm, METHODS[settings.method]
        looks = list(_LOOKS) * method.refinable

        def watch(trainer: Trainer, _: dict[str, float]) -> None:
            if comm.broadcast(budget.seconds_left() < 0):
                raise _OutOfTime
            if (
                looks
                and trainer.step_count
                and looks[0] * trainer.step_count <= trainer.done < trainer.step_count
            ):
                look, score = _LOOKS.index(looks.pop(0)), self._quick_validator.score(trainer.model_so_far())
                if comm.on_first(lambda: self._chooser.should_drop(look, score.mean)):
                    raise _Dropped(f"dropped in {method.step} {trainer.done}")

        try:
            model = train(comm, self._data, settings, Run(on_step=watch))
        except (_Dropped, Diverged) as reason:
            return None, "diverged" if isinstance(reason, Diverged) else str(reason)
        except MpirankError as error:  # such as more factors than memory holds
            if not self._done:
                raise
            return None, f"failed: {error}"
        score = self._validator.score(model)
        return score, f"{self._metric} {score.mean:.4f}"

    def _record(self, score: Score | None, seconds: float) -> bool:
        """For rank 0. Whether the trial has taken the lead."""
        self._chooser.tell(score, seconds)
        return self._chooser.winner() == self._chooser.trials[-1]

    def _best(self) -> tuple[Settings, str]:
        """For rank 0. The winning settings, and why they won."""
        if not self._done:
            return self._space.settings({}), "the defaults, untried: the time was too short for one trial"
        if not (best := self._chooser.winner()):
            raise MpirankError(f"no model came of {counted(self._done, 'trial')}; leave more settings open")
        found, defaults = f"{self._metric} {best.value:.4f} on validation data", self._chooser.trials[0]
        against = f"have {defaults.value:.4f}" if defaults.user_attrs["parts"] else "gave no model"
        verdict = f"trial {best.number + 1}: {found}; the defaults {against}"
        verdict = verdict if best.number else f"the defaults, which no trial has clearly beaten: {found}"
        return self._space.settings(best.params), verdict

    def _write_best(self) -> tuple[Settings, str]:
        best, verdict = self._comm.on_first(self._best)
        if self._output:
            write_config(self._comm, self._output, best, verdict)
        return best, verdict
