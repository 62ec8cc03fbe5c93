from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpirank.cli.options import (
    file_option,
)
from mpirank.cli.ranks import on_ranks
from mpirank.ingest.options import ReadOptions
from mpirank.settings import LogRecipe, SplitRule

if TYPE_CHECKING:
    from mpirank.comm.base import Comm


_USERS_SHOWN = ["u1", "u2", "u3"]


@click.command()
@file_option("-o --output", "The report to write.", default="mpirank-demo.html", show_default=True)
@on_ranks(lambda _: LogRecipe.interactions)
def demo(comm: "Comm", output: Path) -> None:
    """Generate a log, split it, train, and show metrics and a few recommendations."""

    import pyarrow as pa

    from mpirank.cli.printing import metric_table
    from mpirank.cli.progress import progress
    from mpirank.data.ids import texts_of
    from mpirank.evaluation import scoring, splits
    from mpirank.ingest.inputs import read_data
    from mpirank.ingest.synthetic import generate
    from mpirank.query.answers import Answerer, Question
    from mpirank.query.filters import IdList
    from mpirank.settings import BPRSettings, PopularSettings, SVDSettings
    from mpirank.storage.outputs import check_outputs
    from mpirank.training.loop import Run, train

    check_outputs(comm, [output])
    log = pa.concat_tables(generate(comm, LogRecipe()))
    training, test, _ = splits.split(comm, read_data(comm, log, ReadOptions()), SplitRule())
    comm.say("training on {:,} users, {:,} items and {:,} pairs".format(*training.shape(comm)))
    with progress(comm) as show:
        models = {"bpr": train(comm, training, BPRSettings(), Run(on_step=show))}
    models |= {kind.method: train(comm, training, kind()) for kind in (SVDSettings, PopularSettings)}
    rows = {f"{name} @10": (scoring.evaluate(comm, model, test, [10]), 10) for name, model in models.items()}
    about = IdList(texts_of(_USERS_SHOWN if comm.rank == 0 else []), "the demo")
    (lists,) = Answerer(models["bpr"]).recommend(comm, Question(5, about))
    if comm.rank == 0:
        print(metric_table(rows), end="\n\n")
        for user in _USERS_SHOWN:
            print(
                f"for {user}:", *(row["item"] for row in lists.to_pylist() if row["user"] == user), flush=True
            )
