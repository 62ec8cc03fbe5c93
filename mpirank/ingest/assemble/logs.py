"""From a log to a data set: in memory, or into a file under a limit on memory."""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Pairs, Shape
from mpirank.errors import InputError, NothingLeft
from mpirank.ingest.assemble.k_core import core_of
from mpirank.ingest.assemble.merging import RUNS, merge_rows
from mpirank.ingest.assemble.numbering import number
from mpirank.ingest.assemble.roles import agree, choose
from mpirank.ingest.assemble.rows import DROPS, RowReader, summary
from mpirank.ingest.assemble.sharing import own_parts, threads_for
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.cells import times
from mpirank.ingest.cells.arrays import Columns
from mpirank.ingest.options import NO_COLUMN, ReadOptions
from mpirank.storage.datasets import DatasetStream, write_file

_BYTES_A_ROW = 20  # in a file, roughly
_STORE_SHARE = 0.25  # of the memory limit
_LIMIT_BYTES_A_ROW = 256  # of the memory limit, for each row that is sorted at once


def read_log(
    comm: Comm, source: Any, options: ReadOptions, *, need_time: bool = False, try_time: bool = False
) -> Dataset:
    """Collective. The log as a data set, split among the ranks as it would be after loading.

    `source` is the same paths and patterns on every rank, or this rank's own table of rows, or None.
    Times are read only if they are needed or `options` names their column. With `try_time` they are
    read if they can be, as in `prepare`.
    """
    with closing(SpillStore(math.inf, None)) as store:
        stream = _read(comm, source, options, store, None, need_time, try_time)
        (pairs,) = list(stream.runs) or [stream.no_pairs()]
    return Dataset(stream.users, stream.items, pairs, stream.origin).rebalance(comm)


def write_log(comm: Comm, source: Any, options: ReadOptions, output: Path) -> None:
    """Collective. Write the log as a data set. What does not fit in memory spills to the output's folder."""
    limit = options.memory_bytes()
    with closing(SpillStore(limit * _STORE_SHARE, output.resolve().parent)) as store:
        stream = _read(comm, source, options, store, limit, False, try_time=True)
        write_file(comm, output, stream)
    spilled = comm.total(store.spilled_bytes)
    comm.say(f"wrote {output}" + f", after spilling {spilled / 2**20:,.0f} MB to disk" * (spilled > 0))


def _read(
    comm: Comm,
    source: Any,
    options: ReadOptions,
    store: SpillStore,
    limit: int | None,
    need_time: bool,
    try_time: bool,
) -> DatasetStream:
    """Collective. With `try_time`, times that cannot be read are left out, and the origin says why."""
    times.check_time_format(options.time_format)
    need_time |= options.time is not None and options.time.casefold() != NO_COLUMN
    parts, own_bytes = own_parts(comm, source, options)
    with comm.together():
        own = [choose(table, options, need_time or try_time) for table, _ in parts]
    name = f"the log {source[0]}" if isinstance(source, Sequence) and source else "the log"
    choices = agree(comm, own, name)
    no_times = next(filter(None, (choice.no_times for choice in choices)), None)
    if no_times and need_time:
        raise InputError(no_times)

    reader = RowReader(options, store, own_bytes // _BYTES_A_ROW, need_time)
    threads = threads_for(comm, busy=bool(parts))
    with comm.together():
        for (table, part), choice in zip(parts, own, strict=True):
            roles = {role: n for role, n in choice.columns.items() if role != "time" or not no_times}
            reader.read(table, replace(part, threads=threads), roles)
    counts = {name: comm.total(count) for name, count in reader.counts.items()}
    kept = counts["rows"] - sum(counts[reason] for reason in DROPS)
    if kept == 0:
        raise NothingLeft(f"no pair is left of {choices[0].heading.source}: {summary(counts)}")

    microseconds: Callable[[Columns], np.ndarray] | None = None
    try:
        if not no_times:
            microseconds = times.settle(comm.allgather(reader.evidence), options.time_format)
    except InputError as error:
        if need_time:
            raise
        no_times = str(error)
        comm.warn(f"the data set will have no times: {no_times}")

    users, items = number(comm, reader.users), number(comm, reader.items)
    del reader
    rows_at_once = _rows_at_once(limit, kept // comm.size)
    has_values = "value" in choices[0].columns
    pair_count = merge_rows(comm, store, users, items, has_values, microseconds, rows_at_once)
    counts["merged"] = kept - comm.total(pair_count)
    rules: dict[str, Any] = {role: choices[0].name(role) for role in ("user", "item", "value")}
    rules |= {name: getattr(options, name) or 1 for name in ("min_user_count", "min_item_count")}
    rules["min_value"] = options.min_value
    origin: dict[str, Any] = {"rules": rules, "counts": counts}
    origin |= {"no_times": no_times} if no_times and try_time else {}
    runs = (Pairs(**run) for run in store.take(RUNS))
    columns = ("values", "times") if microseconds else ("values",)
    stream = DatasetStream(users.ids, items.ids, pair_count, columns, runs, origin)
    stream = core_of(comm, stream, store, options)
    counts["pairs"] = comm.total(stream.pair_count)
    counts["outside_core"] = kept - counts["merged"] - counts["pairs"]
    if counts["pairs"] == 0:
        raise NothingLeft(f"no pair is left of {choices[0].heading.source}: {summary(counts)}")
    comm.say(summary(counts))
    comm.say(str(Shape(len(stream.users), len(stream.items), counts["pairs"])))
    return stream


def _rows_at_once(limit: int | None, rows: int) -> int:
    """How many of a rank's rows to sort together. Short runs reuse memory; many are slow to deal."""
    return 2**62 if limit is None else min(limit // _LIMIT_BYTES_A_ROW, max(2**20, rows // 16))
