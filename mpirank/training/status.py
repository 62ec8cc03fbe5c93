"""Where training is, in words, for whatever shows its progress."""

import time
from datetime import timedelta

from mpirank.methods import METHODS
from mpirank.methods.trainer import Trainer


class Status:
    def __init__(self) -> None:
        self._figures: dict[str, float] = {}
        self._first: tuple[float, int] | None = None

    def update(self, trainer: Trainer, figures: dict[str, float]) -> tuple[str, str]:
        """Not collective. Where training is, and its latest figures with the time left."""
        self._figures |= figures
        self._first = started, first = self._first or (time.monotonic(), trainer.done)
        parts = [f"{name} {value:.4f}" for name, value in self._figures.items()]
        if trainer.step_count and trainer.done > first:
            left = (time.monotonic() - started) / (trainer.done - first) * (trainer.step_count - trainer.done)
            parts.append(f"{timedelta(seconds=round(left))} left")
        total = f"/{trainer.step_count}" if trainer.step_count else ""
        return f"{METHODS[trainer.settings.method].step} {trainer.done}{total}", "  ".join(parts)
