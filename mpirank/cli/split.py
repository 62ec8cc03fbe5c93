from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpirank.cli.options import (
    data_argument,
    file_option,
    present,
    settings_options,
)
from mpirank.cli.ranks import on_ranks, pairs_in
from mpirank.cli.reading import reading_options
from mpirank.ingest.options import ReadOptions
from mpirank.settings import SplitRule

if TYPE_CHECKING:
    from mpirank.comm.base import Comm


@click.command()
@data_argument
@file_option("--train", "The training set: .h5, .csv, .tsv or .parquet.", required=True)
@file_option("--test", "The test set, likewise.", required=True)
@file_option("--history", "With --by users: what is known of the held-out users.")
@settings_options(SplitRule)
@reading_options
@on_ranks(lambda options: pairs_in(options["data"]) // 20)
def split(
    comm: "Comm",
    data: tuple[Path, ...],
    train: Path,
    test: Path,
    history: Path | None,
    reading: ReadOptions,
    **given: Any,
) -> None:
    """Hold out part of the data. A pair is never on two sides."""
    from mpirank.errors import InputError
    from mpirank.evaluation import splits
    from mpirank.ingest.inputs import check_options_apply, files_of, read_data
    from mpirank.storage.exports import check_data_name, save_data
    from mpirank.storage.outputs import check_outputs

    rule, outputs = SplitRule.checked(given), present(train, test, history)
    if (rule.by == "users") != (history is not None):
        raise InputError("--by users and --history FILE go together")
    check_outputs(comm, outputs, files_of(data))
    for path in outputs:
        check_data_name(comm, path)
    check_options_apply(reading, data)
    dataset = read_data(comm, data, reading, ["values", "times" if rule.needs_times else "times if any"])
    for path, part in zip(outputs, splits.split(comm, dataset, rule), strict=False):
        assert part
        save_data(comm, path, part)
        comm.say("wrote {}: {:,} users, {:,} items, {:,} pairs".format(path, *part.shape(comm)))
