from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpirank.cli.options import file_option
from mpirank.cli.ranks import ranks_option, take_place
from mpirank.comm import job
from mpirank.comm.launcher import is_first_process

if TYPE_CHECKING:
    from mpirank.comm.base import Comm

_RANKS = 2
_SECONDS = click.FloatRange(0, 1e6, min_open=True)


@click.command()
@file_option("--folder", "Where to try a parallel write.", default=".", show_default=True)
@click.option("--seconds", type=_SECONDS, default=120, show_default=True, help="Give up on slower ranks.")
@ranks_option(str(_RANKS))
def doctor(folder: Path, seconds: float, ranks: int | None) -> None:
    """Show what mpirank runs on, try the ranks together, and name cures."""
    if is_first_process():  # before the ranks start, in case they cannot
        from mpirank.doctor.survey import survey

        for finding in survey():
            click.echo(finding)

    def try_ranks(comm: "Comm") -> None:
        from mpirank.doctor.trials import trials

        for finding in trials(comm, folder):
            if comm.rank == 0:
                click.echo(finding)

    job.run(take_place(ranks, lambda: _RANKS), try_ranks, seconds)
