"""The commands that write a page."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpirank.cli.options import file_option, reading_of, reading_options, repeats_option, title_options
from mpirank.cli.ranks import PATH, on_ranks, pairs_in
from mpirank.settings import DEMO_LOG

if TYPE_CHECKING:
    from mpirank.comm.base import Comm


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=PATH)
@file_option("-o --output", "The HTML file.", required=True)
@file_option("--test", "Held-out data to score the models on, beside simple baselines.", multiple=True)
@click.option("-k", default=10, show_default=True, help="The metrics' cutoff.")
@file_option("--history", "Fold in this log's users.", multiple=True)
@repeats_option
@title_options
@reading_options
@on_ranks(lambda options: pairs_in(options["models"] if options["test"] else []) // 4)
def report(comm: "Comm", **options: Any) -> None:
    """Write one self-contained page: quality, learning curves, times and sample recommendations."""
    from mpirank.operations.report import report

    report(comm, reading=reading_of(options), **options)


@click.command()
@file_option("-o --output", "The report to write.", default="mpirank-demo.html", show_default=True)
@on_ranks(lambda _: DEMO_LOG.interactions)
def demo(comm: "Comm", output: Path) -> None:
    """Generate a log, split it, train, show metrics and a few recommendations, and write a report."""
    from mpirank.cli.printing import metric_table, show
    from mpirank.cli.progress import progress
    from mpirank.operations.report import demo

    models = demo(comm, output, progress).models
    rows = {f"{model.name} @10": (model.quality.figures, 10) for model in models if model.quality}
    lists = [
        f"{models[0].name} recommends to {sample.user + ':':<7}"
        + "".join(f" {item.id:>5}" for item in sample.listed)
        for sample in models[0].samples
    ]
    advice = f"Open {output} in a browser for the full report."
    show(comm, "\n".join(["", metric_table(rows), "", *lists, "", advice]))
