"""Arithmetic on one rank's rows of a tall, skinny matrix. Nothing here communicates."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mpirank.jit.compiling import kernel
from mpirank.jit.draws import fill_normal
from mpirank.linalg import triangles

_ROWS_AT_A_TIME = 2048  # stays in cache, and bounds the temporaries


def runs(rows: np.ndarray) -> Iterator[slice]:
    return (slice(start, start + _ROWS_AT_A_TIME) for start in range(0, len(rows), _ROWS_AT_A_TIME))


def multiply(rows: np.ndarray, small: np.ndarray, packed: bool = False) -> np.ndarray:
    """The first columns of `rows` times `small`, written over `rows` and given as a view of its first columns.

    Or `packed` at the start of its memory, which must then be contiguous, so that nothing has to copy it later.
    """
    small, (inner, width) = small.astype(rows.dtype), small.shape
    product = rows.reshape(-1)[: len(rows) * width].reshape(-1, width) if packed else rows[:, :width]
    for run in runs(rows):
        product[run] = rows[run, :inner] @ small
    return product


def set_lengths(rows: np.ndarray, length: float) -> np.ndarray:
    """Scale each row to a length, in place, and give the rows. A row of zeros stays so."""
    for run in runs(rows):
        lengths = np.sqrt(np.einsum("ij,ij->i", rows[run], rows[run]))
        rows[run] *= (length / np.maximum(lengths, 1e-15))[:, None]
    return rows


@kernel
def _widen(rows: np.ndarray, highest: np.ndarray, lowest: np.ndarray) -> None:
    for row in range(len(rows)):
        for column in range(len(highest)):
            highest[column] = max(highest[column], rows[row, column])
            lowest[column] = min(lowest[column], rows[row, column])


def extremes(rows: np.ndarray) -> np.ndarray:
    """How far each column of a contiguous matrix goes above 0, and how far below."""
    highest, lowest = np.zeros((2, rows.shape[1]), rows.dtype)
    _widen(rows, highest, lowest)
    return np.array([highest, -lowest])


def gram(rows: np.ndarray, precision: Any = None) -> np.ndarray:
    """rows.T @ rows in float64. Each run is multiplied in `precision`, by default that of the rows."""
    total = np.zeros((rows.shape[1], rows.shape[1]))
    for run in runs(rows):
        part = rows[run].astype(precision or rows.dtype, copy=False)
        total += part.T @ part
    return total


def gram_r(rows: np.ndarray, precision: Any = None) -> np.ndarray:
    """R by way of the Gram matrix: ten times faster than Householder, but it squares the condition number."""
    triangle = triangles.cholesky(gram(rows, precision)) if len(rows) >= rows.shape[1] else None
    return householder_r(rows) if triangle is None else triangle


def householder_r(rows: np.ndarray) -> np.ndarray:
    triangle = np.zeros((rows.shape[1], rows.shape[1]))
    for run in runs(rows):
        triangle = triangles.stacked_r(triangle, rows[run], both_triangles=False)
    return triangle


def add_noise(rows: np.ndarray, keys: np.ndarray, sizes: np.ndarray) -> None:
    """Add normal noise with a size for each column. A row's noise depends on its key alone."""
    for run in runs(rows):
        noise = np.empty(rows[run].shape, rows.dtype)
        fill_normal(noise, noise.shape[1], keys[run])
        rows[run] += noise * sizes
