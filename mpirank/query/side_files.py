"""The files that go with a query: ids, pairs and titles. Nothing here is collective."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import take, texts_of
from mpirank.errors import InputError
from mpirank.ingest.cells.arrays import BadCell, distinct, lengths, trimmed, whole
from mpirank.ingest.cells.vocabulary import id_texts
from mpirank.ingest.formats.columns import named, usual
from mpirank.ingest.formats.files import first_bytes
from mpirank.ingest.formats.tables import Part, Table
from mpirank.ingest.formats.text_files import TextFile
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.side_tables import open_side_table, side_batches

_QUOTED = r'^"((?:[^"]|"")*)"$'


def _column(names: Sequence[str], role: str, options: ReadOptions, rules: dict[str, Any]) -> str | None:
    """The name of the users' or the items' column: as asked for, as in the training data, or a usual one."""
    wanted = (name for name in (getattr(options, role), rules.get(role)) if isinstance(name, str))
    places = [place for name in wanted for place in named(names, name)] or usual(names, role)
    return names[places[0]] if len(places) == 1 else None


def _id_columns(table: Table, roles: dict[str, int]) -> list[pa.LargeStringArray]:
    """A text for every row, which is empty where an id is missing."""
    columns, parts, rows_before = list(roles.values()), [[texts_of([])] * len(roles)], 0
    for batch in table.batches(columns, Part()):
        try:
            parts.append(
                [trimmed(id_texts(cells, role)[0]) for role, cells in zip(roles, batch, strict=True)]
            )
        except BadCell as bad:
            raise table.error(Part(), rows_before, dict(zip(columns, batch, strict=True)), bad) from None
        rows_before += len(batch[0])
    return [pa.concat_arrays(column) for column in zip(*parts, strict=True)]


def read_pairs(
    source: Any, options: ReadOptions, rules: dict[str, Any], argument: str
) -> list[pa.LargeStringArray]:
    """The user and the item of every row of a file or a table, whatever its other columns say."""
    table = open_side_table(source, options, argument)
    names: Any = {
        role: _column(table.heading.names, role, options, rules) or getattr(options, role)
        for role in ("user", "item")
    }
    return _id_columns(table, table.heading.user_and_item(ReadOptions(**names)))


def read_ids(
    source: Any,
    options: ReadOptions,
    role: str = "item",
    rules: dict[str, Any] | None = None,
    argument: str = "ids",
) -> pa.LargeStringArray:
    """One id a line, or a table's column of the "user" or the "item": in order, and without repeats."""

    def column(names: Sequence[str]) -> str | None:
        return _column(names, role, options, rules or {}) or next(
            (names[at] for at in named(names, "id")), None
        )

    if isinstance(source, Path) and not first_bytes(source).startswith(b"PAR1\x15"):
        lines = _read_lines(source, options)
        header = [cell.strip(' "') for line in lines[:1].to_pylist() for cell in re.split(r"[,;\t]", line)]
        if not column(header):
            return lines
        if len(header) == 1:
            return lines[1:]
    table = open_side_table(source, options, argument)
    if (name := column(table.heading.names)) is None:
        raise table.heading.doubt(f"cannot tell which column is the {role}; call it {role!r}")
    (ids,) = _id_columns(table, {role: table.heading.names.index(name)})
    return distinct(take(ids, np.flatnonzero(lengths(ids))))[0]


def _read_lines(path: Path, options: ReadOptions) -> pa.LargeStringArray:
    file = TextFile.at(path, options.encoding)
    file.head()  # refuses what is not text
    lines = trimmed(
        texts_of([line for block in file.blocks(file.mark_bytes()) for line in _lines_of(file, block)])
    )
    if options.quotes is not False:
        inside = pc.replace_substring(pc.replace_substring_regex(lines, _QUOTED, r"\1"), '""', '"')
        lines = pc.if_else(pc.match_substring_regex(lines, _QUOTED), trimmed(inside), lines)
    return distinct(take(lines, np.flatnonzero(lengths(lines))))[0]


def _lines_of(file: TextFile, block: bytes) -> list[str]:
    try:
        return re.findall(r"[^\r\n]+", block.decode())
    except UnicodeError:
        raise file.fault() from None


def _title_batches(path: Any, options: ReadOptions, column: str | None) -> Iterator[dict[str, Any]]:
    table = open_side_table(path, options, "titles")
    heading = table.heading
    try:
        item = heading.find("item", options.item, "--item", 0)
    except InputError:
        if options.item is None:
            raise
        item = heading.find("item", None, "--item", 0)  # --item was meant for the log
    if item is None:
        item = next((place for place, name in enumerate(heading.names) if name.casefold() == "id"), None)
    title = heading.find("title", column, "--title-column", 1)
    if item is None or title is None or item == title:
        raise heading.doubt("cannot tell the item and its title; name them with --item and --title-column")
    return side_batches(table, {"item": item, "title": title}, options)


def read_titles(
    paths: Sequence[Any], options: ReadOptions, column: str | None
) -> tuple[pa.LargeStringArray, pa.LargeStringArray]:
    """Items and their titles. An item's commonest title that is not blank wins; of equals, the least."""
    batches = (batch for path in paths for batch in _title_batches(path, options, column))
    rows = [pa.Table.from_arrays(list(batch.values()), list(batch)) for batch in batches]
    if not rows:
        raise InputError("no item has a title in the table of titles")
    counted = pa.concat_tables(rows).group_by(["item", "title"]).aggregate([([], "count_all")])
    ordered = counted.sort_by([("item", "ascending"), ("count_all", "descending"), ("title", "ascending")])
    best = ordered.group_by("item", use_threads=False).aggregate([("title", "first")])
    return whole(best["item"]), whole(best["title_first"])
