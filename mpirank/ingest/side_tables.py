"""Tables other than logs, such as of titles or of lists. Nothing here is collective."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.arrow import take
from mpirank.errors import InputError
from mpirank.ingest.cells.arrays import BadCell, lengths, matches, trimmed
from mpirank.ingest.cells.values import read_numbers
from mpirank.ingest.cells.vocabulary import id_texts
from mpirank.ingest.formats.files import open_table
from mpirank.ingest.formats.tables import Frame, Part, Table, is_frame
from mpirank.ingest.options import ReadOptions


def open_side_table(path: Any, options: ReadOptions, argument: str = "lists") -> Table:
    if is_frame(path):
        return Frame(path, f"the table of {argument}")
    if not isinstance(path, Path):
        kinds = "a path, or a pandas, Polars or Arrow table"
        raise InputError(f"`{argument}` must be {kinds}, not {type(path).__name__}")
    try:  # these options describe the log, and this file may have another form
        table = open_table(path, replace(options, format=None, delimiter=None, header=None))
    except InputError:
        table = open_table(path, options)
    if table is None:
        raise InputError(f"{path} is empty")
    return table


def side_batches(
    table: Table, roles: dict[str, int], options: ReadOptions, part: Part | None = None
) -> Iterator[dict[str, Any]]:
    """Each batch's cells by role, without the rows that lack one of the first two: texts, then numbers."""
    columns, rows_before, part = list(roles.values()), 0, part or Part()
    for batch in table.batches(columns, part):
        kept = np.arange(len(batch[0]))
        try:
            texts = [trimmed(id_texts(cells, role)[0]) for role, cells in zip(roles, batch[:2], strict=False)]
            for role, cells in zip(roles, texts, strict=False):
                if table.has_quoting and role != "title" and (broken := matches(cells, r"[\r\n]")).any():
                    raise BadCell(broken.argmax(), f"the {role} holds a line break; look for a stray quote")
            kept = np.flatnonzero((lengths(texts[0]) > 0) & (lengths(texts[1]) > 0))
            found = [take(cells, kept) for cells in texts]
            for role, cells in list(zip(roles, batch, strict=True))[2:]:
                found.append(read_numbers(take(cells, kept), options.decimal, role, "mend it"))
        except BadCell as bad:
            bad.row = int(kept[bad.row])
            raise table.error(part, rows_before, dict(zip(columns, batch, strict=True)), bad) from None
        rows_before += len(batch[0])
        if len(kept):
            yield dict(zip(roles, found, strict=True))
