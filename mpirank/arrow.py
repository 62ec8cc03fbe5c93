"""Between numpy and Arrow. Arrow's own conversions would spend 0.3 s importing pandas."""

from array import array
from collections.abc import Sequence
from functools import cache
from itertools import accumulate
from typing import TypeVar

import numpy as np
import pyarrow as pa

Rows = TypeVar("Rows", np.ndarray, pa.Array)

_arrow_type = cache(pa.from_numpy_dtype)


def arrow_numbers(numbers: np.ndarray) -> pa.Array:
    memory = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(_arrow_type(numbers.dtype), len(numbers), [None, memory])


def take(rows: Rows, positions: np.ndarray) -> Rows:
    return rows[positions] if isinstance(rows, np.ndarray) else rows.take(arrow_numbers(positions))


def text_array(offsets: np.ndarray, utf8: np.ndarray | bytes) -> pa.LargeStringArray:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(utf8))


def buffers_of(strings: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """What `text_buffers` would give of these strings in Arrow."""
    encoded = [string.encode() for string in strings]
    offsets = array("q", accumulate(map(len, encoded), initial=0)).tobytes()
    return np.frombuffer(offsets, np.int64), np.frombuffer(b"".join(encoded), np.uint8)


def texts_of(strings: Sequence[str]) -> pa.LargeStringArray:
    return text_array(*buffers_of(strings))


def text_buffers(texts: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """Read-only views of the offsets and the bytes. In a slice, the offsets do not start at 0."""
    _, offsets, utf8 = texts.buffers()
    starts = np.frombuffer(memoryview(offsets or bytes(8)).toreadonly(), np.int64)[texts.offset :]
    return starts[: len(texts) + 1], np.frombuffer(memoryview(utf8 or b"").toreadonly(), np.uint8)


def flat_parts(rows: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Views of texts or lists that have no nulls: the rows' offsets, and all their bytes or numbers."""
    if rows.type == pa.large_string():
        return text_buffers(rows)
    return np.from_dlpack(rows.offsets), np.from_dlpack(rows.values)


def of_flat_parts(kind: pa.DataType, offsets: np.ndarray, values: np.ndarray) -> pa.Array:
    if kind == pa.large_string():
        return text_array(offsets, values)
    return pa.LargeListArray.from_arrays(arrow_numbers(offsets), arrow_numbers(values))
