"""Handing numpy the allocator that spills, through its interface for that (NEP 49). Nothing here is collective."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import PYFUNCTYPE, c_char_p, c_void_p, py_object, pythonapi
from pathlib import Path

from numpy._core._multiarray_umath import _ARRAY_API

from mpirank.jit import allocator

_SET_HANDLER = 304  # its place in numpy's table of C functions, which never changes
_NEVER_SPILLED, _ALWAYS_WORTH_SPILLING = 2**16, 2**20  # bytes of an array
_new_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", pythonapi))
_open_capsule = PYFUNCTYPE(ctypes.POINTER(c_void_p), py_object, c_char_p)(("PyCapsule_GetPointer", pythonapi))
_keep_for_ever = PYFUNCTYPE(None, py_object)(("Py_IncRef", pythonapi))

# Sets the allocator of the calling thread's context, and gives the one that it had.
_set_allocator = PYFUNCTYPE(py_object, py_object)(_open_capsule(_ARRAY_API, None)[_SET_HANDLER])


class _Handler(ctypes.Structure):
    _fields_ = [
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        ("ledger", c_void_p),
        ("calls", c_void_p * 4),
    ]


class Spiller:
    """An allocator with `room` bytes of memory."""

    def __init__(self, room: int, folder: Path) -> None:
        self.room, self.folder = room, folder
        smallest = min(max(room // 256, _NEVER_SPILLED), _ALWAYS_WORTH_SPILLING)
        texts = os.fsencode(folder), os.fsencode(folder / ".mpirank-XXXXXX"), b"mem_handler"
        self._texts = [ctypes.create_string_buffer(text) for text in texts]
        self._ledger = (ctypes.c_int64 * len(allocator.LEDGER))(
            room, smallest, *map(ctypes.addressof, self._texts[:2])
        )
        calls = allocator.malloc, allocator.calloc, allocator.realloc, allocator.free
        addresses = tuple(call.address for call in calls)
        self._handler = _Handler(b"mpirank", 1, ctypes.addressof(self._ledger), addresses)
        self._capsule = _new_capsule(ctypes.addressof(self._handler), self._texts[2], None)
        _keep_for_ever(self)  # an array may be freed at any time, even as Python shuts down

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """For the arrays that are made inside, which may then live on."""
        usual = _set_allocator(self._capsule)
        try:
            yield
        finally:
            _set_allocator(usual)

    @property
    def most_spilled(self) -> int:
        """In bytes, at any one time."""
        return self._ledger[allocator.MOST_SPILLED]

    @property
    def error(self) -> int:
        """The errno of the last attempt to spill, or 0."""
        return self._ledger[allocator.ERROR]
