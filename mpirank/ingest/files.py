"""Finding a log's files, telling their forms, and sharing them among the ranks."""

import glob
import heapq
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from mpirank.comm.base import Comm
from mpirank.errors import InputError
from mpirank.ingest.delimited import DelimitedFile
from mpirank.ingest.line_files import JsonLinesFile, ListsFile
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.tables import ParquetFile, Part, Table
from mpirank.ingest.text_files import TextFile

MIN_PART_BYTES = 2**22

_NOT_LOGS = {
    b"PK\x03\x04": "a zip archive or a spreadsheet; unpack it, or save it as CSV",
    b"\xd0\xcf\x11\xe0": "a spreadsheet; save it as CSV",
    b"\x89HDF": "an HDF5 file, but a log or a table belongs here",
    b"\xfd7zXZ": "compressed with xz; unpack it, or use gzip or zstd",
    b"BZh91AY&SY": "compressed with bzip2; unpack it, or use gzip or zstd",
}


def expand(patterns: Sequence[Path]) -> list[Path]:
    """The files that some names and patterns stand for, each once. A name that exists is no pattern."""
    found: dict[Path, Path] = {}
    for pattern in map(Path, patterns):
        try:
            names = [pattern] if pattern.exists() else sorted(glob.glob(str(pattern), recursive=True))
        except OSError as error:
            raise InputError(f"cannot read {pattern}: {error.strerror}") from None
        if not names:
            reason = "no file matches" if re.search(r"[*?[]", str(pattern)) else "there is no such file"
            raise InputError(f"cannot read {pattern}: {reason}")
        for path in map(Path, names):
            found.setdefault(path.resolve(), path)
    return list(found.values())


def first_bytes(path: Path) -> bytes:
    """How a file begins, if it is one that can be read, and more than once."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InputError(f"{path} is a folder; name its files, such as '{path}/*.csv'")
        if not stat.S_ISREG(mode):
            raise InputError(f"{path} is a pipe or a device, which cannot be read twice; save it to a file")
        with path.open("rb") as file:
            start = file.read(16)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    for mark, kind in _NOT_LOGS.items():
        if start.startswith(mark):
            raise InputError(f"{path} is {kind}")
    return start


def open_table(path: Path, options: ReadOptions) -> Table | None:
    """The file as a table, or None if it is empty."""
    if first_bytes(path).startswith(b"PAR1\x15") or path.suffix.lower() == ".parquet":
        return ParquetFile(path)
    file = TextFile.at(path, options.encoding)
    head = file.head()
    text = "".join(head).removeprefix("\ufeff").lstrip()
    if not re.search(r"[^\s,;]", text):
        return None
    if options.format == "lists":
        return ListsFile(file, head, options.delimiter)
    if re.match(r'\[\s*\{\s*"', text):
        raise InputError(f"{path} is one JSON array; write it as JSON Lines, with one object a line")
    if re.match(r'\{\s*["}]', text) or {".jsonl", ".ndjson"} & set(path.suffixes):
        return JsonLinesFile(file, head)
    return DelimitedFile(file, head, options)


def share_files(
    comm: Comm, patterns: Sequence[Path], options: ReadOptions
) -> tuple[list[tuple[Table, Part]], int]:
    """Collective. The parts of the files that this rank is to read, and about how many bytes they have."""
    with comm.together():
        paths = expand(patterns) if comm.rank == 0 else []
        listed = [(path, path.stat().st_size if path.exists() else 0) for path in paths]
    sizes = dict(comm.broadcast(listed))
    with comm.together():
        own = {path: open_table(path, options) for path in _dealt(sizes, comm.size)[comm.rank]}
    tables = {path: table for path, table in own.items() if table}
    large = [path for path in tables if tables[path].divisible and sizes[path] >= comm.size * MIN_PART_BYTES]
    shared = [table for theirs in comm.allgather([tables.pop(path) for path in large]) for table in theirs]
    parts = [(table, Part()) for table in tables.values()]
    parts += [(table, Part(comm.rank, comm.size)) for table in shared]
    return parts, sum(sizes.values()) // comm.size


def _dealt(sizes: dict[Path, int], ranks: int) -> list[list[Path]]:
    """Each file, from the largest down, goes to the rank that has the least."""
    loads = [(0, rank) for rank in range(ranks)]
    hands: list[list[Path]] = [[] for _ in range(ranks)]
    for path in sorted(sizes, key=lambda path: -sizes[path]):
        load, rank = loads[0]
        heapq.heapreplace(loads, (load + sizes[path], rank))
        hands[rank].append(path)
    return [sorted(hand) for hand in hands]
