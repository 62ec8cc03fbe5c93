"""Data sets in memory."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mpirank.api.calls import group_of, public
from mpirank.api.printing import html_table, origin_of, sizes_of
from mpirank.comm.base import Comm
from mpirank.data import Dataset
from mpirank.errors import InputError
from mpirank.ingest.inputs import files_of, is_path, sources_in
from mpirank.ingest.options import ReadOptions
from mpirank.operations import data as operations
from mpirank.settings import SplitRule
from mpirank.storage.models import describe_dataset

FilePath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False, repr=False)
class Data:
    """A data set, as `prepare` and `split` give it. After `comm=`, each rank holds a run of its users."""

    _comm: Comm
    _dataset: Dataset
    _files: list[Path]

    @public
    def save(self, path: FilePath) -> None:
        """Write the data set.

        Args:
            path: Ends in .h5 for a prepared file, or in .csv, .tsv or .parquet for a log.
        """
        operations.save(self._comm, self._dataset, Path(path), self._files)

    def info(self) -> dict[str, Any]:
        """Its sizes, and how it was read and split."""
        return describe_dataset(self._comm, self._dataset)

    def __getstate__(self) -> dict[str, Any]:
        if self._comm.size > 1:
            raise InputError("a data set that is split among MPI ranks cannot be pickled; use save")
        return vars(self) | {"_comm": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _comm=group_of(None))

    def __repr__(self) -> str:
        return f"<mpirank.Data of {sizes_of(self._comm, self._dataset)}>"

    def _repr_html_(self) -> str:
        return html_table(repr(self)[1:-1], origin_of(self._dataset))


def source_of(group: Comm, data: Any) -> Any:
    """Any data that a user may pass, as the operations take it."""
    if isinstance(data, list | tuple):
        return [source_of(group, one) for one in data]
    if isinstance(data, Data) and data._comm.size != group.size:
        raise InputError("data must be prepared with the same comm= as this call")
    return data._dataset if isinstance(data, Data) else data


def files_behind(*sources: Any) -> list[Path]:
    """The files and folders that some data was read from, which no output may replace."""
    kept = [
        path
        for source in sources
        for one in sources_in(source)
        if isinstance(one, Data)
        for path in one._files
    ]
    folders = [
        Path(one) for source in sources for one in sources_in(source) if is_path(one) and os.path.isdir(one)
    ]
    return kept + [path.resolve() for path in (*files_of(*sources), *folders)]


@public
def prepare(data: Any, output: FilePath | None = None, *, comm: Any = None, **reading: Any) -> Data | Path:
    """Read a log once, for any number of later calls. A list may hold earlier data sets and new logs.

    Args:
        output: An .h5 file to write, whose path is then the result. The log need not fit in memory.
    """
    group, options = group_of(comm), ReadOptions.checked(reading)
    if output is None:
        return Data(group, operations.prepare(group, source_of(group, data), options), files_behind(data))
    operations.prepare_file(group, source_of(group, data), options, Path(output))
    return Path(output)


@public
def split(
    data: Any,
    by: str | None = None,
    *,
    fraction: float | None = None,
    at: Any = None,
    repeats: bool = False,
    seed: int = 0,
    comm: Any = None,
    **reading: Any,
) -> tuple[Data, ...]:
    """Hold out part of the data. Gives (train, test), or by users (train, test, history).

    Args:
        by: "random" pairs, the latest by "time", each user's "last", or whole "users".
            By default "random", or with `repeats` "time".
        fraction: The part held out. By default 0.2; by "last", one pair a user.
        at: Split by time at this date or ISO text, in UTC unless it names a zone.
        seed: Seed of the random draws.
    """
    group, rule = (
        group_of(comm),
        SplitRule.checked({"by": by, "fraction": fraction, "at": at, "repeats": repeats, "seed": seed}),
    )
    parts = operations.split(group, source_of(group, data), rule, ReadOptions.checked(reading))
    return tuple(Data(group, part, files_behind(data)) for part in parts)
