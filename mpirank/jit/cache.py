"""Compiled kernels on disk, for any number of jobs at once.

A file holds one kernel, is named by its fingerprint, and appears whole. So there is no index, and no lock.
"""

import functools
import hashlib
import logging
import os
import pickle
import secrets
import stat
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import serialize
from numba.core.caching import NullCache, _cache_log
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from mpirank.jit.cpu import target
from mpirank.jit.fingerprints import digest, fingerprint
from mpirank.warming import before_compiling

_SEAL_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    """A folder named for what all kernels depend on: the compiler, our additions to it, and the CPU."""
    additions = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    versions = sys.implementation.cache_tag, sys.abiflags, llvmlite.__version__, np.__version__
    cpu, features = target()
    name = f"numba-{numba.__version__}-{cpu}-{digest(additions, versions, os.uname().machine, features)[:16]}"
    chosen = os.environ.get("NUMBA_CACHE_DIR")
    folder = (Path(chosen, "mpirank") if chosen else platformdirs.user_cache_path("mpirank")) / name
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    # Compute nodes often have a read-only HOME.
    return folder if os.access(folder, os.W_OK | os.X_OK) else _private_temporary_folder() / name


def _private_temporary_folder() -> Path:
    folder = Path(tempfile.gettempdir()) / f"mpirank-cache-{os.getuid()}"
    folder.mkdir(mode=0o700, exist_ok=True)
    found = folder.lstat()
    # The cache holds code that we will run, so it must not be a folder that someone else planted.
    if found.st_uid == os.getuid() and stat.S_ISDIR(found.st_mode) and not found.st_mode & 0o077:
        return folder
    return Path(tempfile.mkdtemp(prefix="mpirank-cache-"))


def _seal(path: Path, contents: bytes) -> bytes:
    """Damaged machine code would crash, and another kernel's would give wrong results."""
    return hashlib.sha256(path.name.encode() + contents).digest()


@functools.cache
def _announce() -> None:
    logging.getLogger("mpirank").info("compiling kernels for this CPU; later runs will reuse them")


class KernelCache(NullCache):
    """Takes the place of a dispatcher's cache. It touches no file until the kernel is called."""

    def __init__(self, kernel: Any, folder: Path) -> None:
        self._kernel, self._folder = kernel, folder

    def _path(self, signature: Any) -> Path:
        arguments = getattr(signature, "args", signature)  # a C function's also has the type of its result
        return self._folder / f"{self._kernel.__name__}-{fingerprint(self._kernel, arguments)[:32]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        # numba would first import all that it needs to compile, scipy included, which takes a third of a second.
        rtsys.initialize(context)
        path = self._path(signature)
        with suppress(Exception):  # whatever is wrong with the file, compiling replaces it
            stored = path.read_bytes()
            if stored[:_SEAL_BYTES] == _seal(path, contents := stored[_SEAL_BYTES:]):
                return CompileResult._rebuild(context, *pickle.loads(contents))
        before_compiling()
        _announce()
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # it holds addresses of this process
            return
        path, contents = self._path(signature), serialize.dumps(compiled._reduce())
        partial = path.with_suffix(f".{secrets.token_hex(8)}.partial")
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(_seal(path, contents) + contents)
            partial.replace(path)
            _cache_log("[cache] data saved to %r", str(path))
        except OSError:  # where the disk is full, the price is only to compile again next time
            with suppress(OSError):
                partial.unlink()
