"""A name for all that a kernel is compiled from, worked out in memory, with no source file read.

numba freezes into a kernel the helpers and the constants that it names, in whichever file they are. What the
modules of this folder add to numba itself cannot be followed so; the cache folder's name covers that.
"""

import enum
import functools
import hashlib
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import types
from numba.extending import is_jitted


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def fingerprint(kernel: Any, signature: tuple[Any, ...]) -> str:
    """It changes with the kernel, its arguments' types, or anything that it reaches, and not with line numbers."""
    reached = [kernel]
    for function in reached:
        reached += [helper for helper in _contents(function)[1] if helper not in reached]
    return digest([_contents(function)[0] for function in reached], list(map(_layout, signature)))


def _layout(kind: Any) -> object:
    """The name of a named tuple's type leaves out the names of its fields."""
    members = kind.types if isinstance(kind, types.BaseTuple) else ()
    return str(kind), _described(getattr(kind, "instance_class", None), []), list(map(_layout, members))


@functools.cache
def _contents(compiled: Any) -> tuple[str, list[Any]]:
    """The digest of one compiled function, and the others that it names."""
    function: FunctionType = compiled.py_func
    names = sorted(set(_names_in(function.__code__)))
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    parts = function.__code__, function.__defaults__, *cells, *_looked_up(names, function.__globals__, set())
    helpers: list[Any] = []
    options = sorted(compiled.targetoptions.items())
    return digest(_described(function, []), _described((*options, *parts), helpers)), helpers


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _looked_up(names: list[str], scope: dict[str, Any], seen: set[ModuleType]) -> Iterator[tuple[str, Any]]:
    """What the names mean in a scope, and in the modules among those, for `module.name`."""
    for name in names:
        if name in scope:
            yield name, (value := scope[name])
            # Which parts numpy has loaded differs from run to run; its version stands for all of them.
            if isinstance(value, ModuleType) and value is not np and value not in seen:
                yield from _looked_up(names, vars(value), seen | {value})


def _described(value: Any, helpers: list[Any]) -> object:
    """A value in a form that prints in full, and alike in every process. Adds compiled functions to `helpers`."""
    if is_jitted(value):
        helpers.append(value)
    match value:
        case CodeType():
            arguments = value.co_varnames, value.co_argcount, value.co_flags
            steps = value.co_code, value.co_exceptiontable, value.co_names
            return arguments, steps, _described(value.co_consts, helpers)
        case np.ndarray():
            return value.dtype, value.shape, hashlib.sha256(value.tobytes()).digest()
        case np.generic():
            return value.dtype, value.tobytes()
        case tuple():
            return _described(type(value), helpers), [_described(member, helpers) for member in value]
        case set() | frozenset():
            return sorted(map(repr, value))
        case enum.EnumMeta():
            return repr(value.__members__)
        case type() if issubclass(value, tuple):
            fields = [getattr(value, name, None) for name in ("_fields", "_field_defaults")]
            return value.__module__, value.__qualname__, fields
        case _ if hasattr(value, "__name__"):
            return getattr(value, "__module__", None), value.__name__
        case _:
            return repr(value)
