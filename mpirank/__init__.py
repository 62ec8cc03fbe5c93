"""Recommendations from implicit feedback, on a laptop or an MPI cluster. Importing this does not start MPI."""

from importlib import import_module
from typing import Any

from mpirank.errors import InputError, MpirankError
from mpirank.methods import METHODS as _METHODS

_ESTIMATORS = {method.estimator: name for name, method in _METHODS.items()}
_MODULES = {
    **dict.fromkeys(["Data", "prepare", "split"], "data"),
    **dict.fromkeys(["load", *_ESTIMATORS], "estimators"),
    **dict.fromkeys(["evaluate", "report", "tune"], "studies"),
    **dict.fromkeys(["rsvd", "tsqr"], "linalg"),
}
__all__ = ["InputError", "MpirankError"]
__all__ += _MODULES


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without numpy and numba.
    if name not in _MODULES:
        raise AttributeError(f"module 'mpirank' has no attribute {name!r}")
    module = import_module(f"mpirank.api.{_MODULES[name]}")
    return module.ESTIMATORS[_ESTIMATORS[name]] if name in _ESTIMATORS else getattr(module, name)


def __dir__() -> list[str]:
    return __all__
