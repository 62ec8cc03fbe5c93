"""How every kernel is compiled and cached."""

import fcntl
import functools
import hashlib
import logging
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import numba
import platformdirs
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from mpirank.warming import before_compiling

F = TypeVar("F", bound=Callable[..., Any])


def _cache_folder() -> Path:
    """A folder named for the package's source, since numba misses edits to helpers in other files."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    kernels = [text for text in map(Path.read_bytes, sources) if b"mpirank.jit" in text or b"numba" in text]
    version = hashlib.sha256(b"".join(kernels)).hexdigest()[:16]
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    folder = (Path(chosen, "mpirank") if chosen else platformdirs.user_cache_path("mpirank")) / version
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:  # compute nodes often have a read-only HOME
        return _private_temporary_folder() / version
    return folder


def _private_temporary_folder() -> Path:
    folder = Path(tempfile.gettempdir()) / f"mpirank-cache-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    # The cache holds code that we will run, so it must not be a folder that someone else planted.
    if found.st_uid == os.getuid() and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o077:
        return folder
    return Path(tempfile.mkdtemp(prefix="mpirank-cache-"))


CACHE_FOLDER = _cache_folder()


class _SharedCache(FunctionCache):
    """numba numbers its cache files without a lock, so two jobs saving at once could swap their kernels."""

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # Where the disk is full, the price is only to compile again next time.
        with suppress(OSError), (CACHE_FOLDER / "lock").open("w") as lock:
            with suppress(OSError):  # some parallel file systems are mounted without locks
                fcntl.flock(lock, fcntl.LOCK_EX)
            super().save_overload(signature, compiled)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it needs to compile, scipy included, which takes a third of a second.
        rtsys.initialize(context)
        compiled = self._load_overload(signature, context)
        if compiled is None:
            before_compiling()
            _announce()
        return compiled


@functools.cache
def _announce() -> None:
    logging.getLogger("mpirank").info("compiling kernels for this CPU; later runs will reuse them")


def kernel(function: F, allocates: bool = False) -> F:
    """Compile on first use and keep the result on disk. Kernels release the GIL, so threads can be ranks.

    Unless it allocates, a kernel does not count references to its arrays, which takes atomic instructions.
    """
    compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=allocates)(function)
    users_own, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(CACHE_FOLDER)
    try:
        compiled._cache = _SharedCache(function)
    finally:
        numba.config.CACHE_DIR = users_own
    return compiled


def allocating_kernel(function: F) -> F:
    return kernel(function, allocates=True)


def inlined(function: F) -> F:
    """A helper that is compiled into the kernels that call it."""
    no_wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(error_model="numpy", forceinline=True, _nrt=False, **no_wrappers)(function)
