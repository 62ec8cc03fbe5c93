"""How every kernel is compiled and cached."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba

F = TypeVar("F", bound=Callable[..., Any])


def _cache_folder() -> Path:
    """A folder named for the package's source, since numba misses edits to helpers in other files."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    kernels = [text for text in map(Path.read_bytes, sources) if b"mpirank.jit" in text or b"numba" in text]
    version = hashlib.sha256(b"".join(kernels)).hexdigest()[:16]
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = Path(os.environ.get("NUMBA_CACHE_DIR") or user_cache) / "mpirank" / version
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


def kernel(function: F) -> F:
    """Compile on first use and keep the result on disk. Kernels release the GIL, so threads can be ranks."""
    users_own, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(CACHE_FOLDER)
    try:
        return numba.njit(cache=True, nogil=True, error_model="numpy")(function)
    finally:
        numba.config.CACHE_DIR = users_own


def inlined(function: F) -> F:
    """A helper that is compiled into the kernels that call it."""
    return numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)(
        function
    )
