"""Between numpy and Arrow. Arrow's own conversions would spend 0.3 s importing pandas."""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np
import pyarrow as pa

Rows = TypeVar("Rows", np.ndarray, pa.Array)


def arrow_numbers(numbers: np.ndarray) -> pa.Array:
    memory = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, memory])


def take(rows: Rows, positions: np.ndarray) -> Rows:
    return rows[positions] if isinstance(rows, np.ndarray) else rows.take(arrow_numbers(positions))


def text_array(offsets: np.ndarray, utf8: np.ndarray | bytes) -> pa.LargeStringArray:
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(utf8))


def texts_of(strings: Sequence[str]) -> pa.LargeStringArray:
    encoded = [string.encode() for string in strings]
    return text_array(np.array([0, *map(len, encoded)]).cumsum(), b"".join(encoded))


def text_buffers(texts: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
    """Read-only views of the offsets and the bytes. In a slice, the offsets do not start at 0."""
    _, offsets, utf8 = texts.buffers()
    starts = np.frombuffer(memoryview(offsets or bytes(8)).toreadonly(), np.int64)[texts.offset :]
    return starts[: len(texts) + 1], np.frombuffer(memoryview(utf8 or b"").toreadonly(), np.uint8)
