"""Rows as lines of CSV or TSV. A row's bytes depend on that row alone, and so not on the batch or the rank."""

import pyarrow as pa

from mpirank.arrow import text_buffers, texts_of
from mpirank.comm.base import Comm
from mpirank.storage.spreadsheets import defuse


class Lines:
    def __init__(self, schema: pa.Schema, delimiter: str) -> None:
        self._names, self._delimiter = schema.names, delimiter
        self.defused = 0  # cells

    def beginning(self) -> bytes:
        return f"{self._delimiter.join(self._names)}\n".encode()

    def encode(self, table: pa.Table) -> pa.Buffer:
        from pyarrow import csv

        for place, column in enumerate(table.columns):
            if pa.types.is_large_list(column.type):
                from pyarrow.compute import binary_join

                column = binary_join(column.cast(pa.large_list(pa.large_string())), texts_of(["|"])[0])
                table = table.set_column(place, table.column_names[place], column)
            if column.type == pa.large_string() and len(column):
                texts, count = defuse(column.combine_chunks() if column.num_chunks > 1 else column.chunk(0))
                table, self.defused = table.set_column(place, table.field(place), texts), self.defused + count
        options = csv.WriteOptions(include_header=False, delimiter=self._delimiter, quoting_style="none")
        try:
            csv.write_csv(table, sink := pa.BufferOutputStream(), options)
        except pa.ArrowInvalid:  # a cell needs quotes, and Arrow would put them around every text
            return self._with_quotes(table)
        return sink.getvalue()

    def _with_quotes(self, table: pa.Table) -> pa.Buffer:
        import pyarrow.compute as pc

        nothing, quote, delimiter, line_end = texts_of(["", '"', self._delimiter, "\n"])
        parts = []
        for column in table.columns:
            cells = pc.coalesce(column.cast(pa.large_string()), nothing).combine_chunks()
            special = pc.match_substring_regex(cells, f'["\r\n{self._delimiter}]')
            if special.true_count:
                quoted = pc.binary_join_element_wise(
                    quote, pc.replace_substring(cells, '"', '""'), quote, nothing
                )
                cells = pc.if_else(special, quoted, cells)
            parts += [cells, delimiter]
        offsets, utf8 = text_buffers(pc.binary_join_element_wise(*parts[:-1], line_end, nothing))
        return pa.py_buffer(utf8[offsets[0] : offsets[-1]])

    def ending(self, comm: Comm, start: int) -> bytes:
        return b""
