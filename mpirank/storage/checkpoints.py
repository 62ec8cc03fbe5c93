"""Checkpoints on disk: a trainer's state in the order of the data's users and items, for any rank count."""

from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset, State
from mpirank.storage import hdf5
from mpirank.storage.datasets import read_own_rows
from mpirank.storage.reader import reading


def save_checkpoint(
    comm: Comm, path: Path, dataset: Dataset, state: State, about: dict[str, Any], model: Path | None
) -> None:
    """Collective. `about` says which run this is, and `model` is the file that it will write."""
    sides = [("users", dataset.users.share, state.users), ("items", dataset.items.share, state.items)]
    arrays = {f"{side}/{name}": (share, rows) for side, share, named in sides for name, rows in named.items()}
    shapes = {name: ((share.total, *rows.shape[1:]), rows.dtype) for name, (share, rows) in arrays.items()}
    metadata = about | {"shape": dataset.shape(comm), "numbers": state.numbers}
    with hdf5.create(comm, path, "checkpoint", metadata, shapes, model) as write:
        for name, (share, rows) in arrays.items():
            write(name, share.start, rows)


def read_about(comm: Comm, path: Path) -> dict[str, Any]:
    """Collective."""
    with reading(comm, path, "checkpoint") as file:
        return file.metadata


def load_checkpoint(comm: Comm, path: Path, dataset: Dataset) -> State:
    """Collective. Each rank reads the rows of its share of the data."""
    with reading(comm, path, "checkpoint") as file:
        users, items = read_own_rows(comm, file, dataset)
    return State(users, items, file.metadata["numbers"])
