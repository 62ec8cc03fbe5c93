"""Wherever data is taken, it may be a prepared file, logs, a table in memory or a sparse matrix."""

import os
from collections.abc import Collection
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.storage.datasets import load_dataset
from mpirank.storage.hdf5 import is_hdf5


def paths_of(source: Any) -> list[Path] | None:
    """The source as a list of paths, or None if it is in memory."""
    names = source if isinstance(source, list | tuple) else [source]
    return (
        list(map(Path, names))
        if names and all(isinstance(name, str | os.PathLike) for name in names)
        else None
    )


def files_of(*sources: Any) -> list[Path]:
    """Every file that the sources name, with patterns expanded."""
    paths = [path for source in sources for path in paths_of(source) or []]
    if all(path.exists() for path in paths):
        return paths
    from mpirank.ingest.files import expand

    return expand(paths)


def options_from(keywords: dict[str, Any]) -> ReadOptions:
    known = [option.name for option in fields(ReadOptions)]
    if unknown := [name for name in keywords if name not in known]:
        raise InputError(f"unknown keyword {unknown[0]!r}; those for reading data are {', '.join(known)}")
    return ReadOptions(**keywords)


def check_options_apply(options: ReadOptions, *sources: Any) -> None:
    """A reading option that nothing reads by would be silently ignored."""
    given = [
        paths_of(source)
        for source in sources
        if source is not None and not (isinstance(source, tuple) and not source)
    ]
    if options != ReadOptions() and all(paths and all(map(is_hdf5, paths)) for paths in given):
        raise InputError(
            "reading options apply to logs, and "
            + ("this data is already prepared" if given else "none is given")
        )


def read_data(comm: Comm, source: Any, options: ReadOptions, columns: Collection[str] = ()) -> Dataset:
    """Collective. Paths are the same on every rank; a table or a matrix is this rank's shard.

    `columns` names what is needed besides the pairs: "values", "times", or "times if any".
    """
    paths = paths_of(source)
    if paths and any(map(is_hdf5, paths)):
        if len(paths) > 1:
            raise InputError("give one prepared file, or any number of logs")
        return load_dataset(comm, paths[0], [column.removesuffix(" if any") for column in columns])
    with comm.timed("io"):
        if any(comm.allgather(hasattr(source, "tocsr"))):
            from mpirank.ingest.matrices import read_matrix

            if options != ReadOptions(min_value=options.min_value):
                raise InputError("of the reading options, only min_value applies to a matrix")
            dataset = read_matrix(comm, source, options.min_value)
        else:
            from mpirank.ingest.logs import read_log

            needs, tries = "times" in columns, "times if any" in columns
            dataset = read_log(comm, paths or source, options, need_time=needs, try_time=tries)
    return dataset if "values" in columns else replace(dataset, pairs=replace(dataset.pairs, values=None))
