"""Models on disk. One file holds all that queries need."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model, Shape
from mpirank.data.dataset import DISLIKES
from mpirank.settings import Settings
from mpirank.storage import hdf5
from mpirank.storage.datasets import DatasetStream, read_dataset, read_own_rows, write_file
from mpirank.storage.reader import damaged, reading


def _metadata(model: Model) -> dict[str, Any]:
    return {"method": model.settings.method, "settings": model.settings.as_dict(), "facts": model.facts}


def save_model(comm: Comm, path: Path, model: Model) -> None:
    """Collective."""
    sides = {"users": model.user_arrays, "items": model.item_arrays}
    arrays = {f"{side}/{name}": rows for side, named in sides.items() for name, rows in named.items()}
    write_file(comm, path, DatasetStream.of(model.seen), "model", _metadata(model), arrays)


def load_model(comm: Comm, path: Path, settings_of: Callable[[str, dict[str, Any]], Settings]) -> Model:
    """Collective. Each rank reads its own users and items. `settings_of` takes a method's name and values."""
    with reading(comm, path, "model") as file:
        metadata = file.metadata
        settings = settings_of(metadata["method"], metadata["settings"])
        seen = read_dataset(comm, file, ["values", "times"])
        users, items = read_own_rows(comm, file, seen)
        if users["factors"].shape[1:] != items["factors"].shape[1:] or "counts" not in items:
            raise damaged(path, "its arrays do not fit together")
        return Model(settings, seen, users, items, metadata["facts"])


def _description(
    kind: str, counts: tuple[int, int, int], dislikes: int, metadata: dict[str, Any]
) -> dict[str, Any]:
    named = {name: metadata[name] for name in ("method", "settings", "origin") if name in metadata}
    sizes = dict(zip(("users", "items", "interactions", "dislikes"), (*counts, dislikes), strict=True))
    return {"kind": kind, **sizes, **named, **metadata.get("facts", {})}


def _sizes(comm: Comm, dataset: Dataset) -> tuple[Shape, int]:
    dislikes = dataset.aside.get(DISLIKES)
    return dataset.shape(comm), dislikes.shape(comm).pairs if dislikes else 0


def describe_dataset(comm: Comm, dataset: Dataset) -> dict[str, Any]:
    """Collective. What `describe_file` would say of it."""
    has_times = dataset.pairs.times is not None
    return _description("dataset", *_sizes(comm, dataset), {"origin": dataset.origin}) | {
        "has_times": has_times
    }


def describe_model(comm: Comm, model: Model) -> dict[str, Any]:
    """Collective. What `describe_file` would say of it."""
    return _description("model", *_sizes(comm, model.seen), _metadata(model) | {"origin": model.seen.origin})


def describe_file(comm: Comm, path: Path) -> dict[str, Any]:
    """Collective. The sizes, settings and measurements in any of our files, once all of it has been checked."""
    with reading(comm, path, *hdf5.KINDS) as file:
        file.read_the_rest(comm)
        metadata, arrays = file.metadata, file.arrays
        if file.kind == "checkpoint":
            done = metadata["numbers"]["done"]
            return _description(file.kind, metadata["shape"], 0, metadata) | {"steps_done": done}
        users, items = (len(arrays[f"{side}/id_offsets"]) - 1 for side in ("users", "items"))
        counts, dislikes = (
            (users, items, len(arrays["pairs/items"])),
            len(arrays.get("dislikes/pairs/items", ())),
        )
        return _description(file.kind, counts, dislikes, metadata) | {"has_times": "pairs/times" in arrays}
