from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpirank.cli.options import (
    file_option,
    list_options,
    model_argument,
    title_options,
)
from mpirank.cli.ranks import on_ranks, pairs_in
from mpirank.cli.reading import reading_options
from mpirank.ingest.options import ReadOptions

if TYPE_CHECKING:
    from mpirank.comm.base import Comm


@click.command()
@click.argument("side", type=click.Choice(["items", "users"]))
@model_argument
@file_option("--ids", "Only for these ids, one a line, in this order.", multiple=True)
@list_options
@title_options
@reading_options
@on_ranks(lambda options: pairs_in(options["ids"] or [options["model"]]) // 4)
def similar(
    comm: "Comm",
    side: str,
    model: Path,
    ids: tuple[Path, ...],
    k: int,
    output: Path | None,
    only: tuple[Path, ...],
    exclude: tuple[Path, ...],
    titles: tuple[Path, ...],
    title_column: str | None,
    reading: ReadOptions,
) -> None:
    """List the nearest items or users by cosine: id, neighbor, rank, score."""
    from mpirank.cli.questions import id_list, titles_for
    from mpirank.errors import InputError
    from mpirank.ingest.inputs import files_of
    from mpirank.query.answers import Answerer, Question
    from mpirank.storage.models import load_model
    from mpirank.storage.outputs import check_outputs
    from mpirank.storage.tables import check_table_name, write_table

    if titles and side == "users":
        raise InputError("--titles names items, so it goes with `similar items`")
    check_table_name(output)
    check_outputs(comm, [output], files_of(model, ids, only, exclude, titles))
    trained = load_model(comm, model)
    about, allowed, barred = (id_list(comm, paths, reading) for paths in (ids, only, exclude))
    question = Question(k, about, allowed, barred, titles_for(comm, trained, titles, title_column, reading))
    write_table(comm, output, Answerer(trained).similar(comm, side, question))
    if output:
        comm.say(f"wrote {output}")
