"""Tables of results. Each rank makes its part a batch at a time; the parts stream into one file in rank order."""

import itertools
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from mpirank.arrow import texts_of
from mpirank.comm.base import Comm
from mpirank.storage.outputs import replacing
from mpirank.storage.spreadsheets import defuse
from mpirank.wording import counted

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*_DELIMITERS, ".parquet")


class _Text:
    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self.defused = 0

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

        def written(quoting: str) -> pa.Buffer:
            sink = pa.BufferOutputStream()
            options = csv.WriteOptions(include_header=False, delimiter=self._delimiter, quoting_style=quoting)
            csv.write_csv(table, sink, options)
            return sink.getvalue()

        try:
            return written("none")
        except pa.ArrowInvalid:  # Arrow quotes either every text or none
            return written("needed")

    @contextmanager
    def writer(self, file: IO[bytes], schema: pa.Schema) -> Iterator[Callable[[pa.Buffer], object]]:
        file.write(f"{self._delimiter.join(schema.names)}\n".encode())
        yield file.write


class _Parquet:
    defused = 0

    def encode(self, table: pa.Table) -> pa.Buffer:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        return sink.getvalue()

    @contextmanager
    def writer(self, file: IO[bytes], schema: pa.Schema) -> Iterator[Callable[[pa.Buffer], object]]:
        from pyarrow import parquet

        repetitive = [field.name for field in schema if field.name in ("rank", "source", "title")]
        with parquet.ParquetWriter(file, schema, use_dictionary=repetitive) as writer:
            yield lambda part: writer.write_table(pa.ipc.open_stream(part).read_all())


def write_table(comm: Comm, path: Path | None, batches: Iterable[pa.Table]) -> None:
    """Collective. Write to a file, or as CSV to stdout. Every rank has the same number of batches, 1 or more."""
    suffix = path.suffix.lower() if path else ".csv"
    form = _Text(_DELIMITERS[suffix]) if suffix in _DELIMITERS else _Parquet()
    remaining = iter(batches)
    first = next(remaining)  # a refused question leaves not even a header behind
    with replacing(comm, path) if path else nullcontext() as partial, ExitStack() as files:
        with comm.together():
            if comm.rank == 0:
                file = files.enter_context(partial.open("wb")) if partial else sys.stdout.buffer
                write = files.enter_context(form.writer(file, first.schema))
            else:
                spool = files.enter_context(tempfile.TemporaryFile(dir=partial.parent if partial else None))
                write = spool.write
        sizes = []
        for batch in itertools.chain([first], remaining):
            with comm.timed("io"), comm.together():
                if len(batch):
                    sizes.append(len(part := form.encode(batch)))
                    write(part)
                    if comm.rank > 0:
                        spool.flush()  # a full disk must show here, not while rank 0 waits for the part
        arriving = _sent_to_first(comm, sizes, None if comm.rank == 0 else spool)
        with (
            comm.timed("io"),
            comm.together(),
        ):  # spools stay until all is written, so the room needed is fixed
            try:
                for part in arriving:
                    write(part)
            finally:
                deque(arriving, 0)  # after a failed write, the other ranks must still get rid of their parts
        with comm.together():
            files.close()
    if defused := comm.total(form.defused):
        cells = counted(defused, "cell")
        comm.warn(f"{cells} that a spreadsheet would run got a leading apostrophe; Parquet keeps text exact")


def _sent_to_first(comm: Comm, sizes: list[int], spool: IO[bytes] | None) -> Iterator[pa.Buffer]:
    """Collective. Rank 0 gets the parts in the other ranks' spools, one in memory at a time."""
    all_sizes = comm.alltoall([sizes, *[[]] * (comm.size - 1)])
    if spool:
        spool.seek(0)
        for size in sizes:
            comm.exchange([(0, np.frombuffer(spool.read(size), np.uint8))], [])
    for rank in range(1, comm.size):
        for size in all_sizes[rank]:
            comm.exchange([], [(rank, part := np.empty(size, np.uint8))])
            yield pa.py_buffer(part)
