"""The commands that put a model to use."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpirank.cli import options as common
from mpirank.cli.options import file_option, reading_of
from mpirank.cli.ranks import PATH, on_ranks, pairs_in

if TYPE_CHECKING:
    from mpirank.comm.base import Comm


@click.command()
@common.model_argument
@click.argument("test", nargs=-1, required=True, type=PATH)
@click.option(
    "-k", "ks", multiple=True, default=[10], type=int, help="A cutoff; repeat for more.  [default: 10]"
)
@file_option("--history", "Fold in this log's users. For a file of lists: the training data.", multiple=True)
@common.repeats_option
@common.json_option
@common.reading_options
@on_ranks(lambda options: pairs_in([options["model"]]) // 4)
def evaluate(comm: "Comm", model: Path, ks: tuple[int, ...], as_json: bool, **options: Any) -> None:
    """Score a model, or any tool's file of lists, on held-out pairs."""
    from mpirank.cli.printing import metric_table, show, users_scored
    from mpirank.ingest.inputs import is_prepared
    from mpirank.operations.evaluate import evaluate

    figures = evaluate(comm, model, ks=ks, reading=reading_of(options), **options)
    rows = {f"@{k}": (figures, k) for k in sorted(ks)}
    fate = "got the popularity list" if is_prepared(model) else "scored 0"
    show(
        comm,
        figures
        if as_json
        else f"{metric_table(rows)}\n{users_scored(figures, min(ks), fate, options['repeats'])}",
    )


@click.command()
@common.model_argument
@file_option("--users about", "Only for these users, one id a line, in this order.", multiple=True)
@file_option("--items basket", "Make one list for a visit with these items, one id a line.", multiple=True)
@common.list_options
@file_option("--candidates", "Draw each user's list from their rows of this log.", multiple=True)
@file_option("--exclude-pairs", "Never list this log's pairs.", multiple=True)
@click.option(
    "--explain", is_flag=True, help="Add the user's own items that count most, and a blend's parts."
)
@file_option("--history", "Fold in this log's users, and make lists for them.", multiple=True)
@click.option(
    "--keep-seen/--no-keep-seen",
    default=None,
    help="Also list items that a user has seen.  [default: if trained with --repeats]",
)
@common.title_options
@common.reading_options
@on_ranks(
    lambda options: (
        pairs_in(options["about"] or options["basket"] or [options["model"], *options["history"]]) // 4
    )
)
def recommend(comm: "Comm", model: Path, history: Any, keep_seen: bool | None, **options: Any) -> None:
    """List the best unseen items for each user: user, item, rank, score.

    Unless the lists are for all users, a column `source` says whether a list came from the model, from the
    history, or is the popular one.
    """
    from mpirank.operations.query import Request, recommend

    request = Request(reading_of(options), prints=True, **options)
    recommend(comm, model, request, history, keep_seen)


@click.command()
@common.model_argument
@click.argument("log", nargs=-1, required=True, type=PATH)
@file_option("-o --output", "A .csv, .tsv or .parquet file.  [default: CSV on stdout]")
@file_option("--history", "Fold in this log's users first.", multiple=True)
@common.reading_options
@on_ranks(lambda options: pairs_in(options["log"]) // 4)
def predict(comm: "Comm", model: Path, log: Any, history: Any, **options: Any) -> None:
    """Score each row of a log: user, item, score. An unknown item gets nan."""
    from mpirank.operations.query import Request, predict

    predict(comm, model, Request(reading_of(options), prints=True, **options), log, history)


@click.command()
@click.argument("side", type=click.Choice(["items", "users"]))
@common.model_argument
@file_option("--ids about", "Only for these ids, one a line, in this order.", multiple=True)
@common.list_options
@common.title_options
@common.reading_options
@on_ranks(lambda options: pairs_in(options["about"] or [options["model"]]) // 4)
def similar(comm: "Comm", side: str, model: Path, **options: Any) -> None:
    """List the nearest items or users, by cosine and by the graph: id, neighbor, rank, score."""
    from mpirank.operations.query import Request, similar

    request = Request(reading_of(options), prints=True, **options)
    similar(comm, model, side, request)


@click.command()
@common.model_argument
@file_option("-o --output", "The folder for users.parquet, items.parquet and the rest.", required=True)
@on_ranks(lambda options: pairs_in([options["model"]]) // 100)
def export(comm: "Comm", model: Path, output: Path) -> None:
    """Write ids, vectors and any item graph as Parquet, and say how they add up to a score."""
    from mpirank.operations.train import export

    export(comm, model, output)
