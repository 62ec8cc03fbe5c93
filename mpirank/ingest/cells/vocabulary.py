"""The ids that one rank has met, each with a code, so that a row need not keep its texts."""

from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import arrow_numbers, take, texts_of
from mpirank.errors import InputError
from mpirank.ingest.cells import arrays
from mpirank.ingest.cells.arrays import BadCell, as_text, distinct, numbers, trimmed

MAX_ID_BYTES = 4096
WORTH_COMPILING = 8_000_000  # texts to look up; for fewer, loading numba costs more than it saves

_STEP_ROWS = 2**16
_MOST_LISTED = 2**24
_UNKNOWN, _NEW = -1, -2
_BYTES_BESIDES_TEXT = 56  # for an id: its offset, its slot and record in the table, and its count of rows


def id_texts(cells: pa.Array, role: str) -> tuple[pa.LargeStringArray, bool]:
    """A column of ids of any type as text, with missing ones empty; and whether they are integers."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if getattr(cells.type, "extension_name", None) == "arrow.uuid" or _is_bytes(cells.type):
        return texts_of([_text_of_object(one) for one in cells.to_pylist()]), False
    if pa.types.is_decimal(cells.type):
        texts = texts_of(["" if one is None else _text_of_decimal(one) for one in cells.to_pylist()])
        return texts, bool(arrays.matches(texts, r"^(-?\d{1,18})?$").all())
    if pa.types.is_floating(cells.type):
        floats = numbers(pc.coalesce(cells.cast(pa.float64()), arrow_numbers(np.array([np.nan]))[0]))
        missing, limit = np.isnan(floats), 2.0 ** (np.finfo(f"f{cells.type.byte_width}").nmant + 1)
        if (bad := ~missing & ((floats != np.floor(floats)) | (np.abs(floats) >= limit))).any():
            problem = f"the {role} {floats[bad][0]} is a float with a fraction or with lost digits"
            raise BadCell(bad.argmax(), f"{problem}; keep ids as integers or as text")
        integers = arrow_numbers(np.where(missing, 0, floats).astype(np.int64))
        cells = pc.if_else(pc.is_null(cells, nan_is_null=True), pa.nulls(len(cells), pa.int64()), integers)
    integer = pa.types.is_integer(cells.type) or pa.types.is_null(cells.type)
    if cells.type == pa.uint64():
        integer = (pc.max(cells).as_py() or 0) < 2**63
    try:
        return as_text(cells), integer
    except pa.ArrowException:
        raise BadCell(0, f"the {role} has the type {cells.type}; it must be text or an integer") from None


def _is_bytes(kind: pa.DataType) -> bool:
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or pa.types.is_fixed_size_binary(kind)


def _text_of_object(one: bytes | UUID | None) -> str:
    """Bytes that are no text are written in hexadecimal."""
    if not isinstance(one, bytes):
        return str(one or "")
    text = one.decode(errors="replace")
    return text if text.isprintable() and "\ufffd" not in text else one.hex()


def _text_of_decimal(number: Decimal) -> str:
    text = f"{number:f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


class Vocabulary:
    """Texts are kept as they came; those that differ only in the spaces around them merge later."""

    def __init__(self, role: str, expected_rows: int = 0, missing_id: str | None = None) -> None:
        self.role = role
        self.refuses_line_breaks = False  # in a file with quoting they are the sign of a stray quote
        whole = (missing_id or "").removesuffix(".0")
        self._missing = texts_of(["", "\\N", *([whole, f"{whole}.0"] if missing_id else [])])
        self.integer = True
        self._work = expected_rows
        self._clear()

    def _clear(self) -> None:
        self._parts = [texts_of([])]
        self._count = self._text_bytes = self._rows = 0
        self._blank_codes: list[int] = []
        self._table: Any = None  # a TextTable, once there is enough work for one
        self._listed = np.zeros(0, np.int32)  # each small integer's code
        self._all_listed = True

    def __len__(self) -> int:
        return self._count

    @property
    def nbytes(self) -> int:
        """About the memory that it takes. The table has a second copy of the texts."""
        return 2 * self._text_bytes + _BYTES_BESIDES_TEXT * self._count + self._listed.nbytes

    def start_afresh(self) -> pa.LargeStringArray:
        """Forget all the codes, and give their texts."""
        parts = self._parts
        self._clear()
        return pa.concat_arrays(parts)

    def codes(self, cells: pa.Array) -> np.ndarray:
        """Each cell's code."""
        self._rows += len(cells)
        if arrays.is_text(cells):
            self.integer = False
            return self._codes_of_texts(as_text(cells))
        if self._all_listed and pa.types.is_integer(cells.type) and cells.null_count == 0:
            integers = numbers(cells)
            if integers.min() >= 0 and (top := int(integers.max())) < min(4 * self._rows, _MOST_LISTED):
                return self._codes_from_list(integers.astype(np.intp, copy=False), top)
        encoded = pa.types.is_dictionary(cells.type)
        if encoded and cells.null_count == 0 and len(cells.dictionary) < len(cells):
            used, places = _distinct_cells(cells.indices, self.role)
            kinds = cells.dictionary.take(used)
        else:
            kinds, places = _distinct_cells(cells.dictionary_decode() if encoded else cells, self.role)
        try:
            texts, integer = id_texts(kinds, self.role)
            self.integer &= integer
            return self._codes_of_texts(texts)[places]
        except BadCell as bad:
            raise BadCell((places == bad.row).argmax(), bad.problem) from None

    def blank(self, codes: np.ndarray) -> np.ndarray:
        return np.isin(codes, self._blank_codes)

    def _codes_from_list(self, integers: np.ndarray, top: int) -> np.ndarray:
        """Small integers need no hashing, as long as every id has come this way."""
        if top >= len(self._listed):
            more = min(2 * top + 1, _MOST_LISTED) - len(self._listed)
            self._listed = np.append(self._listed, np.full(more, _UNKNOWN, np.int32))
        codes = self._listed.take(integers)
        if codes.min() == _UNKNOWN:
            unknown = integers[codes == _UNKNOWN]
            self._listed[unknown] = _NEW
            new = (least := unknown.min()) + np.flatnonzero(self._listed[least : top + 1] == _NEW)
            known, self._count = self._count, self._count + len(new)
            self._listed[new] = np.arange(known, self._count)
            codes = self._listed.take(integers)
            self._parts.append(as_text(arrow_numbers(new)))
            self._admit(self._parts[-1], known, codes)
        return codes

    def _codes_of_texts(self, texts: pa.LargeStringArray) -> np.ndarray:
        known, self._all_listed = self._count, False
        self._work += known + len(texts)
        if self._work < WORTH_COMPILING:
            every, codes = distinct(pa.concat_arrays([*self._parts, texts]))
            self._parts, self._count, codes = [every], len(every), codes[known:]
            new = every[known:]
        else:
            codes, added = np.empty(len(texts), np.int32), []
            for start in range(0, len(texts), _STEP_ROWS):
                codes[start : start + _STEP_ROWS] = self._look_up(texts[start : start + _STEP_ROWS])
                added.append(self._parts[-1])
            new = pa.concat_arrays([texts[:0], *added])
        self._admit(new, known, codes)
        return codes

    def _look_up(self, texts: pa.LargeStringArray) -> np.ndarray:
        from mpirank.ingest.cells.text_table import TextTable

        if (needed := self._count + len(texts)) >= 2**31:
            raise InputError(f"a log may have {2**31 - 1:,} different {self.role}s at most")
        if self._table is None or needed > self._table.room:
            self._table = None  # before the next one takes its memory
            self._table = TextTable(self._parts, needed + min(self._count, 2**19))
        codes, new_rows = self._table.look_up(texts)
        self._parts.append(take(texts, new_rows))
        self._count += len(new_rows)
        return codes

    def _admit(self, new: pa.LargeStringArray, first_code: int, codes: np.ndarray) -> None:
        if not len(new):
            return
        self._text_bytes += int(arrays.lengths(new).sum())
        new = trimmed(new)
        sizes = arrays.lengths(new)
        self._blank_codes += (
            first_code + np.flatnonzero(arrays.flags(pc.is_in(new, self._missing)))
        ).tolist()
        utf8 = (new.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        faults = {f"is longer than the {MAX_ID_BYTES} bytes that an id may have": sizes > MAX_ID_BYTES}
        if b"\0" in utf8:
            faults["holds a NUL"] = arrays.matches(new, r"\x00")
        if self.refuses_line_breaks and (b"\n" in utf8 or b"\r" in utf8):
            faults["holds a line break; look for a stray quote"] = arrays.matches(new, r"[\r\n]")
        for problem, bad in faults.items():
            if bad.any():
                text = new[int(bad.argmax())].as_py()[:40]
                row = (codes == first_code + bad.argmax()).argmax()
                raise BadCell(row, f"the {self.role} {text!r} {problem}")


def _distinct_cells(cells: pa.Array, role: str) -> tuple[pa.Array, np.ndarray]:
    if pa.types.is_integer(cells.type) and cells.null_count == 0:
        integers = numbers(cells)
        if integers.min() >= 0 and (top := int(integers.max())) < 4 * len(integers):  # no need for hashing
            present = np.zeros(top + 1, bool)
            present[integers] = True
            return arrow_numbers(np.flatnonzero(present)), (np.cumsum(present, dtype=np.int32) - 1)[integers]
    try:
        if isinstance(cells, pa.ExtensionArray):
            stored, places = distinct(cells.storage)
            return pa.ExtensionArray.from_storage(cells.type, stored), places
        return distinct(cells)
    except pa.ArrowException:
        raise BadCell(0, f"the {role} has the type {cells.type}; it must be text or an integer") from None
