"""Checking a call before any work is done, and opening the models and the held-out data that it names."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.errors import InputError
from mpirank.ingest.histories import read_history
from mpirank.ingest.inputs import files_of, is_prepared, read_data
from mpirank.ingest.options import ReadOptions
from mpirank.methods import METHODS
from mpirank.settings import Settings
from mpirank.storage.models import load_model
from mpirank.storage.names import check_name
from mpirank.storage.outputs import check_outputs


def check_call(
    comm: Comm,
    reading: ReadOptions | None,
    inputs: Iterable[Any],
    *outputs: tuple[Path | None, str],
    other_inputs: Iterable[Any] = (),
) -> None:
    """`reading` is meant for `inputs`. An output comes with its kind, as `check_name` takes it."""
    inputs, paths = [source for source in inputs if source is not None], [path for path, _ in outputs if path]
    if paths:
        check_outputs(comm, paths, comm.on_first(lambda: files_of(*inputs, *other_inputs)))
    for path, kind in outputs:
        if path:
            check_name(comm, path, kind)
    # An option that nothing is read by would be ignored in silence.
    if reading and reading.given() and comm.all(all(map(is_prepared, inputs))):
        reason = "this data is already prepared" if inputs else "none is given"
        raise InputError(f"reading options apply to logs, and {reason}")


def open_model(comm: Comm, model: Model | Path) -> Model:
    def settings_of(method: str, values: dict[str, Any]) -> Settings:
        if method not in METHODS:
            raise InputError(f"{model} is a model of the method {method!r}, which needs a newer mpirank")
        return METHODS[method].settings(**values)

    return model if isinstance(model, Model) else load_model(comm, model, settings_of)


def read_beside(
    comm: Comm, training: Dataset | None, source: Any, reading: ReadOptions, role: str
) -> Dataset | None:
    """The "test data", "validation data" or "history" that goes with some training data, if there is any."""
    if not comm.any(source is not None):
        return None
    read = read_history if role == "history" else partial(read_data, columns=["values"])
    dataset = read(comm, source, reading)
    if training:
        _warn_if_read_differently(comm, training, dataset, role)
    return dataset


def _warn_if_read_differently(comm: Comm, training: Dataset, other: Dataset, name: str) -> None:
    """Collective. Pairs that were read by other rules than the training data make misleading figures."""
    ours, theirs = training.origin.get("rules", {}), other.origin.get("rules", {})
    differing = [one for one in ours if one in theirs and str(ours[one]).lower() != str(theirs[one]).lower()]
    if (theirs.get("user"), theirs.get("item")) == ("user", "item"):  # as `split` writes them
        differing = [rule for rule in differing if rule not in ("user", "item", "value")]
    if "min_value" in differing and theirs["min_value"] is None and other.pairs.values is not None:
        lowest = -comm.largest(-other.pairs.values.min(initial=np.inf))
        differing = [rule for rule in differing if rule != "min_value" or lowest < ours[rule]]
    if differing:
        told = "; ".join(f"{rule} is {theirs[rule]}, and was {ours[rule]}" for rule in differing)
        comm.warn(f"the {name} was read by other rules than the training data: {told}")
