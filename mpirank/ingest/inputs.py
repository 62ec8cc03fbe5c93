"""Wherever data is taken, it may be a prepared file, logs, a table in memory or a sparse matrix."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.storage.datasets import load_dataset
from mpirank.storage.hdf5 import is_hdf5


def paths_of(source: Any) -> list[Path] | None:
    """The source as a list of paths, or None if it is in memory."""
    names = source if isinstance(source, list | tuple) else [source]
    are_paths = names and all(isinstance(name, str | os.PathLike) for name in names)
    return list(map(Path, names)) if are_paths else None


def files_of(*sources: Any) -> list[Path]:
    """Every file that the sources name, with patterns expanded."""
    paths = [path for source in sources for path in paths_of(source) or []]
    if all(path.exists() for path in paths):
        return paths
    from mpirank.ingest.formats.files import expand

    return expand(paths)


def is_prepared(source: Any) -> bool:
    """Whether it is a data set or a model already, so that no reading option applies to it."""
    return isinstance(source, Dataset | Model) or all(map(is_hdf5, paths_of(source) or [Path()]))


def read_data(comm: Comm, source: Any, options: ReadOptions, columns: Collection[str] = ()) -> Dataset:
    """Collective. Paths are the same on every rank; a table, a matrix or a Dataset is this rank's part.

    `columns` names what is needed besides the pairs: "values", "times", or "times if any".
    """
    paths, wanted = paths_of(source), [column.removesuffix(" if any") for column in columns]
    if isinstance(source, Dataset):
        return source.with_only(wanted)
    if paths and any(map(is_hdf5, paths)):
        if len(paths) > 1:
            raise InputError("give one prepared file, or any number of logs")
        return load_dataset(comm, paths[0], wanted)
    with comm.timed("io"):
        if comm.any(hasattr(source, "tocsr")):
            from mpirank.ingest.assemble.matrices import read_matrix

            if options.given().keys() - {"min_value"}:
                raise InputError("of the reading options, only --min-value applies to a matrix")
            return read_matrix(comm, source, options.min_value).with_only(wanted)
        from mpirank.ingest.assemble.logs import read_log

        needs, tries = "times" in columns, "times if any" in columns
        return read_log(comm, paths or source, options, need_time=needs, try_time=tries).with_only(wanted)
