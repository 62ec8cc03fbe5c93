"""Recommendations from implicit feedback, on a laptop or an MPI cluster. Importing this does not start MPI."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from mpirank.errors import InputError, MpirankError

if TYPE_CHECKING:
    from mpirank.api.estimators import BPR, SVD, Popular, load
    from mpirank.api.linalg import rsvd, tsqr

__all__ = ["BPR", "SVD", "InputError", "MpirankError", "Popular", "load", "rsvd", "tsqr"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without numpy and numba.
    if name not in __all__:
        raise AttributeError(f"module 'mpirank' has no attribute {name!r}")
    return getattr(
        import_module(f"mpirank.api.{'linalg' if name in ('rsvd', 'tsqr') else 'estimators'}"), name
    )


def __dir__() -> list[str]:
    return __all__
