"""scipy's BLAS and LAPACK as C functions, which free the GIL."""

import ctypes
from functools import cache
from typing import Any

from numba.extending import get_cython_function_address


@cache
def scipy_routine(library: str, name: str, arguments: int) -> Any:
    """`library` is "blas" or "lapack". Every argument is a pointer, as in Fortran."""
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)
