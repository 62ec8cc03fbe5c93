"""Telling a file's form."""

import re
import stat
from pathlib import Path

from mpirank.errors import InputError
from mpirank.ingest.formats.delimited import DelimitedFile
from mpirank.ingest.formats.json_files import JsonFile
from mpirank.ingest.formats.lists import ListsFile
from mpirank.ingest.formats.partitions import with_partitions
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


def first_bytes(path: Path) -> bytes:
    """How a file begins, if it is one that can be read, and more than once."""
    try:
        mode = path.stat().st_mode
        if stat.S_ISDIR(mode):
            raise InputError(f"{path} is a folder, but one file belongs here")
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
    table = _open_file(path, options)
    return table and with_partitions(table, path)


def _open_file(path: Path, options: ReadOptions) -> Table | None:
    if first_bytes(path).startswith(b"PAR1\x15") or path.suffix.lower() == ".parquet":
        return ParquetFile(path)
    file = TextFile.at(path, options.encoding)
    if re.match(r'\s*\[\s*\{\s*"', file.start()):
        return JsonFile(file, is_array=True)
    head = file.head()
    text = "".join(head).removeprefix("\ufeff").lstrip()
    if not re.search(r"[^\s,;]", text) or re.fullmatch(r"\[\s*\]\s*", text):
        return None
    if options.format == "lists":
        return ListsFile(file, head, options.delimiter)
    if re.match(r'\{\s*["}]', text) or {".jsonl", ".ndjson"} & set(path.suffixes):
        return JsonFile(file, is_array=False)
    return DelimitedFile(file, head, options)
