"""What the training loop asks of a method."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from mpirank.data.model import Model
from mpirank.settings import Settings


@dataclass(frozen=True)
class State:
    """Enough to carry on from, on any rank count. An array has a row for each user or item of this rank."""

    users: dict[str, np.ndarray]
    items: dict[str, np.ndarray]
    numbers: dict[str, Any]  # fit for JSON


class Trainer(Protocol):
    """Every method is collective."""

    step_name: str
    step_count: int | None  # None where it is not known beforehand
    item_counts: np.ndarray  # of this rank's share

    @property
    def done(self) -> int:
        """How many steps have been taken."""

    @property
    def settings(self) -> Settings:
        """With every default resolved."""

    def steps(self) -> Iterator[dict[str, float]]:
        """Train, yielding figures after each step. They are the same on every rank."""

    def state(self) -> State: ...

    def restore(self, state: State) -> None: ...

    def finish(self) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        """The vectors of this rank's users and items, and facts to keep with the model."""


class RefinableTrainer(Trainer, Protocol):
    """One that has a usable model after every step, so it can be validated or given a head start."""

    def vectors(self) -> tuple[np.ndarray, np.ndarray]: ...

    def start_from(self, model: Model) -> None: ...
