"""Making and splitting data sets."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset
from mpirank.errors import InputError
from mpirank.evaluation import splits
from mpirank.ingest.inputs import is_one_data_set, read_data
from mpirank.ingest.options import ReadOptions
from mpirank.operations.inputs import checked_call
from mpirank.settings import LogRecipe, SplitRule
from mpirank.storage import hdf5
from mpirank.storage.exports import save_data
from mpirank.storage.outputs import all_or_none
from mpirank.storage.tables import write_table


def prepare(comm: Comm, data: Any, reading: ReadOptions) -> Dataset:
    with checked_call(comm, reading, [data]):
        return read_data(comm, data, reading, ["events"])


def prepare_file(comm: Comm, data: Any, reading: ReadOptions, output: Path) -> None:
    """Like `prepare`, but into a file, so that a log need not fit in memory."""
    from mpirank.ingest.assemble.logs import write_log

    is_ready = comm.any(is_one_data_set(data) or hasattr(data, "tocsr"))
    limits = reading if is_ready else replace(reading, memory_limit=None)  # `write_log` keeps to it by itself
    with checked_call(comm, limits, [data], (output, "dataset")):
        if is_ready:
            save_data(comm, output, read_data(comm, data, reading, ["events"]))
            comm.say(f"wrote {output}")
        else:
            write_log(comm, data, reading, output)


def save(comm: Comm, dataset: Dataset, output: Path, read_from: Iterable[Path]) -> None:
    with checked_call(comm, None, filter(Path.exists, read_from), (output, "data")):
        save_data(comm, output, dataset)


def split(
    comm: Comm, data: Any, rule: SplitRule, reading: ReadOptions, outputs: Sequence[Path] = ()
) -> list[Dataset]:
    """The training set, the test set and, by users, the history. `outputs` names a file for each, or for none."""
    if outputs and (rule.by == "users") != (len(outputs) == 3):
        raise InputError("`--by users` and --history go together")
    with checked_call(comm, reading, [data], *((path, "data") for path in outputs)):
        dataset = read_data(comm, data, reading, ["events"] + ["times"] * rule.needs_times)
        parts = [part for part in splits.split(comm, dataset, rule) if part]
        with all_or_none(comm):
            for path, part in zip(outputs, parts, strict=False):
                save_data(comm, path, part)
    for path, part in zip(outputs, parts, strict=False):
        comm.say(f"wrote {path}: {part.shape(comm)}")
    return parts


def generate(comm: Comm, recipe: LogRecipe, output: Path | None) -> None:
    """A log, or the data set that `prepare` would make of it."""
    from mpirank.data import generator
    from mpirank.ingest.assemble.generated import write_generated

    with checked_call(comm, None, [], (output, "data")):
        if output and output.suffix.lower() in hdf5.SUFFIXES:
            write_generated(comm, recipe, output)
        else:
            write_table(comm, output, generator.generate(comm, recipe))
