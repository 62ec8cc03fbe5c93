"""Data sets on disk. A model's file holds one too: the pairs that its users have seen."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.arrow import text_array, text_buffers
from mpirank.comm.base import Comm
from mpirank.data import Dataset, Ids, Pairs, Share
from mpirank.data.dataset import DISLIKES
from mpirank.data.pairs import COLUMNS
from mpirank.data.share import batches
from mpirank.memory.budget import check_memory
from mpirank.storage import hdf5
from mpirank.storage.reader import Reader, as_damage, damaged, reading

EVERYTHING = ("values", "times", "events")


@dataclass(frozen=True)
class DatasetStream:
    """A data set whose pairs need not fit in memory: they come as runs of this rank's users, in order."""

    users: Ids
    items: Ids
    sizes: dict[str, int]  # this rank's number of "pairs" and of "repeats"
    columns: tuple[str, ...]  # which of "values" and "times" the runs have
    runs: Callable[[], Iterable[Pairs]]
    origin: dict[str, Any] = field(default_factory=dict)
    aside: dict[str, "DatasetStream"] = field(default_factory=dict)

    @staticmethod
    def of(dataset: Dataset) -> "DatasetStream":
        pairs, aside = dataset.pairs, {name: DatasetStream.of(part) for name, part in dataset.aside.items()}
        columns = tuple(name for name in ("values", "times") if getattr(pairs, name) is not None)
        return DatasetStream(
            dataset.users, dataset.items, sizes_of([pairs]), columns, lambda: [pairs], dataset.origin, aside
        )

    def no_pairs(self, repeats: bool = True) -> Pairs:
        arrays = {
            name: np.zeros(int(name == "offsets"), COLUMNS[name])
            for name in ("offsets", "items", *self.columns)
        }
        return Pairs(**arrays, repeats=self.no_pairs(False) if repeats else None)

    def in_memory(self) -> Dataset:
        """Not collective. A single run is taken as it is."""
        pairs = self._joined()
        aside = {name: part.in_memory() for name, part in self.aside.items()}
        return Dataset(self.users, self.items, pairs, self.origin, aside)

    def _joined(self) -> Pairs:
        users, whole, first = len(self.users.local), {}, 0
        for run in self.runs():
            if run.user_count == users:
                whole = run.arrays()
                continue
            for name, part in run.arrays().items() if run.user_count else ():
                group, column = name.split("/")  # a group's offsets come first
                if not first:
                    whole[name] = np.empty(
                        users + 1 if column == "offsets" else self.sizes[group], part.dtype
                    )
                    whole[f"{group}/offsets"][0] = 0
                start = whole[f"{group}/offsets"][first]
                if column == "offsets":
                    np.add(part[1:], start, out=whole[name][first + 1 : first + len(part)])
                else:
                    whole[name][start : start + len(part)] = part
            first += run.user_count
        return Pairs.of_arrays(whole) if whole else self.no_pairs()


def sizes_of(runs: Iterable[Pairs]) -> dict[str, int]:
    sizes = np.array([(0, 0), *((len(run), len(run.repeats or ())) for run in runs)]).sum(axis=0)
    return dict(zip(("pairs", "repeats"), sizes.tolist(), strict=True))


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
    streams = {"": stream} | {f"{name}/": part for name, part in stream.aside.items()}
    whole, id_kinds, groups, shifts = dict(arrays or {}), {}, {}, {}
    shapes: dict[str, Any] = {}
    for prefix, part in streams.items():
        for side, ids in (f"{prefix}users", part.users), (f"{prefix}items", part.items):
            offsets, utf8 = text_buffers(ids.local)
            whole[f"{side}/id_bytes"] = utf8[offsets[0] : offsets[-1]]
            shifts[f"{side}/id_offsets"] = Share.of(comm, int(offsets[-1] - offsets[0])).start - offsets[0]
            whole[f"{side}/id_offsets"] = offsets[comm.rank > 0 :]
            id_kinds[side] = {"numeric": ids.numeric, "integer": ids.integer}
        shares = {group: Share.of(comm, size) for group, size in part.sizes.items()}
        groups[prefix] = {group: share for group, share in shares.items() if share.total or group == "pairs"}
        for group, share in groups[prefix].items():
            shapes[f"{prefix}{group}/offsets"] = (len(part.users) + 1,), np.int64
            shapes |= {
                f"{prefix}{group}/{name}": ((share.total,), COLUMNS[name])
                for name in ("items", *part.columns)
            }
    shares = {name: Share.of(comm, len(rows)) for name, rows in whole.items()}
    shapes |= {name: ((shares[name].total, *rows.shape[1:]), rows.dtype) for name, rows in whole.items()}

    about = {"ids": id_kinds, "origin": stream.origin, **(metadata or {})}
    with hdf5.create(comm, path, kind, about, shapes) as write:
        for name, rows in whole.items():
            if name in shifts:  # a little at a time, so that there is no second copy
                for start, stop in batches(comm, len(rows), 1):
                    write(name, shares[name].start + start, rows[start:stop] + shifts[name])
            else:
                write(name, shares[name].start, rows)
        for prefix, part in streams.items():
            _write_runs(comm, write, prefix, part, groups[prefix])


