"""`-n RANKS`: how a command comes to run on its ranks."""

import functools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

from mpirank.comm import job
from mpirank.comm.launcher import launch
from mpirank.comm.machine import ranks_for, ranks_in_shared_memory, shared_memory_cure, usable_cpus
from mpirank.comm.places import Place, given_place
from mpirank.errors import InputError, MpirankError
from mpirank.ingest.paths import expand, size_of
from mpirank.wording import counted

Command = Callable[..., None]

PATH = click.Path(path_type=Path, readable=False)

_BYTES_A_PAIR = 8  # roughly, between a compressed log and a prepared file
_MAX_OWN_RANKS = 1024


def pairs_in(paths: Iterable[Path]) -> int:
    """A rough count of the pairs in some files or patterns, from their sizes."""
    try:
        return sum(map(size_of, expand(paths))) // _BYTES_A_PAIR
    except InputError:  # the command will say so
        return 0


def ranks_option(default: str) -> Callable[[Command], Command]:
    text = f"Ranks to start on this machine.  [default: {default}]"
    return click.option("-n", "--ranks", type=click.IntRange(1, _MAX_OWN_RANKS), help=text)


def on_ranks(pairs: Callable[[dict[str, Any]], int] | None) -> Callable[[Command], Command]:
    """Give a command the `-n` option, and call it on every rank with a `Comm` as its first argument.

    `pairs` estimates the size of the job from the command's options, to choose a rank count by.
    None stands for a job that one rank always does best. A repeatable option that is not given is None.
    """

    def decorate(command: Command) -> Command:
        @ranks_option("by the CPUs and the data" if pairs else "1")
        @functools.wraps(command)
        def start(ranks: int | None, **options: Any) -> None:
            place = take_place(ranks, lambda: _choose(pairs(options)) if pairs else 1)
            options = {name: None if value == () else value for name, value in options.items()}
            job.run(place, functools.partial(command, **options))

        return start

    return decorate


def take_place(ranks: int | None, default: Callable[[], int]) -> Place:
    """This process's place in the job. If it has to start the ranks instead, it exits when they do."""
    place = given_place()
    # A job of one rank, such as a script under mpiexec, may still start ranks of its own.
    if place is None or (place.size == 1 and ranks):
        if (ranks := ranks or default()) > 1:
            sys.exit(_launch(ranks))
        return Place(0, 1)
    if ranks and not place.exact:
        raise click.UsageError("the launcher has set the number of ranks; drop -n")
    if ranks not in (None, place.size):
        raise click.UsageError(f"-n {ranks} contradicts the launcher's {place.size} ranks; drop -n")
    return place


def _choose(pairs: int) -> int:
    worthwhile = ranks_for(pairs)
    ranks = min(worthwhile, ranks_in_shared_memory())
    chosen = f"{counted(ranks, 'rank')} on {counted(usable_cpus(), 'CPU')}"
    why = f"; {shared_memory_cure(worthwhile)}" if ranks < worthwhile else ""
    click.echo(f"using {chosen} (set this with -n){why}", err=True)
    return ranks


def _launch(ranks: int) -> int:
    try:
        return launch(ranks, sys.argv[1:])
    except (MpirankError, OSError, KeyboardInterrupt) as error:
        message, status = job.describe(error)
        click.echo(message, err=True, nl=bool(message))
        os._exit(status)  # flushing a broken stdout would raise once more
