"""CSV and its like.

Arrow parses a file whose quotes all enclose whole cells within one line: it is three times as fast, and any line
can begin a rank's part. DuckDB parses the others, because Arrow would let a stray quote swallow rows.
"""

import re
import string
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mpirank.arrow import text_array, texts_of
from mpirank.errors import InputError
from mpirank.ingest import sql
from mpirank.ingest.cells.arrays import BadCell, matches, whole
from mpirank.ingest.formats.layout import STAND_IN, settle
from mpirank.ingest.formats.tables import Part, Table
from mpirank.ingest.formats.text_files import EMPTY_ROW, MAX_LINE_BYTES, TextFile
from mpirank.ingest.options import ReadOptions
from mpirank.wording import counted

_QUOTE_CURE = 'close the quote and double any " inside it, or pass --no-quotes if quotes are plain text here'


class DelimitedFile(Table):
    has_quoting = True

    def __init__(self, file: TextFile, head: list[str], options: ReadOptions) -> None:
        layout = settle(str(file.path), [head[0].removeprefix("\ufeff"), *head[1:]], options)
        self._file, self._dialect, self._lines_above = file, layout.dialect, layout.lines_above
        self._start = len("".join(head[: layout.lines_above]).encode())
        self._irregular = self._dialect.quotes and not all(map(self._is_regular, file.blocks(self._start)))
        self._trusts_quotes = bool(options.quotes)
        self.heading = layout.heading
        self.divisible = file.seekable and not self._irregular
        self.form = f"separated by {self._dialect.delimiter!r}, " + (
            f"header on line {layout.lines_above}"
            if self.heading.has_header
            else f"no header, data from line {layout.lines_above + 1}"
        )

    def _is_regular(self, block: bytes) -> bool:
        if b'"' not in block:
            return True
        if len(delimiter := self._dialect.delimiter.encode()) > 1 or delimiter == b" ":
            return False
        ends = rf"\x{delimiter.hex()}\r\n"
        cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"{ends}]*)'
        lines = text_array(np.array([0, len(block)]), block).view(pa.large_binary())
        return bool(matches(lines, rf"\A(?:{cell}[{ends}])*{cell}\z")[0])

    def batches(self, columns: Sequence[int], part: Part) -> Iterator[list[pa.Array]]:
        names = texts_of([self.heading.names[column] for column in columns])
        for batch in (self._by_duckdb if self._irregular else self._by_arrow)(columns, part):
            # Files that were joined with `cat` repeat their header, which would pass for a pair.
            if self.heading.has_header and pc.any(same := pc.equal(batch[-1], names[-1])).as_py():
                again = pc.and_(same, pc.ends_with(batch[0], names[0].as_py()))  # after any byte-order mark
                if len(rows := pc.indices_nonzero(again)):
                    bad = BadCell(rows[0].as_py(), "the header comes again; remove it, or keep files apart")
                    raise self.error(part, 0, {columns[-1]: batch[-1]}, bad)
            yield batch

    def _by_arrow(self, columns: Sequence[int], part: Part) -> Iterator[list[pa.Array]]:
        names = [str(column) for column in range(len(self.heading.names))]
        delimiter = self._dialect.delimiter.encode()
        single = delimiter.decode() if len(delimiter) == 1 else STAND_IN
        blanks = single + string.whitespace + '"' * self._dialect.quotes
        parsing = pa.csv.ParseOptions(
            delimiter=single,
            quote_char='"' if self._dialect.quotes else False,
            invalid_row_handler=lambda row: "error" if row.text.strip(blanks) else "skip",
        )
        converting = pa.csv.ConvertOptions(
            include_columns=[names[column] for column in columns],
            column_types=dict.fromkeys(names, pa.large_string()),
            check_utf8=False,  # the whole block is checked at once
        )
        for block in self._file.blocks(self._start, part.number, part.count):
            if len(delimiter) > 1:
                block = block.replace(delimiter, STAND_IN.encode())
            elif delimiter == b" ":
                block = _with_single_spaces(block)
            if not block.isascii():
                try:
                    block.decode()
                except UnicodeError:
                    raise self._file.fault() from None
            reading = pa.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1)
            try:
                table = pa.csv.read_csv(pa.BufferReader(block or b"\n"), reading, parsing, converting)
            except pa.ArrowInvalid as error:
                raise self._fault(str(error)) from None
            yield [whole(cells) for cells in table.columns]

    def _by_duckdb(self, columns: Sequence[int], part: Part) -> Iterator[list[pa.Array]]:
        tidy, backslashed = self._survey()
        with nullcontext(self._file) if tidy else self._file.tidy_copy(self._start) as file:
            if backslashed and not self._parses(file, part):
                self._dialect = replace(self._dialect, backslashes=True)
            try:
                cells = [f"c{column}" for column in range(len(self.heading.names))]
                broken = " OR ".join(f"contains({cell}, chr(10))" for cell in cells)
                selected = [f"CASE WHEN {broken} THEN [{', '.join(cells)}] END", *(cells[n] for n in columns)]
                for batch in self._query(file, ", ".join(selected), part):
                    if not self._trusts_quotes:
                        self._check_for_swallowed_rows(
                            batch.column(0).drop_null().to_pylist(), columns[:2], part
                        )
                    yield batch.columns[1:]
            except sql.Refused as error:
                raise self._fault(str(error), 0 if tidy else self._lines_above) from None

    def _check_for_swallowed_rows(self, rows: list[list[str | None]], ids: Sequence[int], part: Part) -> None:
        """Two stray quotes make one cell of all between them. Its lines then still look like rows."""
        delimiter = self._dialect.delimiter
        for row in rows:
            cells = [cell or "" for cell in row]
            first, *others = (
                line.split(delimiter) for line in delimiter.join(cells).split("\n") if line.strip()
            )
            shapes = {
                tuple(_shape(cell) for n, cell in enumerate(line) if n in ids) for line in (first, *others)
            }
            whole_rows = sum(len(line) == len(cells) for line in others)
            if (
                whole_rows > len(others) / 2
                and len(first) >= len(cells)
                and (len(shapes) == 1 or whole_rows > 2)
            ):
                place = self.place(part, 0, {column: cells[column] for column in ids})
                problem = f"a stray quote seems to swallow {counted(len(others), 'row')}"
                raise InputError(
                    f"{place}: {problem}; {_QUOTE_CURE}. Pass --quotes if it is one cell of several lines"
                )

    def _survey(self) -> tuple[bool, bool]:
        """Whether DuckDB can read the file as it is, and whether it has a backslash before a quote."""
        tidy, backslashed, line_ends = self._file.encoding == "utf-8" and self._lines_above < 2, False, set()
        for block in self._file.blocks():
            backslashed |= b"\\" in block and b'\\"' in block
            returns = b"\r" in block
            line_ends.add(returns)
            mixed = returns and not block.count(b"\r") == block.count(b"\n") == block.count(b"\r\n")
            tidy = tidy and not mixed and not EMPTY_ROW.search(block)
        return tidy and len(line_ends) == 1, backslashed

    def _parses(self, file: TextFile, part: Part) -> bool:
        try:
            return bool(list(self._query(file, "count(c0)", part)))
        except sql.Refused:
            return False

    def _query(self, file: TextFile, selected: str, part: Part) -> Iterator[pa.RecordBatch]:
        types = ", ".join(f"c{column}: 'VARCHAR'" for column in range(len(self.heading.names)))
        escape = "\\" if self._dialect.backslashes else '"'
        return sql.query(
            f"""SELECT {selected} FROM read_csv({file.sql_arguments()}, columns={{{types}}},
                auto_detect=false, strict_mode=true, comment='', header=false, max_line_size={MAX_LINE_BYTES},
                buffer_size={2 * MAX_LINE_BYTES}, skip={self._lines_above if file is self._file else 0},
                delim={sql.literal(self._dialect.delimiter)}, quote='"', escape='{escape}')""",
            part.threads,
        )

    def _fault(self, reason: str, lines_cut: int = 0) -> InputError:
        """Find the line that a parser refused. Their own numbers count from a block, or count rows."""
        width, path = len(self.heading.names), self._file.path
        if "unterminated quote" in reason and (told := re.search(r"Line: (\d+)\n.*?: \s*(.*)", reason)):
            # DuckDB's number is never too high, and the text that it shows may be of the line before.
            earliest, shown = max(int(told[1]) + lines_cut, self._lines_above + 1), False
            for number, line in enumerate(self._file.lines(), 1):
                shown = shown or (number >= earliest - 1 and line.strip().startswith(told[2].strip()))
                if shown and number >= earliest and '"' in line:
                    return InputError(f"{path}, line {number}: a stray quote; {_QUOTE_CURE}")
        for row in self._dialect.rows(self._file.lines()):
            if row.first_line > self._lines_above and len(row.cells) != width:
                cure = "mend the line, and put quotes around a cell that holds the delimiter"
                if row.last_line > row.first_line:
                    cure = _QUOTE_CURE
                elif not self.heading.has_header and self._dialect.delimiter in " \t":
                    cure = "mend the line, or pass `--format lists` for lines of `user item item ...`"
                problem = f"expected {width} cells separated by {self._dialect.delimiter!r}"
                return InputError(f"{path}, line {row.first_line}: {problem}, found {len(row.cells)}; {cure}")
        return InputError(f"cannot read {path}: {reason.splitlines()[0]}")

    def place(self, part: Part, row: int, cells: dict[int, str]) -> str:
        wanted = {column: text.split() for column, text in cells.items()}  # whatever the line ends are
        for found in self._dialect.rows(self._file.lines()):
            if found.first_line > self._lines_above and all(
                "".join(found.cells[column : column + 1]).split() == words for column, words in wanted.items()
            ):
                return f"{self._file.path}, line {found.first_line}"
        return str(self._file.path)


def _shape(cell: str) -> tuple[bool, bool, bool]:
    """What the ids of one column have in common, and words in a sentence do not."""
    return cell.isdecimal(), any(map(str.isdecimal, cell)), " " in cell


def _with_single_spaces(block: bytes) -> bytes:
    """Columns that spaces line up have runs of them between, before and after the cells."""
    while b"  " in block:
        block = block.replace(b"  ", b" ")
    return block.replace(b" \r", b"\r").replace(b" \n", b"\n").replace(b"\n ", b"\n").strip(b" ")
