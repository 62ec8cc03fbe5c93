"""How to read a log, defined once for the command line and the Python API."""

import io
import math
import re
from dataclasses import dataclass
from typing import Any

from mpirank.errors import InputError
from mpirank.settings import check_number

FORMATS = ("table", "lists")
NO_COLUMN = "none"

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """What is None follows from the log. A column is a name in any letter case, or a position from 1."""

    user: str | None = None
    item: str | None = None
    value: str | None = None  # or "none"
    time: str | None = None  # or "none"
    min_value: float | None = None
    min_user_count: int = 1
    min_item_count: int = 1
    format: str = "table"
    delimiter: str | None = None
    header: bool | None = None
    quotes: bool = True
    encoding: str = "utf-8"
    decimal: str | None = None
    time_format: str | None = None
    memory_limit: str | int = "1GB"  # for each rank of `prepare`

    def __post_init__(self) -> None:
        for role in ("user", "item", "value", "time"):
            if type(getattr(self, role)) is int:
                self._set(role, str(getattr(self, role)))
        for name in ("user", "item", "value", "time", "delimiter", "time_format"):
            text = getattr(self, name)
            if text is not None and not (isinstance(text, str) and text):
                raise InputError(f"{name} must be some text, not {text!r}")
        if self.min_value is not None:
            self._set("min_value", check_number("min_value", self.min_value, float, 0))
        for name in ("min_user_count", "min_item_count"):
            self._set(name, max(1, check_number(name, getattr(self, name), int, 0, 2**31 - 1)))
        self._check_choice("format", *FORMATS)
        self._check_choice("header", True, False, None)
        self._check_choice("quotes", True, False)
        self._check_choice("decimal", ".", ",", None)
        if self.delimiter:
            self._set("delimiter", _DELIMITER_NAMES.get(self.delimiter.lower(), self.delimiter))
            if len(self.delimiter.encode(errors="replace")) > 4 or re.search('["\r\n\0]', self.delimiter):
                raise InputError("delimiter must be 1 to 4 bytes, without a quote or a line break")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding or "")
        except (LookupError, TypeError, ValueError):
            raise InputError(f"unknown encoding {self.encoding!r}; try utf-8, cp1252 or utf-16") from None
        self.memory_bytes()

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _check_choice(self, name: str, *choices: Any) -> None:
        if getattr(self, name) not in choices:
            raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {getattr(self, name)!r}")

    def memory_bytes(self) -> int:
        size = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?", str(self.memory_limit).upper())
        count = float(size[1]) * 1024 ** " KMGT".index(size[2] or " ") if size else 0
        if not 2**16 <= count < math.inf:
            raise InputError(f"memory_limit must be a size such as 500MB or 4GB, not {self.memory_limit!r}")
        return int(count)
