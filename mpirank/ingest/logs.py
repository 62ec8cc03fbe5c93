"""From a log to a data set: in memory, or into a file under a limit on memory."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.machine import usable_cpus
from mpirank.data.dataset import Dataset
from mpirank.data.pairs import Pairs
from mpirank.errors import InputError
from mpirank.ingest import times
from mpirank.ingest.arrays import Columns
from mpirank.ingest.cores import find_core
from mpirank.ingest.files import expand, share_files
from mpirank.ingest.merging import RUNS, merge_rows
from mpirank.ingest.numbering import number
from mpirank.ingest.options import NO_COLUMN, ReadOptions
from mpirank.ingest.roles import Choice, check_alike, choose
from mpirank.ingest.rows import DROPS, RowReader
from mpirank.ingest.shelf import Shelf
from mpirank.ingest.tables import Frame, Part, Table
from mpirank.storage.datasets import DatasetStream, write_file
from mpirank.storage.outputs import check_outputs

__all__ = ["expand", "prepare", "read_log"]

_BYTES_A_ROW = 20  # in a file, roughly
_SHELF_SHARE = 0.25  # of the memory limit
_LIMIT_BYTES_A_ROW = 256  # of the memory limit, for each row that is sorted at once
_MAX_THREADS = 8


def read_log(comm: Comm, source: Any, options: ReadOptions, *, need_time: bool = False) -> Dataset:
    """Collective. The log as a data set, split among the ranks as it would be after loading.

    `source` is the same paths and patterns on every rank, or this rank's own table of rows, or None.
    Times are read only if they are needed or `options` names their column.
    """
    with closing(Shelf(math.inf, None)) as shelf:
        stream = _read(comm, source, options, shelf, 2**62, need_time, try_time=False)
        (pairs,) = list(stream.runs) or [stream.no_pairs()]
    return Dataset(stream.users, stream.items, pairs, stream.origin).rebalance(comm)


def prepare(comm: Comm, paths: Sequence[Path], options: ReadOptions, output: Path) -> None:
    """Collective. Write the log as a data set. What does not fit in memory spills to the output's folder."""
    with comm.together():
        inputs = expand(paths) if comm.rank == 0 else []
    check_outputs(comm, [output], inputs)
    limit = options.memory_bytes()
    with closing(Shelf(limit * _SHELF_SHARE, output.resolve().parent)) as shelf:
        stream = _read(comm, paths, options, shelf, limit // _LIMIT_BYTES_A_ROW, False, try_time=True)
        write_file(comm, output, stream)
    spilled = comm.total(shelf.spilled_bytes)
    comm.say(f"wrote {output}" + f", after spilling {spilled / 2**20:,.0f} MB to disk" * (spilled > 0))


def _read(
    comm: Comm,
    source: Any,
    options: ReadOptions,
    shelf: Shelf,
    rows_at_once: int,
    need_time: bool,
    try_time: bool,
) -> DatasetStream:
    """Collective. With `try_time`, times that cannot be read are left out, and the origin says why."""
    times.check_time_format(options.time_format)
    need_time |= options.time is not None and options.time.casefold() != NO_COLUMN
    parts, own_bytes = _own_parts(comm, source, options)
    with comm.together():
        own = [choose(table, options, need_time or try_time) for table, _ in parts]
    choices = _agree(comm, own)
    no_times = next(filter(None, (choice.no_times for choice in choices)), None)
    if no_times and need_time:
        raise InputError(no_times)

    reader = RowReader(options, shelf, own_bytes // _BYTES_A_ROW, need_time)
    threads = _threads(comm, busy=bool(parts))
    with comm.together():
        for (table, part), choice in zip(parts, own, strict=True):
            roles = {role: n for role, n in choice.columns.items() if role != "time" or not no_times}
            reader.read(table, replace(part, threads=threads), roles)
    counts = {name: comm.total(count) for name, count in reader.counts.items()}
    kept = counts["rows"] - sum(counts[reason] for reason in DROPS)
    if kept == 0:
        raise InputError(f"no pair is left of {choices[0].heading.source}: {_summary(counts)}")

    microseconds: Callable[[Columns], np.ndarray] | None = None
    try:
        microseconds = (
            None if no_times else times.settle(comm.allgather(reader.evidence), options.time_format)
        )
    except InputError as error:
        if need_time:
            raise
        no_times = str(error)
        comm.warn(f"the data set will have no times: {no_times}")

    users, items = number(comm, reader.users), number(comm, reader.items)
    del reader
    pair_count = merge_rows(
        comm, shelf, users, items, "value" in choices[0].columns, microseconds, rows_at_once
    )
    counts["merged"] = kept - comm.total(pair_count)
    rules = {role: choices[0].name(role) for role in ("user", "item", "value")}
    rules |= {name: getattr(options, name) for name in ("min_value", "min_user_count", "min_item_count")}
    origin: dict[str, Any] = {"rules": rules, "counts": counts}
    origin |= {"no_times": no_times} if no_times and try_time else {}
    runs = (Pairs(**run) for run in shelf.take(RUNS))
    columns = ("values", "times") if microseconds else ("values",)
    stream = _core(
        comm, DatasetStream(users.ids, items.ids, pair_count, columns, runs, origin), shelf, options
    )
    counts["pairs"] = comm.total(stream.pair_count)
    counts["outside_core"] = kept - counts["merged"] - counts["pairs"]
    if counts["pairs"] == 0:
        raise InputError(f"no pair is left of {choices[0].heading.source}: {_summary(counts)}")
    comm.say(_summary(counts))
    comm.say(f"{len(stream.users):,} users, {len(stream.items):,} items, {counts['pairs']:,} pairs")
    return stream


def _own_parts(comm: Comm, source: Any, options: ReadOptions) -> tuple[list[tuple[Table, Part]], int]:
    """Collective. What this rank is to read, and about how many bytes of files that is."""
    is_paths = isinstance(source, Sequence) and not isinstance(source, str | bytes)
    is_paths = is_paths and all(isinstance(path, str | Path) for path in source)
    if all(comm.allgather(is_paths)):
        return share_files(comm, source, options)
    with comm.together():
        if is_paths:
            raise InputError("give every rank the same paths, or give each its own table or None")
        name = "the table" if comm.size == 1 else f"rank {comm.rank}'s table"
        frame = None if source is None else Frame(source, name)
    return [(frame, Part())] if frame else [], 0


def _agree(comm: Comm, own: list[Choice]) -> list[Choice]:
    """Collective. The different ways in which the log's tables are read, after saying them."""
    kinds: dict[str, Choice] = {}
    for choice in own:
        kinds.setdefault(repr((choice.form, choice.heading.names, choice.columns)), choice)
    everyones = [pair for theirs in comm.allgather(list(kinds.items())) for pair in theirs]
    kinds = {}
    for kind, choice in sorted(everyones, key=lambda pair: pair[1].heading.source):
        kinds.setdefault(kind, choice)
    choices = list(kinds.values())
    if not choices:
        raise InputError("the log is empty")
    check_alike(choices)
    for choice in choices[:5]:
        comm.say(f"reading {choice.describe()}")
    return choices


def _threads(comm: Comm, busy: bool) -> int:
    """Collective. The ranks that have nothing to read sleep, and the others may have their cores."""
    busy_ranks = Counter(comm.allgather(comm.host() if busy else None))[comm.host()]
    return max(1, min(_MAX_THREADS, usable_cpus() // max(1, busy_ranks)))


def _core(comm: Comm, stream: DatasetStream, shelf: Shelf, options: ReadOptions) -> DatasetStream:
    """Collective."""
    if options.min_user_count == options.min_item_count == 1:
        return stream
    core = find_core(comm, shelf, len(stream.items), options.min_user_count, options.min_item_count)
    return replace(
        stream,
        users=stream.users.keep(comm, core.users),
        items=stream.items.keep(comm, core.items[stream.items.share.span]),
        pair_count=core.pair_count,
        runs=core.cut(stream.runs),
    )


def _summary(counts: dict[str, int]) -> str:
    phrases = {reason: f"dropped {{:,}} {text}" for reason, text in DROPS.items()}
    phrases["merged"] = "merged {:,} that repeat a pair"
    phrases["outside_core"] = "dropped {:,} pairs for --min-user-count and --min-item-count"
    told = [phrase.format(counts[name]) for name, phrase in phrases.items() if counts.get(name)]
    return "; ".join([f"read {counts['rows']:,} rows", *told])
