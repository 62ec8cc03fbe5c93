"""From a data set to a model."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.machine import peak_memory_bytes
from mpirank.data.dataset import Dataset
from mpirank.data.hashing import fingerprint
from mpirank.data.model import Model
from mpirank.data.trainer import RefinableTrainer, State, Trainer
from mpirank.settings import PopularSettings, Settings
from mpirank.training import methods
from mpirank.training.checkpointing import Checkpointer, CheckpointRule

OnStep = Callable[[Trainer, dict[str, float]], None]


@dataclass(frozen=True)
class Run:
    """How to go about training, as opposed to the settings of the method."""

    valid: Dataset | None = None  # BPR only, like `init`
    metric: str = "ndcg@10"
    init: Model | None = None
    checkpoints: CheckpointRule | None = None
    on_step: OnStep | None = None  # called on every rank, with the same figures


def train(comm: Comm, dataset: Dataset, settings: Settings, run: Run | None = None) -> Model:
    """Collective. The model is split among the ranks as the data set is."""
    run = run or Run()
    values = dataset.pairs.values if "values" in methods.columns_for(settings) else None
    seen = replace(dataset, pairs=replace(dataset.pairs, values=values, times=None))
    if isinstance(settings, PopularSettings):
        meter = _Meter(comm)
        counts = methods.popularity(comm, dataset, settings)[seen.items.share.span].copy()
        users = np.ones((seen.users.share.count, 1), np.float32)
        return Model(settings, seen, users, counts[:, None].astype(np.float32), counts, meter.facts())
    return _Training(comm, seen, settings, run).finish()


class _Meter:
    def __init__(self, comm: Comm) -> None:
        self._comm, self._started = comm, time.perf_counter()
        self._before, self._bytes_before = dict(comm.seconds), comm.bytes_sent
        self.earlier_seconds = 0.0  # before the checkpoint that this run resumed from

    def seconds(self) -> float:
        return self.earlier_seconds + time.perf_counter() - self._started

    def facts(self) -> dict[str, Any]:
        """Collective. Phases are means over the ranks."""
        comm, seconds = self._comm, self.seconds()
        phases = {phase: comm.seconds[phase] - before for phase, before in self._before.items()}
        phases = {"compute": seconds - self.earlier_seconds - sum(phases.values()), **phases}
        phases["loading"] = self._before["io"]
        return {
            "ranks": comm.size,
            "train_seconds": max(comm.allgather(seconds)),
            "bytes_sent": comm.total(comm.bytes_sent - self._bytes_before),
            "phase_seconds": {phase: comm.total(spent) / comm.size for phase, spent in phases.items()},
            "peak_memory_bytes": max(comm.allgather(peak_memory_bytes())),
        }


class _Training:
    """Every method is collective."""

    def __init__(self, comm: Comm, seen: Dataset, given: Settings, run: Run) -> None:
        self._comm, self._seen, self._given, self._run = comm, seen, given, run
        self._checkpointer = (
            Checkpointer(comm, run.checkpoints, seen, self._identify) if run.checkpoints else None
        )
        settings = methods.resolve(comm, seen, given, run.init)
        # Defaults may follow the rank count, so a resumed run keeps the ones that it began with.
        if earlier := self._checkpointer and self._checkpointer.earlier_settings():
            settings = replace(settings, **earlier)
        methods.compile_kernels(comm, settings, validates=run.valid is not None)

        self._meter = _Meter(comm)
        self._history: list[dict[str, float]] = []
        self._trainer = methods.make_trainer(comm, seen, settings)
        self._validator = None
        if run.valid:
            from mpirank.evaluation.scoring import point_out_other_rules
            from mpirank.evaluation.validation import Validator

            point_out_other_rules(comm, seen, run.valid, "validation data")
            shape = seen.shape(comm)
            self._validator = Validator(
                comm, run.valid, run.metric, shape, settings.epochs, settings.negatives
            )
        if earlier and self._checkpointer:
            self._restore(self._checkpointer.load())
        elif run.init:
            cast(RefinableTrainer, self._trainer).start_from(run.init)

    def _identify(self) -> dict[str, Any]:
        comm, run = self._comm, self._run
        return {
            "method": self._given.method,
            "data": fingerprint(comm, self._seen),
            "given": self._given.as_dict(),
            "valid": run.valid and [fingerprint(comm, run.valid), run.metric],
            "init": run.init and [fingerprint(comm, run.init.seen), run.init.settings.as_dict()],
        }

    def _state(self) -> State:
        state = self._trainer.state()
        seconds = self._comm.broadcast(self._meter.seconds())
        state = replace(state, numbers=state.numbers | {"history": self._history, "seconds": seconds})
        return self._validator.added_to(state) if self._validator else state

    def _restore(self, state: State) -> None:
        self._trainer.restore(state)
        self._history, self._meter.earlier_seconds = state.numbers["history"], state.numbers["seconds"]
        if self._validator:
            self._validator.restore(state)
        self._comm.say(f"resuming after {self._trainer.step_name} {self._trainer.done}")

    def _model(self, users: np.ndarray, items: np.ndarray, facts: dict[str, Any]) -> Model:
        settings = type(self._given)(**self._trainer.settings.as_dict())
        return Model(settings, self._seen, users, items, self._trainer.item_counts, facts)

    def _take_steps(self) -> None:
        comm, trainer, validator = self._comm, self._trainer, self._validator
        for figures in trainer.steps():
            if validator and validator.is_due(trainer.done):
                users, items = cast(RefinableTrainer, trainer).vectors()
                figures[validator.metric] = validator.check(comm, trainer.done, self._model(users, items, {}))
            self._history.append(figures)
            if self._run.on_step:
                self._run.on_step(trainer, figures)
            if validator and validator.gives_up:
                comm.say(f"stopping after epoch {trainer.done}: {validator.metric} has kept falling")
                return
            if self._checkpointer and trainer.done != trainer.step_count:
                self._checkpointer.offer(self._state, trainer.settings, f"{trainer.step_name} {trainer.done}")

    def finish(self) -> Model:
        self._take_steps()
        users, items, facts = self._trainer.finish()
        if validator := self._validator:
            users, items = validator.best_vectors
            facts |= validator.facts()
            self._comm.say(
                f"keeping epoch {validator.best_epoch}: {validator.metric} {validator.best_score:.4f}"
            )
        facts["checkpointed"] = bool(self._checkpointer and self._checkpointer.used)
        return self._model(users, items, self._meter.facts() | facts | {"history": self._history})
