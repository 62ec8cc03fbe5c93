"""Finding a log's files and telling their forms."""

import glob
import re
import stat
from collections.abc import Sequence
from pathlib import Path

from mpirank.errors import InputError
from mpirank.ingest.formats.delimited import DelimitedFile
from mpirank.ingest.formats.line_files import JsonLinesFile, ListsFile
from mpirank.ingest.formats.tables import ParquetFile, Table
from mpirank.ingest.formats.text_files import TextFile
from mpirank.ingest.options import ReadOptions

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
