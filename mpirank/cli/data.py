"""The commands that make, split and describe data."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpirank.cli import options as common
from mpirank.cli.options import file_option, reading_of
from mpirank.cli.ranks import PATH, on_ranks, pairs_in
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.paths import expand
from mpirank.settings import LogRecipe, SplitRule

if TYPE_CHECKING:
    from mpirank.comm.base import Comm

_PAIRS_READ_FOR_ONE_TRAINED = 100  # so a further rank pays only for a much larger log than in training
_PARQUET_PACKING = 4  # so many bytes of text take as long to read as one of Parquet


def _work_in(logs: tuple[Path, ...]) -> int:
    try:
        packed = [path for path in expand(logs) if path.suffix.lower() == ".parquet"]
    except InputError:  # the command will say so
        return 0
    return (pairs_in(logs) + (_PARQUET_PACKING - 1) * pairs_in(packed)) // _PAIRS_READ_FOR_ONE_TRAINED


@click.command()
@click.argument("logs", metavar="LOG...", type=PATH, nargs=-1, required=True)
@file_option("-o --output", "The data set to write, such as data.h5.", required=True)
@common.settings_options(ReadOptions)
@on_ranks(lambda options: _work_in(options["logs"]))
def prepare(comm: "Comm", logs: tuple[Path, ...], output: Path, **options: Any) -> None:
    """Turn logs into a data set.

    A log is CSV or its like, JSON Lines (either may be gzip or zstd) or Parquet.
    """
    from mpirank.operations.data import prepare_file

    prepare_file(comm, logs, reading_of(options), output)


@click.command()
@common.data_argument
@file_option("--train", "The training set: .h5, .csv, .tsv or .parquet.", required=True)
@file_option("--test", "The test set, likewise.", required=True)
@file_option("--history", "With --by users: what is known of the held-out users.")
@common.settings_options(SplitRule)
@common.reading_options
@on_ranks(lambda options: pairs_in(options["data"]) // 20)
def split(comm: "Comm", data: tuple[Path, ...], **options: Any) -> None:
    """Hold out part of the data. Without --repeats, a pair is never on two sides."""
    from mpirank.operations.data import split

    outputs = [options[name] for name in ("train", "test", "history") if options[name]]
    split(comm, data, SplitRule.checked(common.taken(SplitRule, options)), reading_of(options), outputs)


@click.command()
@click.argument("file", type=PATH)
@common.json_option
@on_ranks(None)
def info(comm: "Comm", file: Path, as_json: bool) -> None:
    """Describe a data set, a model or a checkpoint."""
    from mpirank.cli.printing import outline, show
    from mpirank.storage.models import describe_file

    facts = describe_file(comm, file)
    show(comm, facts if as_json else "\n".join(outline(facts)))


@click.command()
@file_option("-o --output", "A .csv, .tsv or .parquet file, or a data set (.h5).  [default: CSV on stdout]")
@common.settings_options(LogRecipe)
@on_ranks(lambda options: (options["interactions"] or 0) // 20)
def generate(comm: "Comm", output: Path | None, **recipe: Any) -> None:
    """Make a seeded log with planted tastes: user, item, time."""
    from mpirank.operations.data import generate

    generate(comm, LogRecipe.checked(recipe), output)
