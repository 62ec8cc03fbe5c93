"""Folders named like `date=2024-01-31`, as Spark and Hive write them, supply columns that their files lack."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from mpirank.arrow import take, texts_of
from mpirank.ingest.formats.columns import looks_like_time, named, usual
from mpirank.ingest.formats.tables import Part, Table

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_folders(path: Path | str) -> list[str]:
    return [folder for folder in str(path).split("/")[:-1] if "=" in folder[1:]]


def with_partitions(table: Table, path: Path) -> Table:
    names = (folder.partition("=") for folder in partition_folders(path))
    cells = {unquote(name): "" if cell == _NULL else unquote(cell) for name, _, cell in names}
    # The first of the month is only better than no time at all.
    timeless = not (table.heading.of_times or usual([*table.heading.names, *cells], "time"))
    if cells.keys() >= {"year", "month"} and 0 < len(day := cells.get("day", "1" * timeless)) <= 2:
        cells.setdefault("date", f"{cells['year']}-{cells['month']:0>2}-{day:0>2}")
    lacking = {name: cell for name, cell in cells.items() if not named(table.heading.names, name)}
    return _Partitioned(table, lacking) if lacking else table


class _Partitioned(Table):
    def __init__(self, table: Table, cells: dict[str, str]) -> None:
        self._table, self._cells = table, list(cells.values())
        own = table.heading
        dates = (place for place, cell in enumerate(self._cells, own.width) if looks_like_time(cell, False))
        self.heading = replace(
            own, names=(*own.names, *cells), supplied=len(cells), of_times=own.of_times or tuple(dates)
        )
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
