"""The text forms that have no delimited columns: JSON Lines, and lines of `user item item ...`."""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import take, text_array
from mpirank.errors import InputError
from mpirank.ingest import sql
from mpirank.ingest.cells.arrays import flags, lengths, numbers
from mpirank.ingest.formats.columns import Heading
from mpirank.ingest.formats.tables import Part, Table
from mpirank.ingest.formats.text_files import TextFile


def _mark_bytes(head: list[str]) -> int:
    return len(codecs.BOM_UTF8) * head[0].startswith("\ufeff")


class ListsFile(Table):
    form = "lists"

    def __init__(self, file: TextFile, head: list[str], delimiter: str | None) -> None:
        self._file, self._delimiter = file, delimiter
        self._start = _mark_bytes(head)
        self.heading = Heading.numbered(str(file.path), 2)
        self.divisible = file.seekable
        lines = [line for line in head if line.strip()]
        if not delimiter and sum(bool(re.search("[,;]", line)) for line in lines) > len(lines) / 2:
            raise InputError(
                f"{file.path}: lists are separated by spaces, but its lines have commas or semicolons;"
                " say which separates with `--delimiter ','` or `--delimiter space`"
            )

    def batches(self, columns: Sequence[int], part: Part) -> Iterator[list[pa.Array]]:
        for block in self._file.blocks(self._start, part.number, part.count):
            text = text_array(np.array([0, len(block)]), block.replace(b"\r", b"\n"))
            try:
                text.validate(full=True)
            except pa.ArrowInvalid:
                raise self._file.fault() from None
            lines = pc.split_pattern(text, "\n").flatten()
            if self._delimiter in (None, " "):
                lists = pc.ascii_split_whitespace(pc.ascii_trim_whitespace(lines))
            else:
                lists = pc.split_pattern(lines, self._delimiter)
            cells, starts = lists.flatten(), numbers(lists.offsets)
            is_item = lengths(cells) > 0  # a spreadsheet pads the short lines
            is_item[starts[:-1]] = False
            users = np.repeat(starts[:-1], np.diff(starts))[is_item]
            pair = take(cells, users), take(cells, np.flatnonzero(is_item))
            yield [pair[column] for column in columns]

    def place(self, part: Part, row: int, cells: dict[int, str]) -> str:
        for number, line in enumerate(self._file.lines(), 1):
            if all(text in line for text in cells.values()):
                return f"{self._file.path}, line {number}"
        return str(self._file.path)


class JsonLinesFile(Table):
    form = "JSON Lines"

    def __init__(self, file: TextFile, head: list[str]) -> None:
        self._file, self._start = file, _mark_bytes(head)
        self._tidy = file.encoding == "utf-8" and not self._start and not head[0].endswith("\r")
        records = (self._record(number, line) for number, line in enumerate(head, 1))
        self.heading = Heading(str(file.path), tuple({key: None for record in records for key in record}))

    def _record(self, number: int, line: str) -> dict[str, Any]:
        try:
            record = json.loads(line.removeprefix("\ufeff").strip() or "{}", parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise InputError(f"{self._file.path}, line {number}: each line must be one whole JSON object")
        return record

    def batches(self, columns: Sequence[int], part: Part) -> Iterator[list[pa.Array]]:
        keys = [sql.literal(self.heading.names[column]) for column in columns]
        names = [f"c{place}" for place in range(len(keys))]
        # An id written 1.10 or 1e5 has lost its spelling by now. The first two columns are the ids.
        respelled = " OR ".join(
            rf"json_type({name}) IN ('DOUBLE', 'ARRAY', 'OBJECT')"
            rf" AND NOT regexp_full_match({name}::VARCHAR, '-?\d+|-?\d{{1,15}}\.0')"
            for name in names[:2]
        )
        with nullcontext(self._file) if self._tidy else self._file.tidy_copy(self._start) as file:
            query = f"""SELECT coalesce({respelled}, false), {", ".join(f"{name} ->> '$'" for name in names)}
                FROM read_json({file.sql_arguments()}, format='newline_delimited', records=true,
                    columns={{{", ".join(f"{key}: 'JSON'" for key in keys)}}}) AS log({", ".join(names)})"""
            rows_before = 0
            try:
                for batch in sql.query(query, part.threads):
                    if (bad := flags(batch.column(0))).any():
                        place = self.place(part, rows_before + int(bad.argmax()), {})
                        raise InputError(f"{place}: an id must be text in quotes, or a whole number")
                    rows_before += len(batch)
                    yield batch.columns[1:]
            except sql.Refused as error:
                for number, line in enumerate(self._file.lines(), 1):
                    self._record(number, line)
                raise InputError(f"cannot read {self._file.path}: {str(error).splitlines()[0]}") from None

    def place(self, part: Part, row: int, cells: dict[int, str]) -> str:
        filled = (number for number, line in enumerate(self._file.lines(), 1) if line.strip())
        return f"{self._file.path}, line {next(number for n, number in enumerate(filled) if n == row)}"
