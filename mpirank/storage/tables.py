"""Tables of results. Each rank encodes its rows a batch at a time, and writes them at its own place in one file.

That place is known only when the ranks before it have finished, so all but rank 0 keep their bytes in a spool.
"""

import itertools
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.data import Share
from mpirank.storage.lines import Lines
from mpirank.storage.outputs import replacing
from mpirank.wording import counted

if TYPE_CHECKING:
    from mpirank.storage.row_groups import RowGroups

_DELIMITERS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*_DELIMITERS, ".parquet")

_BYTES_AT_A_TIME = 2**23


def _form_of(path: Path | None, schema: pa.Schema) -> "Lines | RowGroups":
    if delimiter := _DELIMITERS.get(path.suffix.lower() if path else ".csv"):
        return Lines(schema, delimiter)
    from mpirank.storage.row_groups import RowGroups

    return RowGroups(schema)


def write_table(comm: Comm, path: Path | None, batches: Iterable[pa.Table]) -> None:
    """Collective. Write to a file, or as CSV to stdout. Every rank has the same number of batches, 1 or more."""
    remaining = iter(batches)
    first = next(remaining)  # a refused question leaves not even a header behind
    form, size = _form_of(path, comm.broadcast(first.schema)), 0
    with replacing(comm, path) if path else nullcontext() as partial, ExitStack() as files:

        def write(part: bytes | pa.Buffer) -> int:
            file.write(part)
            file.flush()  # a full disk must show here, where all ranks hear of it
            return len(part)

        with comm.together():
            if comm.rank > 0:
                file: IO[bytes] = tempfile.TemporaryFile(dir=partial and partial.parent)  # noqa: SIM115
            else:
                file = partial.open("wb") if partial else sys.stdout.buffer
            if partial or comm.rank > 0:
                files.callback(_abandon, file)
            size += write(form.beginning() if comm.rank == 0 else b"")
        header_size = size
        for batch in itertools.chain([first], remaining):
            with comm.timed("io"), comm.together():
                size += write(form.encode(batch)) if len(batch) else 0
        with comm.timed("io"):
            start = Share.of(comm, size).start
            ending = form.ending(comm, start + header_size)
            with comm.together():
                size += write(ending)
                if partial and comm.rank == 0:
                    file.close()
            spooled = size if comm.rank > 0 else 0
            if not partial:
                _print_spools(comm, file, spooled)
            elif comm.size > 1:
                _place_spools(comm, file, spooled, partial, start)
    if isinstance(form, Lines) and (defused := comm.total(form.defused)):
        cells = counted(defused, "cell")
        comm.warn(f"{cells} that a spreadsheet would run got a leading apostrophe; Parquet keeps text exact")


def _abandon(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing repeats a write that failed, which has been told already
        file.close()


def _place_spools(comm: Comm, spool: IO[bytes], size: int, path: Path, start: int) -> None:
    """Collective. Move each spool to its place, end first, so that it can give back its room on the way."""

    def pieces() -> Iterator[tuple[int, bytes]]:
        for place in reversed(range(0, size, _BYTES_AT_A_TIME)):
            spool.seek(place)
            piece = spool.read(min(_BYTES_AT_A_TIME, size - place))
            spool.truncate(place)
            yield place, piece

    with comm.shared_file(path) as write_at:
        for place, piece in comm.in_step(pieces(), (0, b"")):
            write_at(start + place, np.frombuffer(piece, np.uint8))


def _print_spools(comm: Comm, file: IO[bytes], size: int) -> None:
    """Collective. Rank 0 has stdout as its file, and gets the others' spools a piece at a time."""

    def arriving() -> Iterator[np.ndarray]:
        for rank, total in enumerate(sizes):
            for place in range(0, total, _BYTES_AT_A_TIME):
                comm.exchange([], [(rank, piece := np.empty(min(_BYTES_AT_A_TIME, total - place), np.uint8))])
                yield piece

    sizes = comm.allgather(size)
    with comm.together():
        if comm.rank > 0:
            file.seek(0)
            while part := file.read(_BYTES_AT_A_TIME):
                comm.exchange([(0, np.frombuffer(part, np.uint8))], [])
        else:
            pieces = arriving()
            try:
                for piece in pieces:
                    file.write(piece.data)
            finally:
                deque(pieces, 0)  # after a failed write, the other ranks must still get rid of their pieces
