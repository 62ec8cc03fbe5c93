from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpirank.cli.options import (
    file_option,
    json_option,
    model_argument,
)
from mpirank.cli.ranks import PATH, on_ranks, pairs_in
from mpirank.cli.reading import reading_options
from mpirank.ingest.options import ReadOptions

if TYPE_CHECKING:
    from mpirank.comm.base import Comm


@click.command()
@model_argument
@click.argument("test", nargs=-1, required=True, type=PATH)
@click.option(
    "-k", "ks", multiple=True, default=[10], type=int, help="A cutoff; repeat for more.  [default: 10]"
)
@file_option("--history", "Fold in this log's users. For a file of lists: the training data.", multiple=True)
@json_option
@reading_options
@on_ranks(lambda options: pairs_in([options["model"]]) // 4)
def evaluate(
    comm: "Comm",
    model: Path,
    test: tuple[Path, ...],
    ks: tuple[int, ...],
    history: tuple[Path, ...],
    as_json: bool,
    reading: ReadOptions,
) -> None:
    """Score a model, or any tool's file of lists, on held-out pairs."""
    import json

    from mpirank.cli.printing import metric_table, users_scored
    from mpirank.evaluation import outside, scoring
    from mpirank.ingest.inputs import check_options_apply, read_data
    from mpirank.storage.hdf5 import is_hdf5
    from mpirank.storage.models import load_model

    cutoffs = scoring.checked_ks(ks)
    check_options_apply(reading, model, test, history)
    trained = load_model(comm, model) if is_hdf5(model) else None
    held_out = read_data(comm, test, reading, ["values"])
    known = read_data(comm, history, reading, ["values"]) if history else None
    if trained:
        for dataset, name in ((held_out, "test data"), (known, "history")):
            if dataset:
                scoring.point_out_other_rules(comm, trained.seen, dataset, name)
        figures = scoring.evaluate(comm, trained, held_out, cutoffs, known)
    else:
        figures = outside.evaluate_lists(
            comm, *outside.load_lists(comm, model, reading), held_out, cutoffs, known
        )
    if comm.rank == 0:
        fate = "got the popularity list" if trained else "scored 0"
        rows = {f"@{k}": (figures, k) for k in cutoffs}
        print(
            json.dumps(figures)
            if as_json
            else f"{metric_table(rows)}\n{users_scored(figures, cutoffs[0], fate)}"
        )
