"""Models on disk. One file holds all that queries need."""

from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data.model import Model
from mpirank.settings import METHODS
from mpirank.storage import hdf5
from mpirank.storage.datasets import DatasetStream, read_dataset, write_file


def _metadata(model: Model) -> dict[str, Any]:
    return {"method": model.settings.method, "settings": model.settings.as_dict(), "facts": model.facts}


def save_model(comm: Comm, path: Path, model: Model) -> None:
    """Collective."""
    arrays = {
        "users/factors": model.user_vectors,
        "items/factors": model.item_vectors,
        "items/counts": model.item_counts,
    }
    write_file(comm, path, DatasetStream.of(model.seen), "model", _metadata(model), arrays)


def load_model(comm: Comm, path: Path) -> Model:
    """Collective. Each rank reads its own users and items."""
    with hdf5.reading(comm, path, "model") as (file, metadata):
        seen = read_dataset(comm, file, metadata, ["values"])
        users, items = seen.users.share.span, seen.items.share.span
        with comm.together():
            arrays = file["users/factors"][users], file["items/factors"][items], file["items/counts"][items]
        return Model(METHODS[metadata["method"]](**metadata["settings"]), seen, *arrays, metadata["facts"])


def _description(kind: str, counts: tuple[int, int, int], metadata: dict[str, Any]) -> dict[str, Any]:
    named = {name: metadata[name] for name in ("method", "settings", "origin") if name in metadata}
    sizes = dict(zip(("users", "items", "interactions"), counts, strict=True))
    return {"kind": kind, **sizes, **named, **metadata.get("facts", {})}


def describe_model(comm: Comm, model: Model) -> dict[str, Any]:
    """Collective. What `describe_file` would say of it."""
    return _description("model", model.seen.shape(comm), _metadata(model) | {"origin": model.seen.origin})


def describe_file(comm: Comm, path: Path) -> dict[str, Any]:
    """Collective. The sizes, settings and measurements in any of our files, without reading its arrays."""
    with hdf5.reading(comm, path, *hdf5.KINDS) as (file, metadata):
        if (kind := file.attrs["kind"]) == "checkpoint":
            return _description(kind, metadata["shape"], metadata) | {
                "steps_done": metadata["numbers"]["done"]
            }
        counts = (
            len(file["users/id_offsets"]) - 1,
            len(file["items/id_offsets"]) - 1,
            len(file["pairs/items"]),
        )
        return _description(kind, counts, metadata) | {"has_times": "times" in file["pairs"]}
