"""Small operations on a column of cells, which give numpy arrays where they can."""

from typing import SupportsInt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import text_buffers, texts_of

Columns = dict[str, np.ndarray]  # of equal length


class BadCell(Exception):
    """A cell that cannot be read. Whoever has the table turns it into an InputError with the place."""

    def __init__(self, row: SupportsInt, problem: str) -> None:
        self.row, self.problem = int(row), problem


def whole(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    if cells.num_chunks == 0:
        return pa.nulls(0, cells.type)
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def numbers(cells: pa.Array) -> np.ndarray:
    """A view of numbers that have no nulls."""
    return np.from_dlpack(cells)


def flags(cells: pa.Array) -> np.ndarray:
    """Booleans that have no nulls."""
    return numbers(cells.cast(pa.uint8())).view(bool)


def is_text(cells: pa.Array) -> bool:
    return cells.type in (pa.string(), pa.large_string(), pa.string_view())


def as_text(cells: pa.Array) -> pa.LargeStringArray:
    """The cells as text, with nulls as empty text."""
    texts = cells.cast(pa.large_string())
    return pc.coalesce(texts, texts_of([""])[0]) if texts.null_count else texts


def trimmed(cells: pa.Array) -> pa.LargeStringArray:
    return pc.utf8_trim_whitespace(as_text(cells))


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return flags(pc.match_substring_regex(texts, pattern))


def lengths(texts: pa.Array) -> np.ndarray:
    return numbers(pc.binary_length(texts))


def words(texts: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """The texts' offsets from 0, and for each byte of theirs, the 8 that begin there as one number."""
    offsets, utf8 = text_buffers(texts)
    padded = np.concatenate([utf8[offsets[0] : offsets[-1]], np.zeros(9, np.uint8)])
    return offsets - offsets[0], np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))


def distinct(cells: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The different cells in the order of their first rows, and each row's place among them."""
    encoded = pc.dictionary_encode(cells, null_encoding="encode")
    return encoded.dictionary, numbers(encoded.indices)


def joined(parts: list[Columns]) -> Columns:
    """The parts' rows, one after another. The parts are emptied on the way, to save memory."""
    if len(parts) == 1:
        return parts[0]
    return {name: np.concatenate([part.pop(name) for part in parts]) for name in list(parts[0])}
