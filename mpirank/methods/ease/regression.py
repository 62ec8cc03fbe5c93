"""The arithmetic: counting shared users, and reading the weights off the inverse of those counts.

A matrix here has a row and a column for each fitted item, the most popular first. Only its upper triangle is filled.
"""

import numpy as np

from mpirank.data import Pairs
from mpirank.errors import MpirankError
from mpirank.jit.compiling import kernel
from mpirank.linalg import tall, triangles

# Of an item's users, added to the regularization. Without it, twin best-sellers would be beyond float32.
_MARGIN = 0.01


def shared_users(pairs: Pairs, places: np.ndarray, size: int) -> np.ndarray:
    """`places` has each item's row, or -1."""
    counts = np.zeros((size, size), np.int32)
    _count(pairs.offsets, pairs.items, places, np.empty(size, np.uint32), counts)
    return counts


@kernel
def _count(
    offsets: np.ndarray, items: np.ndarray, places: np.ndarray, own: np.ndarray, counts: np.ndarray
) -> None:
    for user in range(len(offsets) - 1):
        length = 0
        for item in items[offsets[user] : offsets[user + 1]]:
            if places[item] >= 0:
                slot = length
                while slot > 0 and own[slot - 1] > places[item]:  # no dearer than the counting below
                    own[slot] = own[slot - 1]
                    slot -= 1
                own[slot] = places[item]
                length += 1
        for first in range(length):
            row = counts[own[first]]
            for column in own[first:length]:
                row[column] += 1


def inverted(counts: np.ndarray, regularization: float) -> np.ndarray:
    """In float32, and in the memory of `counts`."""
    square = counts.view(np.float32)
    for run in tall.runs(square):
        square[run] = counts[run]
    np.fill_diagonal(square, square.diagonal() * (1 + _MARGIN) + regularization)
    if not triangles.invert_symmetric(square):
        raise MpirankError("EASE's equations have no stable solution: raise the regularization")
    return square


def strongest(inverse: np.ndarray, rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For these rows, the columns and values of the weights of the largest size: falling, and then any zeros."""
    weights = (inverse[rows] + inverse[:, rows].T) / -inverse.diagonal()
    weights[np.arange(len(rows)), rows] = 0
    columns = np.sort(np.argpartition(-abs(weights), count - 1)[:, :count])
    weights = np.take_along_axis(weights, columns, axis=1)
    order = np.argsort(np.where(weights, -weights, np.inf), kind="stable")
    return np.take_along_axis(columns, order, axis=1), np.take_along_axis(weights, order, axis=1)
