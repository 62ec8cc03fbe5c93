"""Binary search in sorted texts, and picking some out. Texts are given as offsets into UTF-8 bytes."""

import numpy as np

from mpirank.jit.compiling import allocating_kernel, inlined


@inlined
def _compare(left: np.ndarray, right: np.ndarray, numeric: bool) -> int:
    if not numeric or len(left) == len(right):
        for place in range(min(len(left), len(right))):
            if left[place] != right[place]:
                return np.int64(left[place]) - np.int64(right[place])  # type: ignore[return-value]
    return len(left) - len(right)


@allocating_kernel
def count_up_to(
    offsets: np.ndarray, utf8: np.ndarray, asked_offsets: np.ndarray, asked_utf8: np.ndarray, numeric: bool
) -> np.ndarray:
    """For each text asked, how many of the sorted texts come before it or equal it."""
    counts = np.empty(len(asked_offsets) - 1, np.int64)
    for index in range(len(counts)):
        asked = asked_utf8[asked_offsets[index] : asked_offsets[index + 1]]
        low, high = 0, len(offsets) - 1
        while low < high:
            middle = (low + high) // 2
            if _compare(utf8[offsets[middle] : offsets[middle + 1]], asked, numeric) <= 0:
                low = middle + 1
            else:
                high = middle
        counts[index] = low
    return counts


@allocating_kernel
def positions(
    offsets: np.ndarray,
    utf8: np.ndarray,
    numeric: bool,
    first_index: int,
    asked_offsets: np.ndarray,
    asked_utf8: np.ndarray,
) -> np.ndarray:
    """For each text asked, its index among the sorted texts, or -1."""
    found = count_up_to(offsets, utf8, asked_offsets, asked_utf8, numeric)
    for index in range(len(found)):
        last = found[index] - 1
        asked = asked_utf8[asked_offsets[index] : asked_offsets[index + 1]]
        equal = last >= 0 and _compare(utf8[offsets[last] : offsets[last + 1]], asked, numeric) == 0
        found[index] = first_index + last if equal else -1
    return found


@allocating_kernel
def picked(offsets: np.ndarray, utf8: np.ndarray, places: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The texts at some places."""
    starts = np.zeros(len(places) + 1, np.int64)
    for index, place in enumerate(places):
        starts[index + 1] = starts[index] + offsets[place + 1] - offsets[place]
    texts = np.empty(starts[-1], np.uint8)
    for index, place in enumerate(places):
        for byte in range(starts[index + 1] - starts[index]):
            texts[starts[index] + byte] = utf8[offsets[place] + byte]
    return starts, texts
