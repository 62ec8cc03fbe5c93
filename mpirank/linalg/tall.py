"""Arithmetic on one rank's rows of a tall, skinny matrix. Nothing here communicates."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.linalg

from mpirank.jit.draws import fill_normal

_ROWS_AT_A_TIME = 2048  # stays in cache, and bounds the temporaries


def runs(rows: np.ndarray) -> Iterator[slice]:
    return (slice(start, start + _ROWS_AT_A_TIME) for start in range(0, len(rows), _ROWS_AT_A_TIME))


def multiply(rows: np.ndarray, small: np.ndarray) -> np.ndarray:
    """rows @ small, written over the first columns of `rows`, which it gives as a view."""
    small, product = small.astype(rows.dtype), rows[:, : small.shape[1]]
    for run in runs(rows):
        product[run] = rows[run] @ small
    return product


def divide(rows: np.ndarray, triangle: np.ndarray) -> None:
    """rows @ inverse(triangle), in place. Slower than `multiply`, but stable at any condition number."""
    # In float64 the inverse is exact enough for float32 rows, and unlike scipy's solver it frees the GIL.
    inverse = np.linalg.inv(triangle) if rows.dtype == np.float32 else None
    for run in runs(rows):
        if inverse is None:
            rows[run] = scipy.linalg.solve_triangular(triangle, rows[run].T, trans="T", check_finite=False).T
        else:
            rows[run] = rows[run].astype(np.float64) @ inverse


def gram_r(rows: np.ndarray, precision: Any) -> np.ndarray:
    """R by way of the Gram matrix: ten times faster than Householder, but it squares the condition number."""
    gram = np.zeros((rows.shape[1], rows.shape[1]))
    for run in runs(rows):
        part = rows[run].astype(precision, copy=False)
        gram += part.T @ part
    try:
        return np.linalg.cholesky(gram).T
    except np.linalg.LinAlgError:  # too few rows here, or dependent columns
        return householder_r(rows)


def householder_r(rows: np.ndarray) -> np.ndarray:
    triangle = np.zeros((rows.shape[1], rows.shape[1]))
    for run in runs(rows):
        triangle = stacked_r(triangle, rows[run])
    return triangle


def stacked_r(upper: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """The R, with no negative number on its diagonal, of one matrix on top of another."""
    triangle: Any = np.linalg.qr(np.vstack([upper, lower]), mode="r")
    return triangle * np.where(triangle.diagonal() < 0, -1, 1)[:, None]


def add_noise(rows: np.ndarray, keys: np.ndarray, sizes: np.ndarray) -> None:
    """Add normal noise with a size for each column. A row's noise depends on its key alone."""
    for run in runs(rows):
        noise = np.empty(rows[run].shape, rows.dtype)
        fill_normal(noise, noise.shape[1], keys[run])
        rows[run] += noise * sizes
