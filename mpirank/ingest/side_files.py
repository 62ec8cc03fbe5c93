"""The files that go with a query: ids, titles, and lists to be scored. Nothing here is collective."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.comm.route import take
from mpirank.data.ids import texts_of
from mpirank.errors import InputError
from mpirank.ingest.arrays import distinct, lengths, matches, trimmed
from mpirank.ingest.columns import usual
from mpirank.ingest.files import first_bytes, open_table
from mpirank.ingest.numbering import sorted_distinct
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.tables import BadCell, Part, Table
from mpirank.ingest.text_files import TextFile
from mpirank.ingest.values import read_numbers
from mpirank.ingest.vocabulary import id_texts

_QUOTED = r'^"((?:[^"]|"")*)"$'


def read_ids(path: Path, options: ReadOptions) -> pa.LargeStringArray:
    """One id a line, in the file's order and without repeats."""
    if first_bytes(path).startswith(b"PAR1\x15"):
        raise InputError(f"{path} is a Parquet file, but text with one id a line belongs here")
    file = TextFile.at(path, options.encoding)
    file.head()  # refuses what is not text
    lines = trimmed(texts_of(list(file.lines())))
    if options.quotes:
        inside = pc.replace_substring(pc.replace_substring_regex(lines, _QUOTED, r"\1"), '""', '"')
        lines = pc.if_else(pc.match_substring_regex(lines, _QUOTED), trimmed(inside), lines)
    return distinct(take(lines, np.flatnonzero(lengths(lines))))[0]


def _title_batches(path: Path, options: ReadOptions, column: str | None) -> Iterator[dict[str, Any]]:
    table = _open(path, options)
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
    return _batches(table, {"item": item, "title": title}, options)


def read_titles(
    paths: Sequence[Path], options: ReadOptions, column: str | None
) -> tuple[pa.LargeStringArray, pa.LargeStringArray]:
    """Items and their titles. An item's commonest title that is not blank wins; of equals, the least."""
    batches = (batch for path in paths for batch in _title_batches(path, options, column))
    counted = [_counted(batch["item"], batch["title"], np.ones(len(batch["item"]))) for batch in batches]
    if not counted:
        raise InputError(f"{paths[0]} has no item with a title")
    ids, titles, counts = zip(*counted, strict=True)
    all_ids, all_titles, totals = _counted(
        pa.concat_arrays(ids), pa.concat_arrays(titles), np.concatenate(counts)
    )
    items = distinct(all_ids)[1]
    order = np.lexsort((sorted_distinct(all_titles, numeric=False)[1], -totals, items))
    best = order[np.diff(items[order], prepend=-1) > 0]
    return take(all_ids, best), take(all_titles, best)


def _counted(ids: pa.Array, titles: pa.Array, counts: np.ndarray) -> tuple[pa.Array, pa.Array, np.ndarray]:
    """Each different pair of id and title, with its total count."""
    keys = distinct(ids)[1].astype(np.int64) << 32 | distinct(titles)[1]
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return take(ids, firsts), take(titles, firsts), np.bincount(places, counts)


def read_lists(path: Path, options: ReadOptions) -> tuple[pa.LargeStringArray, pa.LargeStringArray]:
    """Users and items, grouped by user and best first: by rank, else by score, else as in the file."""
    table = _open(path, options)
    heading = table.heading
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

    batches = list(_batches(table, roles, options))
    if not batches:
        raise InputError(f"{path} has no lists")
    users, items = (pa.concat_arrays([batch[role] for batch in batches]) for role in ("user", "item"))
    keys = [np.concatenate([batch[role] for batch in batches]) for role in list(roles)[2:]]
    order = np.lexsort((*([-keys[0].astype(float)] if "score" in roles else keys), distinct(users)[1]))
    return take(users, order), take(items, order)


def _open(path: Path, options: ReadOptions) -> Table:
    try:  # these options describe the log, and this file may have another form
        table = open_table(path, replace(options, format="table", delimiter=None, header=None))
    except InputError:
        table = open_table(path, options)
    if table is None:
        raise InputError(f"{path} is empty")
    return table


def _batches(table: Table, roles: dict[str, int], options: ReadOptions) -> Iterator[dict[str, Any]]:
    """Each batch's cells by role, without the rows that lack one of the first two: texts, then numbers."""
    columns, rows_before = list(roles.values()), 0
    for batch in table.batches(columns, Part()):
        kept = np.arange(len(batch[0]))
        try:
            texts = [trimmed(id_texts(cells, role)[0]) for role, cells in zip(roles, batch[:2], strict=False)]
            for role, cells in zip(roles, texts, strict=False):
                if role != "title" and (broken := matches(cells, r"[\r\n]")).any():
                    raise BadCell(broken.argmax(), f"the {role} holds a line break; look for a stray quote")
            kept = np.flatnonzero((lengths(texts[0]) > 0) & (lengths(texts[1]) > 0))
            found = [take(cells, kept) for cells in texts]
            for role, cells in list(zip(roles, batch, strict=True))[2:]:
                found.append(read_numbers(take(cells, kept), options.decimal, role, "mend it"))
        except BadCell as bad:
            bad.row = int(kept[bad.row])
            raise table.error(Part(), rows_before, dict(zip(columns, batch, strict=True)), bad) from None
        rows_before += len(batch[0])
        if len(kept):
            yield dict(zip(roles, found, strict=True))
