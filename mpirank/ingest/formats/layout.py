"""Settling a delimited file's delimiter and header from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

from mpirank.errors import InputError
from mpirank.ingest.formats.columns import Heading, are_places, roles_named
from mpirank.ingest.formats.text_files import MAX_LINE_BYTES
from mpirank.ingest.options import ReadOptions

STAND_IN = "\x1f"  # for a delimiter of several bytes, where a parser takes only one

_RARE_IN_CELLS = ("\t", "::")
_DELIMITERS = (*_RARE_IN_CELLS, ",", ";", "|", " ")
_MAX_TITLE_ROWS = 20


@dataclass(frozen=True)
class Row:
    first_line: int  # from 1
    last_line: int
    cells: list[str]

    def filled(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quotes: bool
    backslashes: bool = False  # a quote inside quotes is \" and not ""

    def rows(self, lines: Iterable[str]) -> Iterator[Row]:
        """Slow: the rows that are not empty, with their cells trimmed."""
        csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_LINE_BYTES))
        if len(self.delimiter) > 1:
            lines = (line.replace(self.delimiter, STAND_IN) for line in lines)
        reader = csv.reader(
            map(str.strip, lines) if self.delimiter == " " else lines,
            delimiter=self.delimiter if len(self.delimiter) == 1 else STAND_IN,
            quoting=csv.QUOTE_MINIMAL if self.quotes else csv.QUOTE_NONE,
            escapechar="\\" if self.backslashes else None,
            skipinitialspace=True,
        )
        first_line = 1
        try:
            for cells in reader:
                if any(trimmed := [cell.strip() for cell in cells]):
                    yield Row(first_line, reader.line_num, trimmed)
                first_line = reader.line_num + 1
        except csv.Error:  # a quote that never closes has made one cell of all the rest
            yield Row(first_line, reader.line_num, ["..."])


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    heading: Heading
    lines_above: int  # the title and the header


def settle(source: str, head: list[str], options: ReadOptions) -> Layout:
    if re.fullmatch(r"sep=.\s*", head[0]):  # a hint for Excel
        head = ["\n", *head[1:]]
    delimiters = [options.delimiter] if options.delimiter else _DELIMITERS
    dialects = [Dialect(mark, options.quotes is not False and mark != "::") for mark in delimiters]
    readings = cache(lambda: {dialect: list(dialect.rows(head)) for dialect in dialects})
    for dialect in dialects if options.header is not False else ():
        header = _usual_header(list(islice(dialect.rows(head), _MAX_TITLE_ROWS)), options)
        # A title such as "Sales by user and item" is no header for a file that has commas.
        if header and (
            dialect.delimiter != " "
            or not _fitting(readings())
            or _alike(readings()[dialect], len(header.cells))
        ):
            return Layout(dialect, Heading(source, tuple(header.cells), is_line=True), header.last_line)

    dialect = _likeliest(source, readings())
    rows = readings()[dialect]
    start = next(place for place, row in enumerate(rows) if row.filled() > 1 or row is rows[-1])
    first, has_header = rows[start], options.header
    below = [row.cells for row in rows[start + 1 :]]
    by_place = has_header is None or not (options.user or options.item)  # else they are chosen by those names
    if (
        by_place
        and are_places(first.cells)
        and (has_header or (has_header is None and _unlike_numbers(below)))
    ):
        return Layout(dialect, Heading.numbered(source, len(first.cells), below), first.last_line)
    if has_header is None:
        has_header = _looks_like_header(rows[start:], options)
    if has_header:
        return Layout(dialect, Heading(source, tuple(first.cells), is_line=True), first.last_line)
    # A lone word above the data may be a row that lost its delimiter, so only a phrase passes for a title.
    first = next(row for row in rows if row is first or len(row.cells) > 1 or not _is_phrase(row.cells[0]))
    cells = (row.cells for row in rows if row.first_line >= first.first_line)
    return Layout(dialect, Heading.numbered(source, _usual_width(rows)[0], cells), first.first_line - 1)


def _unlike_numbers(rows: list[list[str]]) -> bool:
    """Whether some column of these rows has no whole number, so that one above it can only be its name."""
    columns = ([cell for cell in column if cell] for column in zip(*rows, strict=False))
    return any(len(cells) >= 5 and not any(map(str.isdecimal, cells)) for cells in columns)


def _is_phrase(text: str) -> bool:
    return bool(re.search(r"^#|[^\W\d]{2} ", text))


def _usual_header(rows: list[Row], options: ReadOptions) -> Row | None:
    """The row that names the item and the user or title, if what is above it can be a title."""
    for place, row in enumerate(rows):
        roles = roles_named(row.cells, options) if row.filled() > 1 else set()
        if "item" in roles and roles & {"user", "title"}:
            full_rows = [above for above in rows[:place] if above.filled() >= row.filled()]
            return row if all(_is_phrase(" ".join(above.cells[:1])) for above in full_rows) else None
    return None


def _usual_width(rows: list[Row]) -> tuple[int, float]:
    """The commonest number of cells above 1, and the share of the rows that have it."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1).most_common(1)
    return (widths[0][0], widths[0][1] / len(rows)) if widths else (1, 0.0)


def _alike(rows: list[Row], width: int) -> bool:
    return all(len(row.cells) == width for row in rows)


def _fitting(readings: dict[Dialect, list[Row]]) -> dict[Dialect, tuple[bool, bool, int]]:
    """The dialects, spaces aside, that split half of the rows alike; each with a mark for how well."""
    shapes = {dialect: _usual_width(rows) for dialect, rows in readings.items() if dialect.delimiter != " "}
    return {
        dialect: (share > 0.9, dialect.delimiter == "\t", width + (dialect.delimiter in _RARE_IN_CELLS))
        for dialect, (width, share) in shapes.items()
        if share >= 0.5
    }


def _likeliest(source: str, readings: dict[Dialect, list[Row]]) -> Dialect:
    marks = _fitting(readings)
    best = [dialect for dialect in marks if marks[dialect] == max(marks.values())]
    best = best or [dialect for dialect, rows in readings.items() if _usual_width(rows)[1] >= 0.5]
    spaces = next((dialect for dialect in readings if dialect.delimiter == " "), None)
    if spaces and best == [replace(spaces, delimiter=",")] and _alike(readings[best[0]], 2):
        best += [spaces] * (_alike(readings[spaces], 3) or _alike(readings[spaces], 4))  # as in `1 2 4,5`
    if len(best) > 1:
        rivals = " or ".join(repr(dialect.delimiter) for dialect in best)
        raise InputError(f"{source}: its cells could be separated by {rivals}; choose with --delimiter")
    if not best:
        raise InputError(
            f"{source}: cannot find two or more columns in its first lines; name what separates them with"
            " --delimiter, or pass `--format lists` for lines of `user item item ...`"
        )
    return best[0]


def _looks_like_header(rows: list[Row], options: ReadOptions) -> bool:
    """Whether the first row has no number, and has a known name or a word above a column with digits."""
    first = rows[0].cells
    if any(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in first):
        return False
    for place, cell in enumerate(first):
        below = [row.cells[place] for row in rows[1:] if len(row.cells) == len(first) and row.cells[place]]
        if cell and below and not re.search(r"\d", cell) and all(re.search(r"\d", text) for text in below):
            return True
    return bool(roles_named(first, options))
