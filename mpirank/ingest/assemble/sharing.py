"""Which rank reads what."""

import heapq
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.comm.machine import usable_cpus
from mpirank.errors import InputError
from mpirank.ingest.formats.files import expand, open_table
from mpirank.ingest.formats.tables import Frame, Part, Table
from mpirank.ingest.options import ReadOptions

MIN_PART_BYTES = 2**22

_MAX_THREADS = 8


def own_parts(comm: Comm, source: Any, options: ReadOptions) -> tuple[list[tuple[Table, Part]], int]:
    """Collective. What this rank is to read, and about how many bytes of files that is."""
    is_paths = isinstance(source, Sequence) and not isinstance(source, str | bytes)
    is_paths = is_paths and all(isinstance(path, str | Path) for path in source)
    if comm.all(is_paths):
        return _share_files(comm, source, options)
    with comm.together():
        if is_paths:
            raise InputError("give every rank the same paths, or give each its own table or None")
        name = "the table" if comm.size == 1 else f"rank {comm.rank}'s table"
        frame = None if source is None else Frame(source, name)
    return [(frame, Part())] if frame else [], 0


def _share_files(
    comm: Comm, patterns: Sequence[Path], options: ReadOptions
) -> tuple[list[tuple[Table, Part]], int]:
    """Collective. The parts of the files that this rank is to read, and about how many bytes they have."""
    paths = comm.on_first(lambda: expand(patterns))
    sizes = comm.on_first(lambda: {path: path.stat().st_size if path.exists() else 0 for path in paths})
    with comm.together():
        own = {path: open_table(path, options) for path in _dealt(sizes, comm.size)[comm.rank]}
    tables = {path: table for path, table in own.items() if table}
    large = [path for path in tables if tables[path].divisible and sizes[path] >= comm.size * MIN_PART_BYTES]
    shared = [table for theirs in comm.allgather([tables.pop(path) for path in large]) for table in theirs]
    parts = [(table, Part()) for table in tables.values()]
    parts += [(table, Part(comm.rank, comm.size)) for table in shared]
    return parts, sum(sizes.values()) // comm.size


def _dealt(sizes: dict[Path, int], ranks: int) -> list[list[Path]]:
    """Each file, from the largest down, goes to the rank that has the least."""
    loads = [(0, rank) for rank in range(ranks)]
    hands: list[list[Path]] = [[] for _ in range(ranks)]
    for path in sorted(sizes, key=lambda path: -sizes[path]):
        load, rank = loads[0]
        heapq.heapreplace(loads, (load + sizes[path], rank))
        hands[rank].append(path)
    return [sorted(hand) for hand in hands]


def threads_for(comm: Comm, busy: bool) -> int:
    """Collective. The ranks that have nothing to read sleep, and the others may have their cores."""
    busy_ranks = Counter(comm.allgather(comm.host() if busy else None))[comm.host()]
    return max(1, min(_MAX_THREADS, usable_cpus() // max(1, busy_ranks)))
