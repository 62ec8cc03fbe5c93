from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpirank.cli.ranks import PATH, on_ranks, pairs_in
from mpirank.cli.reading import reading_options
from mpirank.ingest.options import ReadOptions

if TYPE_CHECKING:
    from mpirank.comm.base import Comm

_PAIRS_READ_FOR_ONE_TRAINED = 100  # so a further rank pays only for a much larger log than in training


@click.command()
@click.argument("logs", metavar="LOG...", type=PATH, nargs=-1, required=True)
@click.option("-o", "--output", type=PATH, required=True, help="The data set to write, such as data.h5.")
@click.option(
    "--memory-limit",
    metavar="SIZE",
    help=f"For each rank; the rest spills to the output's folder.  [default: {ReadOptions.memory_limit}]",
)
@reading_options
@on_ranks(lambda options: pairs_in(options["logs"]) // _PAIRS_READ_FOR_ONE_TRAINED)
def prepare(comm: Comm, logs: tuple[Path, ...], output: Path, reading: ReadOptions) -> None:
    """Turn logs into a data set.

    A log is CSV or its like, JSON Lines (either may be gzip or zstd) or Parquet.
    """
    from mpirank.ingest.logs import prepare

    prepare(comm, logs, reading, output)
