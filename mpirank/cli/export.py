from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpirank.cli.options import (
    file_option,
    model_argument,
)
from mpirank.cli.ranks import on_ranks, pairs_in

if TYPE_CHECKING:
    from mpirank.comm.base import Comm


@click.command()
@model_argument
@file_option("-o --output", "The folder for users.parquet and items.parquet.", required=True)
@on_ranks(lambda options: pairs_in([options["model"]]) // 100)
def export(comm: "Comm", model: Path, output: Path) -> None:
    """Write ids and vectors as Parquet. Their plain dot product is the score."""
    from mpirank.storage.exports import export_vectors
    from mpirank.storage.models import load_model

    export_vectors(comm, output, load_model(comm, model), [model])
    comm.say(f"wrote users.parquet and items.parquet in {output}")
