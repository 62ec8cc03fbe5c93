"""How to read a log, defined once for the command line and the Python API."""

import io
import math
import os
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any, Self

from mpirank.errors import InputError
from mpirank.settings import Settings, setting

NO_COLUMN = "none"
MEMORY_LIMIT = "1GB"
LIMITS = ("memory_limit", "scratch")

_DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_TEXT_OR_NUMBER = ("user", "item", "value", "time", "event", "missing_id", "memory_limit")


def _is_whole(value: Any) -> bool:
    return isinstance(value, Real) and type(value) is not bool and value % 1 == 0


def _text(text: str, metavar: str) -> Any:
    return setting(None, str, text, metavar=metavar)


@dataclass(kw_only=True, eq=False)
class ReadOptions(Settings):
    """What is None follows from the log. A column is a name in any letter case, or a position from 1."""

    method = "reading data"

    user: str | None = _text("The log's column of users: a name, or a position from 1.", "COL")
    item: str | None = _text("Its column of items.", "COL")
    value: str | None = _text("Its column of ratings or counts, or none.", "COL|none")
    time: str | None = _text("Its column of times, or none.", "COL|none")
    event: str | None = _text("Its column of kinds of event, or none.", "COL|none")
    event_weights: str | None = _text(
        "The value of each kind, as in view=1,cart=3. Below 0 is a dislike.", "LIST"
    )
    missing_id: str | None = _text("An id that stands for no user, such as a shop's 0 for its guests.", "ID")
    min_value: float | None = setting(None, float, "A row with a lower value is a dislike.")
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
        f"For each rank; the rest spills to disk.  [default: what is free; for `prepare`, {MEMORY_LIMIT}]",
        "SIZE",
    )
    scratch: str | None = _text("Where to spill: best a local disk.  [default: the output's folder]", "DIR")

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        as_text = {name: str(int(values[name])) for name in _TEXT_OR_NUMBER if _is_whole(values.get(name))}
        if isinstance(weights := values.get("event_weights"), Mapping):
            as_text["event_weights"] = ",".join(f"{kind}={weight}" for kind, weight in weights.items())
        if isinstance(folder := values.get("scratch"), os.PathLike):
            as_text["scratch"] = os.fspath(folder)
        return super().checked(values | as_text)

    def given(self) -> dict[str, Any]:
        """Those that change what is read."""
        return {name: value for name, value in super().given().items() if name not in LIMITS}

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
        self.weights()

    def weights(self) -> dict[str, float]:
        """By the kinds' names, in small letters."""
        entries = (
            [entry.rpartition("=") for entry in self.event_weights.split(",")] if self.event_weights else []
        )
        with suppress(ValueError):
            weights = {kind.strip().casefold(): float(weight) for kind, _, weight in entries}
            if len(weights) == len(entries) and all(kind and abs(weights[kind]) < 1e9 for kind in weights):
                return weights
        raise InputError(
            f"--event-weights must give each kind one number, as in view=1,cart=3, not {self.event_weights!r}"
        )

    def memory_bytes(self) -> int:
        text = (self.memory_limit or MEMORY_LIMIT).upper()
        size = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([KMGT])I?)?B?", text)
        count = float(size[1]) * 1024 ** " KMGT".index(size[2] or " ") if size else 0
        if not 2**16 <= count < math.inf:
            raise InputError(f"--memory-limit must be a size such as 500MB or 4GB, not {self.memory_limit!r}")
        return int(count)


def scratch_folder(options: ReadOptions, output: Path | None) -> Path:
    """Where to spill."""
    return Path(options.scratch or (output.resolve().parent if output else tempfile.gettempdir()))
