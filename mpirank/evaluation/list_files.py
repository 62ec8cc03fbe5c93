"""Reading the lists that any tool has made. Each rank reads a part of a large file, a bounded batch at a time."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.errors import InputError
from mpirank.ingest.assemble.sharing import own_parts
from mpirank.ingest.formats.columns import Heading, usual
from mpirank.ingest.formats.tables import Part
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.paths import size_of
from mpirank.ingest.side_tables import open_side_table, side_batches

_ROWS_A_BATCH = 2**19


class ListRows(NamedTuple):
    users: pa.LargeStringArray
    items: pa.LargeStringArray
    numbers: np.ndarray | None = None  # ranks or scores


class GivenLists(NamedTuple):
    """This rank's rows, which follow those of the ranks before it. A user's rows may be anywhere."""

    batches: Iterable[ListRows]
    ordered_by: str | None = None  # "rank" or "score"; if None, the order of the rows counts
    source: str = "the table of lists"


def read_lists(comm: Comm, source: Any, options: ReadOptions) -> GivenLists:
    """Collective, but going through the batches is not. From a file, or from rank 0's table."""
    if path := comm.broadcast(source if isinstance(source, Path) else None):
        parts = own_parts(
            comm, {path: comm.broadcast(size_of(path))}, lambda one: open_side_table(one, options)
        )
    else:
        with comm.together():
            parts = [(open_side_table(source, options), Part())] if comm.rank == 0 else []
    roles, name = comm.on_first(lambda: (_roles(heading := parts[0][0].heading, options), heading.source))
    ordered_by = next(iter(list(roles)[2:]), None)

    def batches() -> Iterator[ListRows]:
        for table, part in parts:
            for cells in side_batches(table, roles, options, part):
                for start in range(0, len(cells["user"]), _ROWS_A_BATCH):  # a table in memory comes whole
                    yield ListRows(*(cells[role][start : start + _ROWS_A_BATCH] for role in roles))

    return GivenLists(batches(), ordered_by, name)


def _roles(heading: Heading, options: ReadOptions) -> dict[str, int]:
    """The columns of the user, the item, and the rank or else the score."""
    try:
        roles = heading.user_and_item(options if heading.has_header else ReadOptions())
    except InputError:
        if not (usual(heading.names, "user") and usual(heading.names, "item")):
            raise
        roles = heading.user_and_item(ReadOptions())  # --user and --item were meant for the log
    if not heading.has_header and len(heading.names) > 2:
        raise heading.doubt("cannot tell a rank from a score; add a header such as user,item,rank")
    for role in ("rank", "score"):
        if len(roles) == 2 and (column := heading.find(role, None, "another name for one")) is not None:
            roles[role] = column
    if len(roles) == 2 and len(values := usual(heading.names, "value")) == 1:
        roles["score"] = values[0]  # a predicted rating
    return roles
