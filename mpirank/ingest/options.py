"""How to read a log, defined once for the command line and the Python API."""

import io
import math
import re
from dataclasses import dataclass
from typing import Any, Self

from mpirank.errors import InputError
from mpirank.settings import Settings, setting

NO_COLUMN = "none"
MEMORY_LIMIT = "1GB"

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_TEXT_OR_NUMBER = ("user", "item", "value", "time", "memory_limit")


def _text(text: str, metavar: str) -> Any:
    return setting(None, str, text, metavar=metavar)


@dataclass(kw_only=True, eq=False)
class ReadOptions(Settings):
    """What is None follows from the log. A column is a name in any letter case, or a position from 1."""

    method = "reading data"

    user: str | None = _text("The log's column of users: a name, or a position from 1.", "COL")
    item: str | None = _text("Its column of items.", "COL")
    value: str | None = _text("Its column of ratings or counts, or none; 0 or less is dropped.", "COL|none")
    time: str | None = _text("Its column of times, or none.", "COL|none")
    min_value: float | None = setting(None, float, "Drop the rows with a lower value.")
    min_user_count: int | None = setting(None, int, "Keep users with so many items or more.", 0, 2**31 - 1)
    min_item_count: int | None = setting(None, int, "Keep items with so many users or more.", 0, 2**31 - 1)
    format: str | None = setting(None, ("table", "lists"), "lists: each line is `user item item ...`.")
    delimiter: str | None = _text("What separates the cells, such as ';' or tab.", "S")
    header: bool | None = setting(None, bool, "Whether the first row names the columns.")
    quotes: bool | None = setting(None, bool, 'Whether " encloses cells, as usual, or is plain text.')
    encoding: str | None = _text("Such as cp1252 or utf-16.  [default: utf-8]", "NAME")
    decimal: str | None = setting(None, (".", ","), "The decimal mark in values.")
    time_format: str | None = _text("day-first, month-first, or such as '%d.%m.%Y %H:%M'.", "FORMAT")
    memory_limit: str | None = _text(
        f"For each rank of `prepare`; the rest spills to the output's folder.  [default: {MEMORY_LIMIT}]",
        "SIZE",
    )

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        as_text = {name: str(values[name]) for name in _TEXT_OR_NUMBER if type(values.get(name)) is int}
        return super().checked(values | as_text)

    def __post_init__(self) -> None:
        if self.delimiter:
            self.delimiter = _DELIMITER_NAMES.get(self.delimiter.lower(), self.delimiter)
            if len(self.delimiter.encode(errors="replace")) > 4 or re.search('["\r\n\0]', self.delimiter):
                raise InputError("--delimiter must be 1 to 4 bytes, without a quote or a line break")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(f"unknown encoding {self.encoding!r}; try utf-8, cp1252 or utf-16") from None
        self.memory_bytes()

    def memory_bytes(self) -> int:
        text = (self.memory_limit or MEMORY_LIMIT).upper()
        size = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text)
        count = float(size[1]) * 1024 ** " KMGT".index(size[2] or " ") if size else 0
        if not 2**16 <= count < math.inf:
            raise InputError(f"--memory-limit must be a size such as 500MB or 4GB, not {self.memory_limit!r}")
        return int(count)
