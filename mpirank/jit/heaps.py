"""The best few of many scores, in a heap for each row of a matrix. Equal scores rank by index."""

from typing import Any

import numpy as np

from mpirank.jit.compiling import inlined

# An entry of a list is one int64 that sorts by score and then by descending index.
EMPTY = np.int64(-(2**63))
_LOWEST = np.finfo(np.float32).min


@inlined
def _ordered(bits: Any) -> Any:
    """Turns a float32's bits into an int32 with the float's order, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


def unpack(heaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Best first: the indexes, -1 for an empty place, and the scores. It sorts the heaps."""
    heaps.sort()
    entries = heaps[:, ::-1]
    scores = _ordered.py_func((entries >> 32).astype(np.int32)).view(np.float32)  # type: ignore[attr-defined]
    return ~entries.astype(np.int32), scores


@inlined
def threshold(entry: Any) -> Any:
    """The score to reach, from a heap's first entry."""
    return _LOWEST if entry == EMPTY else np.int32(_ordered(entry >> 32)).view(np.float32)


@inlined
def offer(heaps: np.ndarray, query: int, score: Any, index: Any) -> None:
    """Put an item in a min-heap in place of its worst entry, if it is better."""
    bits = np.float32(score + np.float32(0)).view(np.int32)  # adding 0 makes -0.0 equal to 0.0
    entry = np.int64(_ordered(np.int64(bits))) << 32 | 0xFFFFFFFF - np.int64(index)
    if entry < heaps[query, 0]:
        return
    place, last = 0, heaps.shape[1] - 1
    while 2 * place < last:
        child = 2 * place + 1
        child += heaps[query, np.uint32(min(child + 1, last))] < heaps[query, np.uint32(child)]
        if entry < heaps[query, np.uint32(child)]:
            break
        heaps[query, np.uint32(place)] = heaps[query, np.uint32(child)]
        place = child
    heaps[query, np.uint32(place)] = entry
