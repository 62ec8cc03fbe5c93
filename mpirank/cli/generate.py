from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpirank.cli.options import (
    file_option,
    settings_options,
)
from mpirank.cli.ranks import on_ranks
from mpirank.settings import LogRecipe

if TYPE_CHECKING:
    from mpirank.comm.base import Comm


@click.command()
@file_option("-o --output", "A .csv, .tsv or .parquet file.  [default: CSV on stdout]")
@settings_options(LogRecipe)
@on_ranks(lambda options: (options["interactions"] or 0) // 20)
def generate(comm: "Comm", output: Path | None, **recipe: Any) -> None:
    """Make a seeded log with planted tastes: user, item, time."""
    from mpirank.ingest import synthetic
    from mpirank.storage.outputs import check_outputs
    from mpirank.storage.tables import write_table

    check_outputs(comm, [output])
    write_table(comm, output, synthetic.generate(comm, LogRecipe.checked(recipe)))
