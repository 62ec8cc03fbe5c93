"""Showing training as it goes: a bar on a terminal, plain lines in a batch log."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from mpirank.comm.base import Comm, log
from mpirank.comm.job import cleanups
from mpirank.comm.launcher import terminal_columns
from mpirank.methods.trainer import Trainer
from mpirank.training.loop import OnStep
from mpirank.training.status import Status

_LINES = 10
_LONGEST_SILENCE = 60


@contextmanager
def progress(comm: Comm) -> Iterator[OnStep | None]:
    """Not collective: only rank 0 shows anything."""
    if comm.rank > 0:
        yield None
    elif columns := terminal_columns():
        with _bar(columns) as show:
            yield show
    else:
        yield _lines(comm)


def _lines(comm: Comm) -> OnStep:
    status, spoke = Status(), time.monotonic()

    def show(trainer: Trainer, figures: dict[str, float]) -> None:
        nonlocal spoke
        parts, every = status.update(trainer, figures), max(1, (trainer.step_count or 0) // _LINES)
        if trainer.done % every == 0 or len(figures) > 1 or time.monotonic() - spoke > _LONGEST_SILENCE:
            comm.say("  ".join(parts))
            spoke = time.monotonic()

    return show


@contextmanager
def _bar(columns: int) -> Iterator[OnStep]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    console, status = Console(stderr=True, force_terminal=True, width=columns), Status()
    layout: list[Any] = ["{task.description}", BarColumn(), "{task.fields[figures]}"]
    bar = Progress(*layout, console=console, refresh_per_second=5, redirect_stdout=False)
    task = bar.add_task("", figures="")

    def show(trainer: Trainer, figures: dict[str, float]) -> None:
        place, text = status.update(trainer, figures)
        bar.update(task, description=place, completed=trainer.done, total=trainer.step_count, figures=text)
        if not bar.live.is_started:
            shown.enter_context(bar)
            console.show_cursor()  # an aborted job would leave it hidden
            cleanups.append(bar.stop)  # so that a last message begins on a line of its own
            shown.callback(cleanups.remove, bar.stop)
            # The bar has put a stream of its own in place of stderr, which prints above it.
            for handler in log.handlers:
                if type(handler) is logging.StreamHandler:
                    shown.callback(handler.setStream, handler.stream)
                    handler.setStream(sys.stderr)

    with ExitStack() as shown:
        yield show