def _write_runs(
    comm: Comm, write: hdf5.WriteRows, prefix: str, stream: DatasetStream, groups: dict[str, Share]
) -> None:
    """Collective. `groups` has the share of the "pairs", and of the "repeats" if there are any."""
    next_user, written = stream.users.share.start, {group: share.start for group, share in groups.items()}
    for group in groups:
        write(f"{prefix}{group}/offsets", 0, np.zeros(int(comm.rank == 0), np.int64))
    for run in comm.in_step(stream.runs(), stream.no_pairs()):
        arrays = run.arrays()
        for group, start in written.items():
            write(f"{prefix}{group}/offsets", next_user + 1, arrays[f"{group}/offsets"][1:] + start)
            for name in ("items", *stream.columns):
                write(f"{prefix}{group}/{name}", start, arrays[f"{group}/{name}"])
            written[group] += len(arrays[f"{group}/items"])
        next_user += run.user_count
    with comm.together():
        ends = {group: share.stop for group, share in groups.items()}
        assert (next_user, written) == (stream.users.share.stop, ends), "the runs left a gap"


def load_dataset(comm: Comm, path: Path, columns: Collection[str] = EVERYTHING) -> Dataset:
    """Collective. Each rank reads its own users, and of what is optional only what is named, as for `with_only`."""
    with reading(comm, path, "dataset") as file:
        return read_dataset(comm, file, columns)


def read_dataset(comm: Comm, file: Reader, columns: Collection[str]) -> Dataset:
    """Collective."""
    skipped = (
        {"values", "times", "repeats", "outside_core"} - set(columns) if "events" not in columns else set()
    )
    check_memory(
        comm, sum(array.nbytes for name, array in file.arrays.items() if skipped.isdisjoint(name.split("/")))
    )
    stream = open_stream(comm, file, columns)
    with comm.together():
        return stream.in_memory()


def open_stream(
    comm: Comm, file: Reader, columns: Collection[str], pairs_a_run: int = 2**62, prefix: str = ""
) -> DatasetStream:
    """Collective. The runs are to be read once, to their end, while the file is open."""

    def read_ids(side: str, share: Share) -> Ids:
        offsets = _read_offsets(file, f"{prefix}{side}/id_offsets", share)
        utf8 = file.read(f"{prefix}{side}/id_bytes", offsets[0], offsets[-1])
        (texts := text_array(offsets - offsets[0], utf8)).validate(full=file.version == 1)
        return Ids(texts, share, **file.metadata["ids"][prefix + side])

    # A file of format 1 has no checksums, and the kernels do not check their indexes.
    def read_run(start: int, stop: int) -> Pairs:
        arrays = {}
        for group, offsets in bounds.items():
            arrays[f"{group}/offsets"] = offsets[start : stop + 1] - offsets[start]
            for name in ("items", *stored):
                arrays[f"{group}/{name}"] = file.read(
                    f"{prefix}{group}/{name}", offsets[start], offsets[stop]
                )
            if arrays[f"{group}/items"].view(np.uint32).max(initial=0) >= len(items):
                raise damaged(file.path, "a pair names an item that is not there")
        return Pairs.of_arrays(arrays)

    def runs() -> Iterator[Pairs]:
        offsets = bounds["pairs"]
        cuts = offsets.searchsorted(np.arange(offsets[0] + pairs_a_run, offsets[-1], pairs_a_run))
        for start, stop in pairwise([0, *cuts, share.count]):
            with as_damage(file.path):
                run = read_run(start, stop)
            yield run

    stored = tuple(
        name for name in ("values", "times") if name in columns and f"{prefix}pairs/{name}" in file.arrays
    )
    groups = ["pairs"] + ["repeats"] * ("events" in columns and f"{prefix}repeats/items" in file.arrays)
    share = Share.balanced(comm, file.arrays[f"{prefix}pairs/offsets"])
    with comm.together(), as_damage(file.path):
        users = read_ids("users", share)
        items = read_ids("items", Share.even(comm, len(file.arrays[f"{prefix}items/id_offsets"]) - 1))
        bounds = {group: _read_offsets(file, f"{prefix}{group}/offsets", share) for group in groups}
    sizes = {"repeats": 0} | {group: int(offsets[-1] - offsets[0]) for group, offsets in bounds.items()}
    if prefix:
        return DatasetStream(users, items, sizes, stored, runs)
    names = [side.removesuffix("/users") for side in file.metadata["ids"] if side.endswith("/users")]
    aside = {
        name: open_stream(comm, file, columns if "events" in columns else (), pairs_a_run, f"{name}/")
        for name in names
        if name == DISLIKES or "events" in columns
    }
    # What format 1 did not keep stays lost in all that is made from it.
    origin = file.metadata["origin"] | ({"from_format_1": True} if file.version == 1 else {})
    return DatasetStream(users, items, sizes, stored, runs, origin, aside)


def _read_offsets(file: Reader, name: str, share: Share) -> np.ndarray:
    offsets = file.read(name, share.start, share.stop + 1, shared=int(share.rank > 0))
    if offsets.dtype != np.int64 or (offsets[1:] < offsets[:-1]).any():
        raise damaged(file.path, f"{name} is out of order")
    return offsets


def read_own_rows(comm: Comm, file: Reader, dataset: Dataset) -> tuple[Any, Any]:
    """Collective. This rank's rows of the users' and of the items' arrays, other than their ids."""

    def read(side: str, share: Share) -> dict[str, np.ndarray]:
        names = [name for name in file.arrays if name.startswith(side) and not name.startswith(f"{side}id_")]
        return {name.removeprefix(side): file.read(name, share.start, share.stop) for name in names}

    with comm.together(), as_damage(file.path):
        return read("users/", dataset.users.share), read("items/", dataset.items.share)
