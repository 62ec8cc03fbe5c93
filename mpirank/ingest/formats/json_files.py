"""JSON Lines, and one JSON array of objects. A nested key is a column with dots in its name."""

import json
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import count, islice
from typing import Any

import pyarrow as pa

from mpirank.errors import InputError
from mpirank.ingest import sql
from mpirank.ingest.cells.arrays import flags
from mpirank.ingest.formats.columns import Heading
from mpirank.ingest.formats.tables import Part, Table
from mpirank.ingest.formats.text_files import TextFile

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str)


def _paths(record: dict[str, Any]) -> Iterator[tuple[str, ...]]:
    for key, value in record.items():
        yield from ((key, *rest) for rest in _paths(value)) if isinstance(value, dict) else [(key,)]


class JsonFile(Table):
    def __init__(self, file: TextFile, is_array: bool) -> None:
        self._file, self._is_array, self._start = file, is_array, file.mark_bytes()
        self.form = "a JSON array" if is_array else "JSON Lines"
        head = [] if is_array else file.head()
        self._tidy = file.encoding == "utf-8" and not self._start and not "".join(head[:1]).endswith("\r")
        records = self._first_of_the_array() if is_array else map(self._record, count(1), head)
        self._paths = list({path: None for record in records for path in _paths(record)})
        self.heading = Heading(str(file.path), tuple(map(".".join, self._paths)))

    def _first_of_the_array(self) -> Iterator[dict[str, Any]]:
        text, place = self._file.start(), 0
        with suppress(ValueError, RecursionError):  # the start of the file ends within an object
            while True:
                record, place = _DECODER.raw_decode(text, text.index("{", place))
                yield record

    def _record(self, number: int, line: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(record := _DECODER.decode(line.removeprefix("\ufeff").strip() or "{}"), dict):
                return record
        raise InputError(f"{self._file.path}, line {number}: each line must be one whole JSON object")

    def _query(self, file: TextFile, columns: Sequence[int]) -> str:
        paths = [self._paths[column] for column in columns]
        keys = {path[0]: f"c{place}" for place, path in enumerate(paths)}
        pointers = (
            "".join(f"/{key.replace('~', '~0').replace('/', '~1')}" for key in path[1:]) for path in paths
        )
        cells = [
            f"({keys[path[0]]} -> {sql.literal(pointer)})" if pointer else keys[path[0]]
            for path, pointer in zip(paths, pointers, strict=True)
        ]
        # An id written 1.10 or 1e5 has lost its spelling by now. The first two columns are the ids.
        respelled = " OR ".join(
            rf"json_type({cell}) IN ('DOUBLE', 'ARRAY', 'OBJECT')"
            rf" AND NOT regexp_full_match({cell}::VARCHAR, '-?\d+|-?\d{{1,15}}\.0')"
            for cell in cells[:2]
        )
        texts, types = (f"{cell} ->> '$'" for cell in cells), (f"{sql.literal(key)}: 'JSON'" for key in keys)
        form = "array" if self._is_array else "newline_delimited"
        return f"""SELECT coalesce({respelled}, false), {", ".join(texts)}
            FROM read_json({file.sql_arguments()}, format='{form}', records=true, columns={{{", ".join(types)}}})
            AS log({", ".join(keys.values())})"""

    def batches(self, columns: Sequence[int], part: Part) -> Iterator[list[pa.Array]]:
        with nullcontext(self._file) if self._tidy else self._file.tidy_copy(self._start) as file:
            rows_before = 0
            try:
                for batch in sql.query(self._query(file, columns), part.threads):
                    if (bad := flags(batch.column(0))).any():
                        place = self.place(part, rows_before + int(bad.argmax()), {})
                        raise InputError(f"{place}: an id must be text in quotes, or a whole number")
                    rows_before += len(batch)
                    yield batch.columns[1:]
            except sql.Refused as error:
                for number, line in enumerate(() if self._is_array else self._file.lines(), 1):
                    self._record(number, line)
                raise InputError(f"cannot read {self._file.path}: {str(error).splitlines()[0]}") from None

    def place(self, part: Part, row: int, cells: dict[int, str]) -> str:
        if self._is_array:
            return f"{self._file.path}, object {row + 1}"
        filled = (number for number, line in enumerate(self._file.lines(), 1) if line.strip())
        return f"{self._file.path}, line {next(islice(filled, row, None))}"
