"""How every kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar

import numba

from mpirank.jit.cache import KernelCache, cache_folder

F = TypeVar("F", bound=Callable[..., Any])

CACHE_FOLDER = cache_folder()


def kernel(function: F, allocates: bool = False) -> F:
    """Compile on first use and keep the result on disk. Kernels release the GIL, so threads can be ranks.

    Unless it allocates, a kernel does not count references to its arrays, which takes atomic instructions.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=allocates)(function)
    compiled._cache = KernelCache(compiled, CACHE_FOLDER)
    return compiled


def allocating_kernel(function: F) -> F:
    return kernel(function, allocates=True)


def inlined(function: F) -> F:
    """A helper that is compiled into the kernels that call it."""
    no_wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", forceinline=True, _nrt=False, **no_wrappers)(function)


def c_function(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile now, or load from the disk, a function that C may call at its `address`."""

    def compiled(function: Callable[..., Any]) -> Any:
        from numba.core.ccallback import CFunc

        options = {"error_model": "numpy", "_nrt": False}
        made = CFunc(function, (signature.args, signature.return_type), {}, options)
        made._cache = kernel(function)._cache  # type: ignore[attr-defined]
        made.compile()
        return made

    return compiled
