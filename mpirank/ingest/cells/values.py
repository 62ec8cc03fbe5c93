"""Cells as numbers."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import arrow_numbers, take, text_buffers
from mpirank.ingest.cells.arrays import BadCell, as_text, distinct, is_text, matches, numbers, trimmed

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_WITH_DECIMAL = {
    ".": r"^[-+]?([1-9]\d{0,2}(,\d{3})+|\d*)(\.\d*)?([eE][-+]?\d+)?$",
    ",": r"^[-+]?([1-9]\d{0,2}(\.\d{3})+|\d*)(,\d*)?([eE][-+]?\d+)?$",
}
_BLANK = r"(?i)^(|-|#?n/?a|nan|null|none|<na>|\\n)$"
_SPACED_THOUSANDS = r"(\d)[ '’\x{a0}\x{202f}](\d{3})"


def read_numbers(
    cells: pa.Array, decimal: str | None, role: str, cure: str, may_be_blank: bool = False
) -> np.ndarray:
    """The cells as finite numbers, or BadCell. One that may be blank, and is, gives NaN."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_integer(cells.type) and not cells.null_count:
        return numbers(cells)
    if is_text(cells):
        found = _from_texts(as_text(cells), decimal, role)
    elif pa.types.is_temporal(cells.type) or not _castable(cells.type):
        raise BadCell(0, f"the {role} has the type {cells.type}, which is not a number; {cure}")
    else:
        floats = cells.cast(pa.float64(), safe=False)
        missing = arrow_numbers(np.array([np.nan]))[0]
        found = numbers(pc.coalesce(floats, missing) if cells.null_count else floats)
    if not (good := np.isfinite(found)).all() and may_be_blank:
        others = np.flatnonzero(~good)
        good[others] = matches(trimmed(take(as_text(cells) if is_text(cells) else cells, others)), _BLANK)
    if not good.all():
        text = trimmed(cells[good.argmin() :][:1])[0].as_py()
        problem = f"{text[:40]!r} is not a finite number" if text else "is missing"
        raise BadCell(good.argmin(), f"the {role} {problem}; {cure}")
    return found


def _castable(kind: pa.DataType) -> bool:
    checks = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean
    return pa.types.is_null(kind) or any(check(kind) for check in checks)


def _from_texts(texts: pa.LargeStringArray, decimal: str | None, role: str) -> np.ndarray:
    """NaN stands for what is not a number."""
    offsets, utf8 = text_buffers(texts)
    if offsets[-1] - offsets[0] == len(texts) and (np.diff(offsets) == 1).all():  # stars, mostly
        digits = utf8[offsets[0] : offsets[-1]] - np.uint8(ord("0"))
        if (digits <= 9).all():
            return digits
    if decimal != ",":
        try:
            texts[:64].cast(pa.float64())  # a cast that fails is slow, so try a few cells first
            return numbers(texts.cast(pa.float64()))
        except pa.ArrowInvalid:
            pass
    spellings, places = distinct(texts)
    spellings = pc.ascii_lower(trimmed(spellings))
    for old, new in [
        ("^(true|yes)$", "1"),
        ("^(false|no)$", "0"),
        ("^−", "-"),
        *[(_SPACED_THOUSANDS, r"\1\2")] * 2,
    ]:
        spellings = pc.replace_substring_regex(spellings, old, new)
    readings = np.array([_with_decimal(spellings, mark) for mark in decimal or ".,"])
    low, high = np.fmin.reduce(readings), np.fmax.reduce(readings)
    # A cell such as 1.234 reads as it does in a program, unless the column has commas too.
    if not decimal and not matches(spellings, ",").any():
        return readings[0][places]
    if (doubtful := (low < high)[places]).any():
        text = spellings[places[doubtful.argmax()]].as_py()
        cure = "name the decimal mark with `--decimal .` or `--decimal ,`"
        raise BadCell(doubtful.argmax(), f"the {role} {text!r} may have decimals or thousands; {cure}")
    return low[places]


def _with_decimal(texts: pa.LargeStringArray, mark: str) -> np.ndarray:
    plain = pc.replace_substring(pc.replace_substring(texts, ",."[mark == ","], ""), ",", ".")
    fitting = np.flatnonzero(matches(texts, _WITH_DECIMAL[mark]) & matches(plain, _PLAIN))
    found = np.full(len(texts), np.nan)
    found[fitting] = numbers(take(plain, fitting).cast(pa.float64()))
    return found
