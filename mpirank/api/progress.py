"""Showing a long `fit` in a notebook."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from html import escape
from typing import Any

from mpirank.comm.base import Comm
from mpirank.methods.trainer import Trainer
from mpirank.training.loop import OnStep
from mpirank.training.status import Status

_QUIET_SECONDS, _REDRAW_SECONDS = 2.0, 0.5


class _Bar:
    """A thread of its own draws it, so that it also moves while a log is read, and for a method without steps."""

    def __init__(self, name: str) -> None:
        self._name, self._started, self._status = name, time.monotonic(), Status()
        self._text, self._extent = "working", ""
        self._output: Any = None
        self._ended = threading.Event()
        self._painter = threading.Thread(target=self._paint, daemon=True)
        self._painter.start()

    def on_step(self, trainer: Trainer, figures: dict[str, float]) -> None:
        if trainer.comm.rank == 0:
            self._text = "  ".join(self._status.update(trainer, figures))
            self._extent = f' value="{trainer.done}" max="{trainer.step_count}"' if trainer.step_count else ""

    def end(self, outcome: str) -> None:
        self._ended.set()
        self._painter.join()
        if self._output:
            self._draw(outcome)

    def _paint(self) -> None:
        pause = _QUIET_SECONDS
        while not self._ended.wait(pause):
            self._draw(self._text, f"<progress{self._extent}></progress> ")
            pause = _REDRAW_SECONDS

    def _draw(self, text: str, bar: str = "") -> None:
        line = f"{self._name} [{timedelta(seconds=round(time.monotonic() - self._started))}]  {text}"
        forms = {"text/plain": line, "text/html": f"{bar}<code>{escape(line)}</code>"}
        if self._output:
            self._output.update(forms, raw=True)
        else:
            self._output = sys.modules["IPython.display"].display(forms, raw=True, display_id=True)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython.display" in sys.modules else None
    return hasattr(shell, "kernel")


@contextmanager
def progress(comm: Comm, name: str) -> Iterator[OnStep | None]:
    """Not collective: only rank 0 shows anything, and only in a notebook."""
    if comm.rank > 0 or not _in_notebook():
        yield None
        return
    bar, outcome = _Bar(name), "stopped"
    try:
        yield bar.on_step
        outcome = "trained"
    finally:
        bar.end(outcome)
