"""One Parquet file from row groups that different ranks have encoded.

A row group's pages do not say where they are. Only the footer does, so Arrow writes each batch as a file of its
own, the pages are kept as they are, and the footers are merged with their offsets moved.
"""

from io import BytesIO

import pyarrow as pa
from pyarrow import parquet

from mpirank.comm.base import Comm
from mpirank.storage import thrift

_MARK = b"PAR1"
_LENGTH_BYTES = 4
_REPETITIVE = ("rank", "source", "title")

# The numbers of fields in parquet.thrift.
_ROWS, _GROUPS = 3, 4  # of FileMetaData
_CHUNKS, _GROUP_OFFSET, _ORDINAL = 1, 5, 7  # of RowGroup
_CHUNK_OFFSET, _CHUNK_METADATA = 2, 3  # of ColumnChunk
_PAGE_OFFSETS = 9, 10, 11  # of ColumnMetaData


class RowGroups:
    """Encodes one rank's batches, whose bytes are to follow each other in the file."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema = schema
        self._footers: list[tuple[int, bytes]] = []  # each with where its pages begin among this rank's
        self._size = 0

    def _pages_and_footer(self, *tables: pa.Table) -> tuple[pa.Buffer, bytes]:
        sink, repetitive = (
            pa.BufferOutputStream(),
            [name for name in self._schema.names if name in _REPETITIVE],
        )
        # A page index would hold offsets outside the footer.
        with parquet.ParquetWriter(
            sink, self._schema, use_dictionary=repetitive, write_page_index=False
        ) as writer:
            for table in tables:
                writer.write_table(table)
        file = sink.getvalue()
        stop = len(file) - len(_MARK) - _LENGTH_BYTES
        start = stop - int.from_bytes(file[stop : stop + _LENGTH_BYTES].to_pybytes(), "little")
        return file[len(_MARK) : start], file[start:stop].to_pybytes()

    def beginning(self) -> bytes:
        return _MARK

    def encode(self, table: pa.Table) -> pa.Buffer:
        pages, footer = self._pages_and_footer(table)
        self._footers.append((self._size, footer))
        self._size += len(pages)
        return pages

    def ending(self, comm: Comm, start: int) -> bytes:
        """Collective. The footer, on the last rank. This rank's bytes are in the file from `start` on."""
        rows, groups = 0, []
        for place, footer in self._footers:
            fields = thrift.read(BytesIO(footer))
            rows += fields[_ROWS][1]
            groups += [_moved(group, start + place - len(_MARK)) for group in _elements(fields, _GROUPS)]
        rows, by_rank = comm.total(rows), comm.alltoall([*[[]] * (comm.size - 1), groups])
        if comm.rank < comm.size - 1:
            return b""
        fields = thrift.read(BytesIO(self._pages_and_footer()[1]))
        fields[_ROWS] = thrift.I64, rows
        fields[_GROUPS] = thrift.LIST, (thrift.STRUCT, [group for theirs in by_rank for group in theirs])
        footer = thrift.written(fields)
        return footer + len(footer).to_bytes(_LENGTH_BYTES, "little") + _MARK


def _elements(fields: thrift.Struct, number: int) -> list[thrift.Struct]:
    _, (_, elements) = fields[number]
    return elements


def _moved(group: thrift.Struct, distance: int) -> bytes:
    def move(fields: thrift.Struct, *numbers: int) -> None:
        for number in fields.keys() & numbers:
            if offset := fields[number][1]:  # 0 stands for none
                fields[number] = thrift.I64, offset + distance

    group.pop(_ORDINAL, None)  # it is optional, and has only 16 bits
    move(group, _GROUP_OFFSET)
    for chunk in _elements(group, _CHUNKS):
        move(chunk, _CHUNK_OFFSET)
        move(chunk[_CHUNK_METADATA][1], *_PAGE_OFFSETS)
    return thrift.written(group)
