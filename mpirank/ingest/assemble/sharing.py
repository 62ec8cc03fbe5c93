"""Which rank reads what."""

import heapq
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from mpirank.comm.base import Comm
from mpirank.comm.machine import usable_cpus
from mpirank.ingest.formats.tables import Part, Table

MIN_PART_BYTES = 2**22

_MAX_THREADS = 8


def own_parts(
    comm: Comm, sizes: dict[Path, int], open_table: Callable[[Path], Table | None]
) -> list[tuple[Table, Part]]:
    """Collective. The parts of some files, given with their sizes, that this rank is to read."""
    with comm.together():
        own = {path: open_table(path) for path in _dealt(sizes, comm.size)[comm.rank]}
    tables = {path: table for path, table in own.items() if table}
    large = [path for path in tables if tables[path].divisible and sizes[path] >= comm.size * MIN_PART_BYTES]
    shared = [table for theirs in comm.allgather([tables.pop(path) for path in large]) for table in theirs]
    # Handing a small file from thread to thread costs more than it gains.
    threads = threads_for(comm, busy=bool(tables or shared))
    parts = [
        (table, Part(threads=threads if sizes[path] > MIN_PART_BYTES else 1))
        for path, table in tables.items()
    ]
    return parts + [(table, Part(comm.rank, comm.size, threads)) for table in shared]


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
