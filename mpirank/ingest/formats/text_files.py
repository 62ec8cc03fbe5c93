"""A text file, compressed or not, as UTF-8 in blocks of whole lines."""

import codecs
import glob
import io
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pyarrow as pa

from mpirank.comm.job import cleanups
from mpirank.errors import InputError
from mpirank.ingest.sql import literal

MAX_LINE_BYTES = 2**23
BLOCK_BYTES = 2**22

_HEAD_BYTES, _HEAD_LINES = 2**16, 300
_NOTHING = b" \t\r\n,;" + codecs.BOM_UTF8
_COMPRESSIONS = {b"\x1f\x8b": "gzip", b"\x28\xb5\x2f\xfd": "zstd"}
_ENCODING_CURE = "name its encoding, such as `--encoding cp1252` (Excel's CSV) or `--encoding utf-16`"
EMPTY_ROW = re.compile(rb'\n(?:[ \t,;|]|"")+(?=[\r\n]|\Z)')


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    compression: str | None

    @classmethod
    def at(cls, path: Path, encoding: str | None) -> Self:
        with path.open("rb") as file:
            start = file.read(4)
        compression = next((name for mark, name in _COMPRESSIONS.items() if start.startswith(mark)), None)
        return cls(path, codecs.lookup(encoding or "utf-8").name.removesuffix("-sig"), compression)

    @property
    def seekable(self) -> bool:
        return self.encoding == "utf-8" and not self.compression

    def sql_arguments(self) -> str:
        """This file, which is UTF-8, as the first arguments of one of DuckDB's readers."""
        name = str(self.path.absolute())
        if any("\ud800" <= letter <= "\udfff" for letter in name):
            raise InputError(f"the name of {name!r} is not UTF-8; rename it")
        compression = literal(self.compression or "none")
        return f"{literal(glob.escape(name))}, compression={compression}, hive_partitioning=false"

    @contextmanager
    def _bytes(self) -> Iterator[pa.NativeFile]:
        try:
            with self.path.open("rb") as file:
                yield pa.CompressedInputStream(file, self.compression) if self.compression else file
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error}; copy or make it again") from None

    def blocks(self, start: int = 0, part: int = 0, parts: int = 1, size: int = 0) -> Iterator[bytes]:
        """The lines from a byte of the UTF-8 text on; of a seekable file, one of some equal parts."""
        with self._bytes() as stream:
            left = 2**63
            if self.seekable:
                first, last = (self._cut(stream, start, place, parts) for place in (part, part + 1))
                stream.seek(first)
                left = last - first
            else:
                stream = pa.transcoding_input_stream(pa.input_stream(stream), self.encoding, "utf-8")
            try:
                rest = b"" if self.seekable else stream.read(start)[:0]
                while more := stream.read(min(size or BLOCK_BYTES, left)):
                    left -= len(more)
                    end = more.rfind(b"\n") + 1 or more.rfind(b"\r") + 1
                    if len(rest) + (more.find(b"\n") if end else len(more)) > MAX_LINE_BYTES:
                        raise self.fault()
                    if end:
                        yield b"".join((rest, memoryview(more)[:end]))
                    rest = more[end:] if end else rest + more
            except UnicodeError:
                raise self.fault() from None
            if rest:
                yield rest

    def _cut(self, stream: io.BufferedReader, start: int, part: int, parts: int) -> int:
        """Where the first line of a part begins."""
        size = stream.seek(0, io.SEEK_END)
        guess = stream.seek(start + (size - start) * part // parts)
        if part in (0, parts):
            return guess
        line_end = re.search(rb"[\r\n]|\Z", stream.read(MAX_LINE_BYTES + 1))
        if line_end is None or line_end.start() > MAX_LINE_BYTES:
            raise self.fault()
        return guess + line_end.end()

    def start(self) -> str:
        """The first characters, however long the first line is."""
        with self._bytes() as stream:
            return stream.read(_HEAD_BYTES).decode(self.encoding, "replace").removeprefix("\ufeff")

    def mark_bytes(self) -> int:
        """The length of the byte-order mark at the start of `blocks`, if there is one."""
        with self._bytes() as stream:
            return len(codecs.BOM_UTF8) * stream.read(4).decode(self.encoding, "replace").startswith("\ufeff")

    def head(self) -> list[str]:
        """The first lines, with their line ends and any byte-order mark."""
        lines: list[bytes] = []
        for block in self.blocks(size=_HEAD_BYTES):
            lines += block.splitlines(keepends=True)[:_HEAD_LINES]
            if len(lines) >= _HEAD_LINES or sum(not line.isspace() for line in lines[-50:]) > 20:
                break
        if not b"".join(lines[:_HEAD_LINES]).strip(_NOTHING) and any(
            block.strip(_NOTHING) for block in self.blocks()
        ):
            raise InputError(f"{self.path} begins with {_HEAD_LINES} empty lines or more; remove them")
        try:
            head = [line.decode() for line in lines[:_HEAD_LINES]]
        except UnicodeError:
            raise self.fault() from None
        for number, line in enumerate(head, 1):
            if "\0" in line:
                raise InputError(f"{self.path}, line {number}: a NUL byte; remove it, or {_ENCODING_CURE}")
        return head

    def lines(self) -> Iterator[str]:
        """Slow: for short files, and to find the line of an error."""
        with self._bytes() as stream:
            text = io.TextIOWrapper(stream, self.encoding, errors="surrogateescape")
            number = 0
            try:
                for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES + 1), ""), 1):
                    if len(line.encode()) > MAX_LINE_BYTES:
                        limit = f"a line may have {MAX_LINE_BYTES >> 20} MiB at most"
                        raise InputError(f"{self.path}, line {number}: {limit}; is this a log?")
                    yield line.removeprefix("\ufeff")
            except UnicodeError:
                place = f"{self.path}, line {max(number, 1)}"
                raise InputError(f"{place}: this is not {self.encoding} text; {_ENCODING_CURE}") from None

    def fault(self, otherwise: object = "it is not text") -> InputError:
        """The error for a file that a reader has refused."""
        try:
            for _ in self.lines():
                pass
        except InputError as error:
            return error
        return InputError(f"cannot read {self.path}: {otherwise}")

    @contextmanager
    def tidy_copy(self, start: int = 0) -> Iterator["TextFile"]:
        """The same lines in UTF-8, with one kind of line end and with no line of spaces or delimiters alone."""
        with tempfile.NamedTemporaryFile(prefix="mpirank-") as copy:
            cleanups.append(discard := Path(copy.name).unlink)
            try:
                for block in self.blocks(start):
                    lines = b"\n" + block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
                    copy.write(EMPTY_ROW.sub(b"\n", lines)[1:])
                copy.flush()
                yield TextFile(Path(copy.name), "utf-8", None)
            finally:
                cleanups.remove(discard)
