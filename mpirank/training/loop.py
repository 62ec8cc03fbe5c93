"""From a data set to a model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model, State
from mpirank.data.hashing import fingerprint
from mpirank.methods import METHODS
from mpirank.methods.trainer import Trainer
from mpirank.settings import METRIC, Settings
from mpirank.training.checkpointing import Checkpointer, CheckpointRule
from mpirank.training.meter import Meter
from mpirank.training.starting import compile_kernels, fitted_to, start_from

OnStep = Callable[[Trainer, dict[str, float]], None]


@dataclass(frozen=True)
class Run:
    """How to go about training, as opposed to the settings of the method."""

    valid: Dataset | None = None  # like `init`, not for every method
    metric: str = METRIC
    init: Model | None = None
    checkpoints: CheckpointRule | None = None
    on_step: OnStep | None = None  # called on every rank, with the same figures


def train(comm: Comm, dataset: Dataset, settings: Settings, run: Run | None = None) -> Model:
    """Collective. The model is split among the ranks as the data set is."""
    columns = METHODS[settings.method].columns(settings)
    return _Training(comm, dataset.with_only(columns), settings, run or Run()).finish()


class _Training:
    """Every method is collective."""

    def __init__(self, comm: Comm, dataset: Dataset, given: Settings, run: Run) -> None:
        self._comm, self._dataset, self._given, self._run = comm, dataset, given, run
        self._method = method = METHODS[given.method]
        self._checkpointer = run.checkpoints and Checkpointer(comm, run.checkpoints, dataset, self._identify)
        settings, kind = fitted_to(given, run.init) if run.init else given, method.trainer
        # Defaults may follow the rank count, so a resumed run keeps the ones that it began with.
        if earlier := self._checkpointer and self._checkpointer.earlier_settings():
            settings = replace(settings, **earlier)

        self._meter = Meter(comm)
        settings = kind.resolve(comm, dataset, settings, warm=run.init is not None)
        compile_kernels(comm, settings, validates=run.valid is not None and method.refinable)
        self._history: list[dict[str, float]] = []
        self._trainer = kind(comm, dataset, settings)
        self._best = None
        if method.composite:
            self._trainer.guide(run.valid, run.metric, run.init)
        elif run.valid:
            from mpirank.training.validation import BestStep

            self._best = BestStep(self._trainer, run.valid, run.metric)
        if earlier and self._checkpointer:
            self._restore(self._checkpointer.load())
        elif run.init and method.refinable:
            start_from(self._trainer, run.init)

    def _identify(self) -> dict[str, Any]:
        comm, run = self._comm, self._run
        return {
            "method": self._given.method,
            "data": fingerprint(comm, self._dataset),
            "given": self._given.as_dict(),
            "valid": run.valid and [fingerprint(comm, run.valid), run.metric],
            "init": run.init and [fingerprint(comm, run.init.seen), run.init.settings.as_dict()],
        }

    def _state(self) -> State:
        state = self._trainer.state()
        seconds = self._comm.broadcast(self._meter.seconds())
        state = replace(state, numbers=state.numbers | {"history": self._history, "seconds": seconds})
        return self._best.added_to(state) if self._best else state

    def _restore(self, state: State) -> None:
        self._trainer.restore(state)
        self._history, self._meter.earlier_seconds = state.numbers["history"], state.numbers["seconds"]
        if self._best:
            self._best.restore(state)
        self._comm.say(f"resuming after {self._method.step} {self._trainer.done}")

    def _take_steps(self) -> None:
        trainer, best = self._trainer, self._best
        for figures in trainer.steps():
            step = f"{self._method.step} {trainer.done}"
            self._history.append(figures := figures | (best.check() if best else {}))
            if self._run.on_step:
                self._run.on_step(trainer, figures)
            if best and best.gives_up:
                self._comm.say(f"stopping after {step}: {self._run.metric} has kept falling")
                return
            if self._checkpointer and trainer.done != trainer.step_count:
                self._checkpointer.offer(self._state, trainer.settings, step)

    def finish(self) -> Model:
        self._take_steps()
        model = self._trainer.finish()
        if best := self._best:
            model = self._trainer.model_of(*best.vectors, **model.facts, validation=best.facts())
            self._comm.say(f"keeping {self._method.step} {best.step}: {self._run.metric} {best.score:.4f}")
        checkpointed = bool(self._checkpointer and self._checkpointer.used)
        of_the_run = {"checkpointed": checkpointed, "history": self._history}
        return replace(model, facts=self._meter.facts() | model.facts | of_the_run)
