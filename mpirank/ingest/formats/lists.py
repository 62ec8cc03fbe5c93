"""Lines of `user item item ...`."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import take, text_array
from mpirank.errors import InputError
from mpirank.ingest.cells.arrays import lengths, numbers
from mpirank.ingest.formats.columns import Heading
from mpirank.ingest.formats.tables import Part, Table
from mpirank.ingest.formats.text_files import TextFile


class ListsFile(Table):
    form = "lists"

    def __init__(self, file: TextFile, head: list[str], delimiter: str | None) -> None:
        self._file, self._delimiter = file, delimiter
        self._start = file.mark_bytes()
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
