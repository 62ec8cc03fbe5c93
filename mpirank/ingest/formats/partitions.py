"""Folders named like `date=2024-01-31`, as Spark and Hive write them, supply columns that their files lack."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from mpirank.arrow import take, texts_of
from mpirank.ingest.formats.columns import named
from mpirank.ingest.formats.tables import Part, Table

_NULL = "__HIVE_DEFAULT_PARTITION__"


def with_partitions(table: Table, path: Path) -> Table:
    names = (folder.partition("=") for folder in path.parts[:-1] if "=" in folder[1:])
    cells = {unquote(name): "" if cell == _NULL else unquote(cell) for name, _, cell in names}
    if cells.keys() >= {"year", "month", "day"}:
        cells.setdefault("date", f"{cells['year']}-{cells['month']:0>2}-{cells['day']:0>2}")
    lacking = {name: cell for name, cell in cells.items() if not named(table.heading.names, name)}
    return _Partitioned(table, lacking) if lacking else table


class _Partitioned(Table):
    def __init__(self, table: Table, cells: dict[str, str]) -> None:
        self._table, self._cells = table, list(cells.values())
        self.heading = replace(table.heading, names=(*table.heading.names, *cells), supplied=len(cells))
        self.form, self.divisible, self.has_quoting = table.form, table.divisible, table.has_quoting

    def batches(self, columns: Sequence[int], part: Part) -> Iterator[list[pa.Array]]:
        width, supplied = self.heading.width, texts_of(self._cells)
        own = [column for column in columns if column < width] or [0]
        for batch in self._table.batches(own, part):
            rows = len(batch[0])
            yield [
                batch[own.index(n)] if n < width else take(supplied, np.full(rows, n - width))
                for n in columns
            ]

    def place(self, part: Part, row: int, cells: dict[int, str]) -> str:
        return self._table.place(part, row, {n: cell for n, cell in cells.items() if n < self.heading.width})
