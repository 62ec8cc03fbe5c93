"""Models on disk. One file holds all that queries need."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.settings import Settings
from mpirank.storage import hdf5
from mpirank.storage.datasets import DatasetStream, read_dataset, read_own_rows, write_file


def _metadata(model: Model) -> dict[str, Any]:
    return {"method": model.settings.method, "settings": model.settings.as_dict(), "facts": model.facts}


def save_model(comm: Comm, path: Path, model: Model) -> None:
    """Collective."""
    sides = {"users": model.user_arrays, "items": model.item_arrays}
    arrays = {f"{side}/{name}": rows for side, named in sides.items() for name, rows in named.items()}
    write_file(comm, path, DatasetStream.of(model.seen), "model", _metadata(model), arrays)


def load_model(comm: Comm, path: Path, settings_of: Callable[[str, dict[str, Any]], Settings]) -> Model:
    """Collective. Each rank reads its own users and items. `settings_of` takes a method's name and values."""
    with hdf5.reading(comm, path, "model") as (file, metadata):
        settings = settings_of(metadata["method"], metadata["settings"])
        seen = read_dataset(comm, file, metadata, ["values"])
        return Model(settings, seen, *read_own_rows(comm, file, seen), metadata["facts"])


def _description(kind: str, counts: tuple[int, int, int], metadata: dict[str, Any]) -> dict[str, Any]:
    named = {name: metadata[name] for name in ("method", "settings", "origin") if name in metadata}
    sizes = dict(zip(("users", "items", "interactions"), counts, strict=True))
    return {"kind": kind, **sizes, **named, **metadata.get("facts", {})}


def describe_dataset(comm: Comm, dataset: Dataset) -> dict[str, Any]:
    """Collective. What `describe_file` would say of it."""
    has_times = dataset.pairs.times is not None
    return _description("dataset", dataset.shape(comm), {"origin": dataset.origin}) | {"has_times": has_times}


def describe_model(comm: Comm, model: Model) -> dict[str, Any]:
    """Collective. What `describe_file` would say of it."""
    return _description("model", model.seen.shape(comm), _metadata(model) | {"origin": model.seen.origin})


def describe_file(comm: Comm, path: Path) -> dict[str, Any]:
    """Collective. The sizes, settings and measurements in any of our files, without reading its arrays."""
    with hdf5.reading(comm, path, *hdf5.KINDS) as (file, metadata):
        if (kind := file.attrs["kind"]) == "checkpoint":
            done = metadata["numbers"]["done"]
            return _description(kind, metadata["shape"], metadata) | {"steps_done": done}
        users, items = (len(file[f"{side}/id_offsets"]) - 1 for side in ("users", "items"))
        counts = users, items, len(file["pairs/items"])
        return _description(kind, counts, metadata) | {"has_times": "times" in file["pairs"]}
