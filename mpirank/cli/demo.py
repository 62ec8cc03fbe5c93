from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpirank.cli.options import file_option
from mpirank.cli.ranks import on_ranks
from mpirank.ingest.options import ReadOptions
from mpirank.settings import BPRSettings, LogRecipe, PopularSettings, SplitRule, SVDSettings

if TYPE_CHECKING:
    from mpirank.comm.base import Comm

_K = 10


@click.command()
@file_option("-o --output", "The report to write.", default="mpirank-demo.html", show_default=True)
@on_ranks(lambda _: LogRecipe.interactions)
def demo(comm: "Comm", output: Path) -> None:
    """Generate a log, split it, train, show metrics and a few recommendations, and write a report."""
    import pyarrow as pa

    from mpirank.cli.printing import metric_table
    from mpirank.cli.progress import progress
    from mpirank.evaluation.splits import split
    from mpirank.ingest.inputs import read_data
    from mpirank.ingest.synthetic import generate
    from mpirank.report.findings import Entry, examine
    from mpirank.report.page import write_page
    from mpirank.storage.names import check_suffix
    from mpirank.storage.outputs import check_outputs
    from mpirank.training.loop import Run, train

    check_outputs(comm, [output])
    check_suffix(output, ".html", ".htm")
    comm.say("generating a log with planted tastes, and holding out a fifth of it")
    log = pa.concat_tables(generate(comm, LogRecipe()))
    training, test, _ = split(comm, read_data(comm, log, ReadOptions()), SplitRule())
    comm.say("\ntraining on {:,} users, {:,} items and {:,} pairs".format(*training.shape(comm)))
    with progress(comm) as show:
        models = [train(comm, training, BPRSettings(), Run(on_step=show))]
    models += [train(comm, training, kind()) for kind in (SVDSettings, PopularSettings)]
    comm.say(
        ", ".join(f"{model.settings.method} took {model.facts['train_seconds']:.2f} s" for model in models)
    )

    findings = examine(comm, [Entry(model.settings.method, model) for model in models], test, None, _K)
    write_page(comm, output, findings)
    if comm.rank == 0:
        rows = {
            f"{model.name} @{_K}": (model.quality.figures, _K) for model in findings.models if model.quality
        }
        print(f"\n{metric_table(rows)}\n")
        for sample in findings.models[0].samples:
            print(f"bpr recommends to {sample.user + ':':<7}", *(f"{item.id:>5}" for item in sample.listed))
        print(f"\nOpen {output} in a browser for the full report.", flush=True)
