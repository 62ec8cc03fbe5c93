"""Telling one log from another, so that no row counts twice.

A mark is a log's name, its size, and the checksums of its start, of its end and of all of it.
"""

import os
import re
import struct
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32, crc32_combine

from mpirank.comm.base import Comm
from mpirank.errors import InputError
from mpirank.ingest.formats.partitions import partition_folders
from mpirank.ingest.paths import BACKUP, size_of
from mpirank.wording import counted

Mark = list[Any]

_START_BYTES, _END_BYTES = 2**16, 2**10
_STEP_BYTES = 2**18  # stays in the processor's cache between the read and the checksum
_COPY = re.compile(rf"(?i)(\.(gz|zst|old)|{BACKUP})$")


def _name(path: Path) -> str:
    return "/".join([*partition_folders(os.path.abspath(path)), path.name])


def _checksums(path: Path, *spans: tuple[int, int]) -> list[int]:
    sums, buffer = [0] * len(spans), np.empty(_STEP_BYTES, np.uint8).data
    try:
        with path.open("rb", buffering=0) as file:
            for place, (start, stop) in enumerate(spans):
                while start < stop and (count := os.preadv(file.fileno(), [buffer[: stop - start]], start)):
                    sums[place], start = crc32(buffer[:count], sums[place]), start + count
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    return sums


def _sums_in(path: Path, size: int, start: int, stop: int) -> tuple[int, int, int]:
    """What a run of a file's bytes adds to its mark. A CRC is linear, so the runs' sums are XORed."""
    cut = min(size, _START_BYTES)
    ending = max(0, size - _END_BYTES), size * (stop == size)
    head, rest, end = _checksums(path, (0, cut * (start == 0)), (max(start, cut), stop), ending)
    return head, end, crc32_combine(head, 0, size - cut) ^ crc32_combine(rest, 0, size - stop)


def marks_of(comm: Comm, paths: list[Path]) -> dict[Path, Mark]:
    """Collective. Each rank sums an equal run of all the files' bytes."""
    sizes = comm.on_first(lambda: list(map(size_of, paths)))
    first, last = (sum(sizes) * rank // comm.size for rank in (comm.rank, comm.rank + 1))
    own = []
    with comm.together():
        for path, size in zip(paths, sizes, strict=True):
            start, stop = (min(max(place, 0), size) for place in (first, last))
            if start < stop:
                own.append((path, _sums_in(path, size, start, stop)))
            first, last = first - size, last - size
    marks: dict[Path, Mark] = {
        path: [_name(path), size, 0, 0, 0] for path, size in zip(paths, sizes, strict=True)
    }
    for path, sums in (entry for theirs in comm.allgather(own) for entry in theirs):
        marks[path][2:] = [ours ^ more for ours, more in zip(marks[path][2:], sums, strict=True)]
    return marks


def check_no_copies(paths: list[Path]) -> None:
    names = set(map(str, paths))
    for name in map(str, paths):
        if (original := _COPY.sub("", name)) != name and original in names:
            raise InputError(
                f"{name} seems to be a copy of {original}, whose rows would count twice;"
                " leave one out, or rename it if its rows are others"
            )


def held_by(sets: Sequence[tuple[str, list[Mark]]]) -> list[Mark]:
    """The marks of some named data sets, if no two of them hold the same log."""
    holders: dict[tuple[str, int], int] = {}
    for place, (name, marks) in enumerate(sets):
        for log, size, start, *_ in marks:
            if size and (other := holders.setdefault((log, start), place)) != place:
                raise InputError(
                    f"{sets[other][0]} and {name} both hold {log}, whose rows would count twice;"
                    " give one of them, and the logs that it lacks"
                )
    return [mark for _, marks in sets for mark in marks]


def new_logs(comm: Comm, marks: dict[Path, Mark], held: list[Mark]) -> list[Path]:
    """Not collective. The logs that are not among those held. Each that is held stands for one file."""
    unmet, new = defaultdict(list), []
    for mark in held:
        unmet[mark[0]].append(mark)
    for path, mark in marks.items():
        packed = (old for old in unmet[mark[0].removesuffix(".gz")] if _is_gzip_of(path, mark, old))
        if same := next(chain((old for old in unmet[mark[0]] if old == mark[: len(old)]), packed), None):
            unmet[same[0]].remove(same)
        else:
            new.append(path)
    for path in new:
        for old in unmet[marks[path][0]]:
            _check_unrelated(path, marks[path], old)
    if skipped := len(marks) - len(new):
        comm.warn(f"skipping {counted(skipped, 'log')} that the data set holds already")
    return new


def _is_gzip_of(path: Path, mark: Mark, old: Mark) -> bool:
    """Logs are often compressed once they are old. A gzip file ends in the checksum and size of what it holds."""
    if mark[0] == old[0] or mark[1] < 8:
        return False
    return _checksums(path, (mark[1] - 8, mark[1])) == [crc32(struct.pack("<II", old[-1], old[1] % 2**32))]


def _check_unrelated(path: Path, mark: Mark, old: Mark) -> None:
    """A name may be used again for other rows, but a log that begins or ends as before is the same one."""
    held = f"{path} is in the data set already"
    if mark[1] == old[1] and (mark[2] == old[2] or mark[3:4] == old[3:4]):
        raise InputError(f"{held}, but its rows have changed since; prepare all the logs again")
    if (
        mark[1]
        and old[1]
        and old[2] == (mark[2] if old[1] >= _START_BYTES else _checksums(path, (0, old[1]))[0])
    ):
        cure = "give only its new rows, or prepare all the logs again"
        raise InputError(f"{held}, but its length has changed since; {cure}")
