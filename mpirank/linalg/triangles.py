"""BLAS and LAPACK for upper triangles. numpy has none, and scipy's own wrappers hold the GIL and copy.

Fortran sees each array transposed, so it is told of lower triangles, and of the left side for the right.
"""

import ctypes
from typing import Any

import numpy as np

from mpirank.jit.native import scipy_routine

_PANEL = 32  # columns that LAPACK's QR reflects at a time


def _call(library: str, name: str, *arguments: bytes | int | np.ndarray) -> None:
    def pointer(value: bytes | int | np.ndarray) -> Any:
        if isinstance(value, np.ndarray):
            return value.ctypes.data
        return ctypes.byref(ctypes.c_int(value)) if isinstance(value, int) else value

    scipy_routine(library, name, len(arguments))(*map(pointer, arguments))


def _apply(name: str, rows: np.ndarray, triangle: np.ndarray, transposed: bool) -> None:
    if not len(rows):
        return
    count, width = rows.shape
    assert triangle.shape == (width, width)
    assert width == 1 or rows.strides[1] == rows.itemsize
    pitch = max(width, rows.strides[0] // rows.itemsize)
    one, triangle = np.ones(1, rows.dtype), np.ascontiguousarray(triangle, rows.dtype)
    name, form = {"f": "s", "d": "d"}[rows.dtype.char] + name, b"T" if transposed else b"N"
    _call("blas", name, b"L", b"L", form, b"N", width, count, one, triangle, width, rows, pitch)


def multiply(rows: np.ndarray, triangle: np.ndarray, transposed: bool = False) -> None:
    """rows @ triangle, or rows @ triangle.T, in place."""
    _apply("trmm", rows, triangle, transposed)


def divide(rows: np.ndarray, triangle: np.ndarray) -> None:
    """rows @ inverse(triangle), in place. Slower than multiplying, but stable at any condition number."""
    _apply("trsm", rows, triangle, False)


def inverse(triangle: np.ndarray) -> np.ndarray:
    """In float64, of a triangle with no 0 on its diagonal."""
    result, width = triangle.astype(np.float64, order="C"), len(triangle)
    _call("lapack", "dtrtri", b"L", b"N", width, result, width, 0)
    return result


def cholesky(square: np.ndarray) -> np.ndarray | None:
    """The R, in float64, for which R.T @ R is this symmetric matrix; None unless it is positive definite."""
    result, width, failed = square.astype(np.float64, order="C"), len(square), np.zeros(1, np.intc)
    _call("lapack", "dpotrf", b"L", width, result, width, failed)
    return None if failed[0] else np.triu(result)


def invert_symmetric(square: np.ndarray) -> bool:
    """In place, of a float32 matrix whose upper triangle stands for it all. False unless it is positive definite."""
    width, failed = len(square), np.zeros(1, np.intc)
    _call("lapack", "spotrf", b"L", width, square, width, failed)
    if not failed[0]:
        _call("lapack", "spotri", b"L", width, square, width, failed)
    return not failed[0]


def stacked_r(triangle: np.ndarray, below: np.ndarray, both_triangles: bool = True) -> np.ndarray:
    """The R, in float64 and with no negative number on its diagonal, of a triangle on top of other rows."""
    result, below = (part.astype(np.float64, order="F") for part in (triangle, below))
    count, width = below.shape
    panel = min(_PANEL, width)
    reflectors, work = np.empty((2, panel * width))
    shape = count, width, width * both_triangles, panel
    _call("lapack", "dtpqrt", *shape, result, width, below, count, reflectors, panel, work, 0)
    return np.multiply(result, np.where(result.diagonal() < 0, -1.0, 1.0)[:, None], order="C")
