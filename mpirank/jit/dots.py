"""Dot products of rows of any width, for kernels that would otherwise be compiled again for each."""

import numba
import numpy as np

from mpirank.jit.compiling import kernel


# It may add in any order, so that it runs in vector registers. That order depends on the width alone.
@numba.njit(fastmath={"reassoc", "contract"}, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def row_dot(left: np.ndarray, right: np.ndarray) -> np.float32:
    total = np.float32(0)
    for factor in range(len(left)):
        total += left[factor] * right[factor]
    return total


@kernel
def row_dots(
    left: np.ndarray, rows: np.ndarray, right: np.ndarray, places: np.ndarray, out: np.ndarray
) -> None:
    for pair in range(len(out)):
        out[pair] = row_dot(left[rows[pair]], right[places[pair]])
