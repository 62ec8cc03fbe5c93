"""When to write a checkpoint, and whether the one on disk belongs to this run."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.comm.job import checkpoint_wanted
from mpirank.data.dataset import Dataset
from mpirank.data.trainer import State
from mpirank.errors import InputError, MpirankError
from mpirank.settings import Settings
from mpirank.storage.checkpoints import load_checkpoint, read_about, save_checkpoint

_DIFFERENCES = {
    "method": "another method",
    "data": "other data",
    "given": "other settings",
    "valid": "other validation data",
    "init": "another model to start from",
}


@dataclass(frozen=True)
class CheckpointRule:
    path: Path
    every_seconds: float
    must_match: bool = False  # refuse a checkpoint of another run, where otherwise it would be replaced
    stop_on_signal: bool = False


class Checkpointer:
    """Every method is collective."""

    def __init__(
        self, comm: Comm, rule: CheckpointRule, dataset: Dataset, identify: Callable[[], dict[str, Any]]
    ) -> None:
        """`identify` gives a value for each key of _DIFFERENCES. It reads all the data, so it is called late."""
        self._comm, self._rule, self._dataset, self._identity = comm, rule, dataset, cache(identify)
        self._last_written = time.monotonic()
        self.used = False  # whether the file on disk is this run's

    def earlier_settings(self) -> dict[str, Any] | None:
        """The resolved settings of this run's checkpoint, if there is one."""
        comm, path = self._comm, self._rule.path
        if not comm.broadcast(path.exists()):
            if self._rule.must_match:
                comm.say(f"there is no checkpoint {path}; starting from the beginning")
            return None
        about = read_about(comm, path)
        for key, difference in _DIFFERENCES.items():
            if about[key] != self._identity()[key]:
                if key == "given":
                    names = [
                        name for name, value in about[key].items() if value != self._identity()[key].get(name)
                    ]
                    difference += f" ({', '.join(names)})"
                if self._rule.must_match:
                    raise InputError(f"cannot resume: {path} is of a run with {difference}")
                comm.warn(f"{path} is of a run with {difference}; this run starts from the beginning")
                return None
        self.used = True
        return about["settings"]

    def load(self) -> State:
        return load_checkpoint(self._comm, self._rule.path, self._dataset)

    def offer(self, state: Callable[[], State], settings: Settings, step: str) -> None:
        """Write a checkpoint if one is due, or if any rank has been signalled."""
        comm, rule = self._comm, self._rule
        overdue = time.monotonic() - self._last_written >= rule.every_seconds
        signalled, due = map(any, zip(*comm.allgather((checkpoint_wanted.is_set(), overdue)), strict=True))
        if not (signalled or due):
            return
        save_checkpoint(
            comm, rule.path, self._dataset, state(), self._identity() | {"settings": settings.as_dict()}
        )
        self._last_written, self.used = time.monotonic(), True
        if signalled:
            checkpoint_wanted.clear()
            if rule.stop_on_signal:
                raise MpirankError(f"stopped by USR1 after {step}; the same command resumes from {rule.path}")
        comm.say(f"checkpoint after {step}: {rule.path}")
