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
@model_argument
@file_option("--users", "Only for these users, one id a line, in this order.", multiple=True)
@list_options
@file_option("--history", "Fold in this log's users, and make lists for them.", multiple=True)
@click.option("--keep-seen", is_flag=True, help="Also list items that a user has seen.")
@title_options
@reading_options
@on_ranks(lambda options: pairs_in(options["users"] or [options["model"], *options["history"]]) // 4)
def recommend(
    comm: "Comm",
    model: Path,
    users: tuple[Path, ...],
    k: int,
    output: Path | None,
    only: tuple[Path, ...],
    exclude: tuple[Path, ...],
    history: tuple[Path, ...],
    keep_seen: bool,
    titles: tuple[Path, ...],
    title_column: str | None,
    reading: ReadOptions,
) -> None:
    """List the best unseen items for each user: user, item, rank, score.

    With --users or --history, a column `source` says whether a list came from the model, from the history,
    or is the popular one.
    """
    from mpirank.cli.questions import id_list, titles_for
    from mpirank.evaluation.scoring import point_out_other_rules
    from mpirank.ingest.histories import read_history
    from mpirank.ingest.inputs import check_options_apply, files_of
    from mpirank.query.answers import Answerer, Question
    from mpirank.storage.models import load_model
    from mpirank.storage.outputs import check_outputs
    from mpirank.storage.tables import check_table_name, write_table

    check_table_name(output)
    check_outputs(comm, [output], files_of(model, users, only, exclude, history, titles))
    check_options_apply(reading, users, only, exclude, history, titles)
    trained = load_model(comm, model)
    if folded := read_history(comm, history, reading) if history else None:
        point_out_other_rules(comm, trained.seen, folded, "history")
    about, allowed, barred = (id_list(comm, paths, reading) for paths in (users, only, exclude))
    question = Question(k, about, allowed, barred, titles_for(comm, trained, titles, title_column, reading))
    write_table(comm, output, Answerer(trained).recommend(comm, question, folded, keep_seen))
    if output:
        comm.say(f"wrote {output}")
