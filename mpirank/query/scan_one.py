"""`scan` for a lone query on a whole catalogue, where the steps around it in Python would take as long as it does."""

import numpy as np

from mpirank.jit.compiling import allocating_kernel
from mpirank.jit.heaps import EMPTY, offer, threshold
from mpirank.jit.vectors import Lanes
from mpirank.query.scan import scan


@allocating_kernel
def scan_one(
    query: np.ndarray, barred: np.ndarray, block: tuple, lanes: Lanes, indexes: np.ndarray, scores: np.ndarray
) -> None:
    """Fill one row of `indexes` and of `scores`, best first, as `unpack` would."""
    k = indexes.shape[1]
    heap, offsets = np.empty((1, k), np.int64), np.empty(2, np.int64)
    for place in range(k):
        heap[0, place] = EMPTY
    offsets[0], offsets[1] = 0, len(barred)
    scan(query, (offsets, barred), 0, block, lanes, heap)
    for place in range(k - 1, -1, -1):
        worst = heap[0, 0]
        indexes[0, place], scores[0, place] = ~np.int32(worst), threshold(worst)
        offer(heap, 0, np.float32(np.inf), 0)  # takes the worst out, and itself sinks below all the rest
