"""Data sets on disk. A model's file holds one too: the pairs that its users have seen."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.arrow import text_array, text_buffers
from mpirank.comm.base import Comm
from mpirank.comm.memory import check_memory
from mpirank.data import Dataset, Ids, Pairs, Share
from mpirank.storage import hdf5

_COLUMN_TYPES = {"items": np.int32, "values": np.float32, "times": np.int64}


@dataclass(frozen=True)
class DatasetStream:
    """A data set whose pairs need not fit in memory: they come as runs of this rank's users, in order."""

    users: Ids
    items: Ids
    pair_count: int  # on this rank
    columns: tuple[str, ...]  # which of "values" and "times" the runs have
    runs: Iterable[Pairs]
    origin: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(dataset: Dataset) -> "DatasetStream":
        pairs = dataset.pairs
        columns = tuple(name for name in ("values", "times") if getattr(pairs, name) is not None)
        return DatasetStream(dataset.users, dataset.items, len(pairs), columns, [pairs], dataset.origin)

    def no_pairs(self) -> Pairs:
        columns = {name: np.empty(0, _COLUMN_TYPES[name]) for name in ("items", *self.columns)}
        return Pairs(np.zeros(1, np.int64), **columns)


def save_dataset(comm: Comm, path: Path, dataset: Dataset) -> None:
    """Collective."""
    write_file(comm, path, DatasetStream.of(dataset))


def write_file(
    comm: Comm,
    path: Path,
    stream: DatasetStream,
    kind: str = "dataset",
    metadata: Mapping[str, Any] | None = None,
    arrays: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Collective. Write a data set, and further arrays of which each rank has a run of rows."""
    sides = {"users": stream.users, "items": stream.items}
    whole = dict(arrays or {})
    for side, ids in sides.items():
        offsets, utf8 = text_buffers(ids.local)
        whole[f"{side}/id_bytes"] = utf8[offsets[0] : offsets[-1]]
        offsets = offsets - offsets[0] + Share.of(comm, int(offsets[-1] - offsets[0])).start
        whole[f"{side}/id_offsets"] = offsets[comm.rank > 0 :]
    shares = {name: Share.of(comm, len(rows)) for name, rows in whole.items()}
    pairs = Share.of(comm, stream.pair_count)
    columns = ("items", *stream.columns)

    shapes = {name: ((shares[name].total, *rows.shape[1:]), rows.dtype) for name, rows in whole.items()}
    shapes["pairs/offsets"] = ((len(stream.users) + 1,), np.dtype(np.int64))
    shapes |= {f"pairs/{name}": ((pairs.total,), np.dtype(_COLUMN_TYPES[name])) for name in columns}
    id_kinds = {side: {"numeric": ids.numeric, "integer": ids.integer} for side, ids in sides.items()}

    with hdf5.create(
        comm, path, kind, {"ids": id_kinds, "origin": stream.origin, **(metadata or {})}, shapes
    ) as write:
        for name, rows in whole.items():
            write(name, shares[name].start, rows)
        write("pairs/offsets", 0, np.zeros(int(comm.rank == 0), np.int64))
        next_user, next_pair = stream.users.share.start, pairs.start
        for run in comm.in_step(stream.runs, stream.no_pairs()):
            write("pairs/offsets", next_user + 1, run.offsets[1:] + next_pair)
            for name in columns:
                write(f"pairs/{name}", next_pair, getattr(run, name))
            next_user, next_pair = next_user + run.user_count, next_pair + len(run)
        with comm.together():
            assert (next_user, next_pair) == (stream.users.share.stop, pairs.stop), "the runs left a gap"


def load_dataset(comm: Comm, path: Path, columns: Collection[str] = ("values", "times")) -> Dataset:
    """Collective. Each rank reads its own users, and of the optional columns only those named."""
    with hdf5.reading(comm, path, "dataset") as (file, metadata):
        return read_dataset(comm, file, metadata, columns)


def read_dataset(comm: Comm, file: hdf5.File, metadata: dict[str, Any], columns: Collection[str]) -> Dataset:
    """Collective."""

    def read_ids(side: str, share: Share) -> Ids:
        offsets = read_offsets(f"{side}/id_offsets", share, f"{side}/id_bytes")
        local = text_array(offsets - offsets[0], file[f"{side}/id_bytes"][offsets[0] : offsets[-1]])
        return Ids(local, share, **metadata["ids"][side])

    # The kernels do not check their indexes, so a damaged file has to be caught here.
    def read_offsets(name: str, share: Share, into: str) -> np.ndarray:
        offsets = file[name][share.start : share.stop + 1]
        if offsets[0] < 0 or offsets[-1] > len(file[into]) or (offsets[1:] < offsets[:-1]).any():
            raise hdf5.damaged(file.filename, f"{name} is out of order")
        return offsets

    stored = [file["pairs"][name] for name in ("offsets", "items", *columns) if name in file["pairs"]]
    stored += [*file["users"].values(), *file["items"].values()]
    check_memory(comm, sum(array.nbytes for array in stored))
    user_share = Share.balanced(comm, file["pairs/offsets"])
    with comm.together():
        users = read_ids("users", user_share)
        items = read_ids("items", Share.even(comm, len(file["items/id_offsets"]) - 1))
        offsets = read_offsets("pairs/offsets", user_share, "pairs/items")
        names = [name for name in ("items", *columns) if name in file["pairs"]]
        own = {name: file["pairs"][name][offsets[0] : offsets[-1]] for name in names}
        pairs = Pairs(offsets - offsets[0], **own)
        if len(pairs) and pairs.items.view(np.uint32).max() >= len(items):
            raise hdf5.damaged(file.filename, "a pair names an item that is not there")
    return Dataset(users, items, pairs, metadata["origin"])


def read_own_rows(comm: Comm, file: hdf5.File, dataset: Dataset) -> tuple[Any, Any]:
    """Collective. This rank's rows of the users' and of the items' arrays, other than their ids."""

    def read(side: str, ids: Ids) -> dict[str, np.ndarray]:
        return {name: rows[ids.share.span] for name, rows in file.get(side, {}).items() if name[:3] != "id_"}

    with comm.together():
        return read("users", dataset.users), read("items", dataset.items)
