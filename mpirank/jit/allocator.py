"""An allocator for numpy that puts a large array in a mapped file when memory is short. For Linux.

The system can write such an array out and read it back as it is used. The functions are compiled because numpy also
frees arrays while an exception is under way, when no Python code may run.
"""

import errno
import mmap
import os
from typing import Any

from numba import types
from numba.extending import intrinsic

from mpirank.jit.compiling import c_function, inlined

# The places in a ledger, which is an array of int64. Sizes are in bytes, and paths are addresses of C strings.
LEDGER = ROOM, SMALLEST, FOLDER, PATTERN, IN_MEMORY, SPILLED, MOST_SPILLED, ERROR = range(8)
_SIZE, _IS_SPILLED, _HEADER_BYTES = 0, 1, 64  # the places in the header that precedes each array
_PAGE, _WORTH_HUGE_PAGES = mmap.PAGESIZE, 2**22
_NAMELESS = os.O_TMPFILE | os.O_RDWR | os.O_CLOEXEC
_READ_WRITE, _SHARED, _HUGE_PAGES = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, mmap.MADV_HUGEPAGE
_NO_ACCESS, _NO_MEMORY, _INTERRUPTED = errno.EACCES, errno.ENOMEM, errno.EINTR

_INT, _WORD = types.intc, types.intp  # a word is an address or a size
_malloc = types.ExternalFunction("malloc", _WORD(_WORD))
_calloc = types.ExternalFunction("calloc", _WORD(_WORD, _WORD))
_free = types.ExternalFunction("free", types.void(_WORD))
_memcpy = types.ExternalFunction("memcpy", _WORD(_WORD, _WORD, _WORD))
_strdup = types.ExternalFunction("strdup", _WORD(_WORD))
_open = types.ExternalFunction("open", _INT(_WORD, _INT, _INT))
_mkstemp = types.ExternalFunction("mkstemp", _INT(_WORD))
_unlink = types.ExternalFunction("unlink", _INT(_WORD))
_close = types.ExternalFunction("close", _INT(_INT))
_fallocate = types.ExternalFunction("posix_fallocate", _INT(_INT, _WORD, _WORD))
_mmap = types.ExternalFunction("mmap", _WORD(_WORD, _WORD, _INT, _INT, _INT, _WORD))
_munmap = types.ExternalFunction("munmap", _INT(_WORD, _WORD))
_madvise = types.ExternalFunction("madvise", _INT(_WORD, _WORD, _INT))


@intrinsic
def _words_at(_: Any, address: Any) -> Any:
    pointer = types.CPointer(types.int64)

    def build(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(pointer))

    return pointer(address), build


@inlined
def _nameless_file(ledger: Any) -> int:
    """It is gone however the process ends."""
    file = _open(ledger[FOLDER], _NAMELESS, 0o600)
    if file < 0:  # on NFS, for one, a file must be made with a name
        name = _strdup(ledger[PATTERN])
        file = _mkstemp(name)
        if file >= 0:
            _unlink(name)
        _free(name)
    return file


@inlined
def _mapped_zeros(ledger: Any, size: int) -> int:
    file, start = _nameless_file(ledger), 0
    # With its blocks claimed now, a full disk is an error here and not a signal at some later write.
    error = _NO_ACCESS if file < 0 else _INTERRUPTED
    while error == _INTERRUPTED:
        error = _fallocate(file, 0, size)
    if not error:
        start = _mmap(0, size, _READ_WRITE, _SHARED, file, 0)
        error = _NO_MEMORY if start == -1 else 0
    if file >= 0:
        _close(file)
    ledger[ERROR] = error
    return 0 if error else start


@inlined
def _allocate(context: int, data_bytes: int, zeroed: bool) -> int:
    ledger, size, start = _words_at(context), data_bytes + _HEADER_BYTES, 0
    left = ledger[ROOM] - ledger[IN_MEMORY]
    if size < 0:
        return 0
    # No array may take over half of what is left, so smaller ones, which are used more often, still find room.
    if size >= ledger[SMALLEST] and size > left // 2:
        start = _mapped_zeros(ledger, size)
        if not start and size > left:
            return 0
    is_spilled = start != 0
    if not is_spilled:
        start = _calloc(1, size) if zeroed else _malloc(size)
    if not start:
        return 0
    if size >= _WORTH_HUGE_PAGES:
        _madvise(start - start % _PAGE, size, _HUGE_PAGES)
    header = _words_at(start)
    header[_SIZE], header[_IS_SPILLED] = size, is_spilled
    ledger[SPILLED if is_spilled else IN_MEMORY] += size
    ledger[MOST_SPILLED] = max(ledger[MOST_SPILLED], ledger[SPILLED])
    return start + _HEADER_BYTES


@inlined
def _release(context: int, data: int) -> None:
    if data:
        start = data - _HEADER_BYTES
        size, is_spilled = _words_at(start)[_SIZE], _words_at(start)[_IS_SPILLED]
        _words_at(context)[SPILLED if is_spilled else IN_MEMORY] -= size
        if is_spilled:
            _munmap(start, size)
        else:
            _free(start)


# numpy's four calls. `context` is the address of a ledger.


@c_function(_WORD(_WORD, _WORD))
def malloc(context: int, size: int) -> int:
    return _allocate(context, size, False)


@c_function(_WORD(_WORD, _WORD, _WORD))
def calloc(context: int, count: int, size: int) -> int:
    return _allocate(context, count * size, True)


@c_function(_WORD(_WORD, _WORD, _WORD))
def realloc(context: int, data: int, size: int) -> int:
    moved = _allocate(context, size, False)
    if moved and data:
        _memcpy(moved, data, min(size, _words_at(data - _HEADER_BYTES)[_SIZE] - _HEADER_BYTES))
        _release(context, data)
    return moved


@c_function(types.void(_WORD, _WORD, _WORD))
def free(context: int, data: int, _: int) -> None:
    _release(context, data)
