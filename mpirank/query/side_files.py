"""The files that go with a query: ids, and titles. Nothing here is collective."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import take, texts_of
from mpirank.errors import InputError
from mpirank.ingest.cells.arrays import distinct, lengths, trimmed, whole
from mpirank.ingest.formats.files import first_bytes
from mpirank.ingest.formats.text_files import TextFile
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.side_tables import open_side_table, side_batches

_QUOTED = r'^"((?:[^"]|"")*)"$'


def read_ids(path: Path, options: ReadOptions) -> pa.LargeStringArray:
    """One id a line, in the file's order and without repeats."""
    if first_bytes(path).startswith(b"PAR1\x15"):
        raise InputError(f"{path} is a Parquet file, but text with one id a line belongs here")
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
