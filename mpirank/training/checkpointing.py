"""When to write a checkpoint, and whether the one on disk belongs to this run."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.job import checkpoint_wanted
from mpirank.data import Dataset, State
from mpirank.errors import InputError, MpirankError
from mpirank.methods import METHODS
from mpirank.settings import Settings
from mpirank.storage.checkpoints import load_checkpoint, read_about, save_checkpoint

_DIFFERENCES = {
    "method": "another method",
    "data": "other data",
    "given": "other settings",
    "valid": "another split or other validation data",
    "metric": "another metric",
    "init": "another model to start from",
}


def first_difference(stored: dict[str, Any], current: dict[str, Any]) -> str | None:
    """How a stored run or search is not this one, in words. Both are described by keys of _DIFFERENCES."""
    for key, ours in current.items():
        if (theirs := stored.get(key, {})) != ours:
            names = [name for name in ours if theirs.get(name) != ours[name]] if key == "given" else []
            return _DIFFERENCES[key] + f" ({', '.join(names)})" * bool(names)
    return None


@dataclass(frozen=True)
class CheckpointRule:
    path: Path
    every_seconds: float
    must_match: bool = False  # refuse a checkpoint of another run, where otherwise it would be replaced
    stop_on_signal: bool = False
    model: Path | None = None  # the output, which a checkpoint is never more readable than


class Checkpointer:
    """Every method is collective."""

    def __init__(
        self, comm: Comm, rule: CheckpointRule, dataset: Dataset, identify: Callable[[], dict[str, Any]]
    ) -> None:
        """`identify` describes this run for `first_difference`. It reads all the data, so it is called late."""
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
        # A setting that is newer than the checkpoint was left at its default.
        about["given"] = METHODS[about["method"]].settings(**about["given"]).as_dict()
        if difference := first_difference(about, self._identity()):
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
        signalled, due = comm.add_up(np.array([checkpoint_wanted.is_set(), overdue], np.int32))
        if not (signalled or due):
            return
        about = self._identity() | {"settings": settings.as_dict()}
        save_checkpoint(comm, rule.path, self._dataset, state(), about, rule.model)
        self._last_written, self.used = time.monotonic(), True
        if signalled:
            checkpoint_wanted.clear()
            if rule.stop_on_signal:
                raise MpirankError(f"stopped by USR1 after {step}; the same command resumes from {rule.path}")
        comm.say(f"checkpoint after {step}: {rule.path}")
