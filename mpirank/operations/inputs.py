"""Checking a call before any work is done, and opening the models and the held-out data that it names."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import filterfalse, product
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.errors import InputError
from mpirank.ingest.inputs import is_path, is_prepared, read_data, sources_in
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.paths import data_in, expand, would_hold
from mpirank.ingest.purpose import Purpose
from mpirank.memory.budget import within_memory
from mpirank.methods import METHODS
from mpirank.settings import Settings
from mpirank.storage.claims import claiming
from mpirank.storage.models import load_model
from mpirank.storage.names import check_name

_TELLING_RULES = (
    "user",
    "item",
    "value",
    "min_value",
    "rating_top",
    "event_weights",
    "min_user_count",
    "min_item_count",
)


@contextmanager
def checked_call(
    comm: Comm,
    reading: ReadOptions | None,
    inputs: Iterable[Any],
    *outputs: tuple[Path | None, str],
    other_inputs: Iterable[Any] = (),
) -> Iterator[None]:
    """`reading` is meant for `inputs`. An output comes with its kind, as `check_name` takes it.

    No other job may write the outputs until the block ends, and it keeps to the memory that `reading` allows.
    """
    inputs, named = (
        [one for one in inputs if one is not None],
        [(path, kind) for path, kind in outputs if path],
    )
    # An option that nothing is read by would be ignored in silence.
    if reading and reading.given() and comm.all(all(map(is_prepared, inputs))):
        reason = "this data is already prepared" if inputs else "none is given"
        raise InputError(f"reading options apply to logs, and {reason}")
    tables = [path for path, kind in named if kind in ("table", "data")]
    taken = comm.on_first(lambda: _files_read([*inputs, *other_inputs], tables)) if named else []
    with claiming(comm, [path for path, _ in named], taken):
        for path, kind in named:
            check_name(comm, path, kind)
        reading = reading or ReadOptions()
        limit = reading.memory_bytes() if reading.memory_limit else None
        with within_memory(comm, limit, reading.scratch, named[0][0] if named else None):
            yield


def _files_read(inputs: list[Any], tables: list[Path]) -> list[Path]:
    """Refuses to add one of these tables to a folder that is read, where it would next pass for a log."""
    paths = [Path(one) for source in inputs for one in sources_in(source) if is_path(one)]
    folders = list(filter(os.path.isdir, paths))
    for folder, table in product(folders, tables):
        if would_hold(folder, table):
            raise InputError(
                f"will not write {table}: all the tables in {folder} are read as one; choose another folder"
            )
    return expand(filterfalse(os.path.isdir, paths)) + [path for one in folders for path in data_in(one)]


def open_model(comm: Comm, model: Model | Path) -> Model:
    def settings_of(method: str, values: dict[str, Any]) -> Settings:
        if method not in METHODS:
            raise InputError(f"{model} is a model of the method {method!r}, which needs a newer mpirank")
        return METHODS[method].settings(**values)

    if isinstance(model, Model):
        return model
    with within_memory(comm):
        return load_model(comm, model, settings_of)


def read_beside(
    comm: Comm, training: Dataset | None, source: Any, reading: ReadOptions, role: str
) -> Dataset | None:
    """The "test data", "validation data" or "history" that goes with some training data, if there is any."""
    if not comm.any(source is not None):
        return None
    rules = training.origin.get("rules", {}) if training else {}
    tallied = training and training.origin.get("tallied") and role == "history"
    dataset = read_data(
        comm,
        source,
        reading,
        ["events" if tallied else "values"],
        Purpose(like=rules, keeps_users=role == "history"),
    )
    if "matrix_shape" in rules and (shape := dataset.origin.get("rules", {}).get("matrix_shape")):
        from mpirank.ingest.assemble.matrices import check_orientation

        check_orientation(rules["matrix_shape"], shape)
    # A log has been read like the training data, unless the user asked otherwise.
    is_log = comm.all(not (is_prepared(source) or hasattr(source, "tocsr")))
    _warn_if_read_differently(
        comm, rules, dataset, role, ["user", "item", *reading.given()] if is_log else _TELLING_RULES
    )
    return dataset


def _warn_if_read_differently(
    comm: Comm, ours: dict[str, Any], other: Dataset, role: str, names: Iterable[str]
) -> None:
    """Collective. Pairs that were read by other rules than the training data make misleading figures."""
    theirs = other.origin.get("rules", {})
    compared = [name for name in _TELLING_RULES if name in names and name in ours and name in theirs]
    differing = [name for name in compared if str(ours[name]).lower() != str(theirs[name]).lower()]
    if (theirs.get("user"), theirs.get("item")) == ("user", "item") and not any(
        ours.get(name) in theirs.get("columns", ()) for name in ("user", "item") if name in differing
    ):
        differing = [name for name in differing if name not in ("user", "item", "value")]
    if "min_value" in differing and theirs["min_value"] is None and other.pairs.values is not None:
        lowest = -comm.largest(-other.pairs.values.min(initial=np.inf))
        differing = [name for name in differing if name != "min_value" or lowest < ours[name]]
    if differing:
        told = "; ".join(f"{name} is {theirs[name]!r}, and was {ours[name]!r}" for name in differing)
        comm.warn(f"the {role} was read by other rules than the training data: {told}")
