"""Wherever data is taken, it may be prepared, logs, a table in memory or a sparse matrix."""

import glob
import os
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.paths import expand
from mpirank.ingest.purpose import Purpose
from mpirank.storage.datasets import EVERYTHING, load_dataset
from mpirank.storage.hdf5 import is_hdf5


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def sources_in(source: Any) -> list[Any]:
    return list(source) if isinstance(source, list | tuple) else [source]


def files_of(*sources: Any) -> list[Path]:
    """Every file that the sources name, with patterns and folders expanded."""
    return expand(Path(one) for source in sources for one in sources_in(source) if is_path(one))


def is_prepared(source: Any) -> bool:
    """Whether it is data sets or a model already, so that no reading option applies to it."""
    return all(
        isinstance(one, Dataset | Model) or (is_path(one) and is_hdf5(Path(one)))
        for one in sources_in(source)
    )


def is_one_data_set(source: Any) -> bool:
    """As opposed to several, or a pattern that may stand for several."""
    first, *others = sources_in(source) or [None]
    is_pattern = is_path(first) and not os.path.lexists(first) and glob.has_magic(str(first))
    return is_prepared(first) and not (others or is_pattern)


def read_data(
    comm: Comm,
    source: Any,
    options: ReadOptions,
    columns: Collection[str] = (),
    purpose: Purpose | None = None,
) -> Dataset:
    """Collective. Paths are the same on every rank; a table, a matrix or a Dataset is this rank's part.

    `columns` names what is wanted besides the pairs: "values", "times", and "events", which stands for all that
    there is. It is an error if "times" is named and there are none.
    """
    purpose = replace(
        purpose or Purpose(),
        times="needed" if "times" in columns else "if any" if "events" in columns else None,
    )
    if is_one_data_set(source):
        (one,), wanted = sources_in(source), EVERYTHING if "events" in columns else columns
        return one.with_only(wanted) if isinstance(one, Dataset) else load_dataset(comm, Path(one), wanted)
    with comm.timed("io"):
        if not comm.any(hasattr(source, "tocsr")):
            from mpirank.ingest.assemble.logs import read_log

            return read_log(comm, source, options, purpose).with_only(columns)
        from mpirank.ingest.assemble.matrices import read_matrix

        if options.given().keys() - {"min_value"}:
            raise InputError("of the reading options, only --min-value applies to a matrix")
        earlier = purpose.like if purpose.like and "matrix_shape" in purpose.like else {}
        dataset = read_matrix(comm, source, options.given().get("min_value", earlier.get("min_value")))
        return dataset.with_only(columns)
