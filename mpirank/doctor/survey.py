"""What one process can find out alone. Nothing here starts MPI, so it works under a wrong launcher too."""

import os
import platform
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path

from mpirank.comm import launcher, library, machine, places
from mpirank.errors import MpirankError
from mpirank.wording import counted

_VECTOR_FEATURES = {"avx512f": "AVX-512", "avx2": "AVX2", "avx": "AVX", "sse2": "SSE2", "neon": "NEON"}


@dataclass(frozen=True)
class Finding:
    """One line of the doctor's report."""

    subject: str
    found: str
    cure: str | None = None  # for something that works, but not as well as it could

    def __str__(self) -> str:
        return f"{self.subject:<14}{self.found}" + (f"\n{'  cure:':<14}{self.cure}" if self.cure else "")


def survey() -> Iterator[Finding]:
    """Not collective. A part that is broken is a finding too, and does not hide the rest."""
    for subject, look in _PARTS.items():
        try:
            yield Finding(subject, *look())
        except (MpirankError, ImportError, OSError) as error:
            yield Finding(subject, "not usable", str(error))


def _program() -> tuple[str, str | None]:
    return f"{metadata.version('mpirank')} on Python {platform.python_version()}, {sys.executable}", None


def _machine() -> tuple[str, str | None]:
    cpus = machine.usable_cpus()
    cramped = cpus > machine.ranks_in_shared_memory(when_empty=True)
    return f"{counted(cpus, 'CPU')} for this process", machine.shared_memory_cure(cpus) if cramped else None


def _mpi() -> tuple[str, str | None]:
    return f"{library.name()}, {library.file() or 'from an unknown file'}", None


def _launcher() -> tuple[str, str | None]:
    if places.given_place():
        return places.given_launcher(), None
    mpiexec, file = Path(launcher.mpiexec()), None
    with suppress(MpirankError):  # told on the line above
        file = library.file()
    if file and not file.resolve().is_relative_to(mpiexec.resolve().parents[1]):
        return str(mpiexec), (
            "this mpiexec was not installed with the library above. If the ranks do not start, run"
            " `pip uninstall mpich` and put that library's mpiexec on PATH"
        )
    return str(mpiexec), None


def _hdf5_writer() -> tuple[str, str | None]:
    from mpirank.storage import hdf5

    return f"{'the mpio driver' if hdf5.has_mpio() else 'collective MPI-IO'}; {hdf5.version()}", None


def _blas() -> tuple[str, str | None]:
    from threadpoolctl import threadpool_info

    import_module("scipy.linalg")  # a library is listed only once it is loaded
    pools = [pool for pool in threadpool_info() if pool["user_api"] == "blas"]
    if not pools:
        return "none that is known", "SVD and queries may be slow: install numpy and scipy from their wheels"
    names = {
        f"{pool['internal_api']} {pool['version']} ({pool.get('architecture', 'any CPU')},"
        f" {counted(pool['num_threads'], 'thread')} a rank)"
        for pool in pools
    }
    forced = "OPENBLAS_CORETYPE" in os.environ
    cure = "unset OPENBLAS_CORETYPE, unless you mean to keep OpenBLAS from choosing its fastest kernels"
    return ", ".join(sorted(names)), cure if forced else None


def vector_instructions() -> str:
    """Not collective. The widest that numba compiles for here."""
    from mpirank.jit.cpu import target

    cpu, features = target()
    names = [name for feature, name in _VECTOR_FEATURES.items() if feature in features]
    return f"{names[0] if names else 'the baseline'} on {cpu}"


def _vectors() -> tuple[str, str | None]:
    limits = ("NUMBA_DISABLE_JIT", "NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_ENABLE_AVX")
    given = " and ".join(name for name in limits if name in os.environ)
    return vector_instructions(), f"unset {given}, for kernels that use all of this CPU" if given else None


def _kernel_cache() -> tuple[str, str | None]:
    from mpirank.jit.compiling import CACHE_FOLDER

    temporary = CACHE_FOLDER.parent.name.startswith("mpirank-cache-")
    cure = "this folder is temporary; set NUMBA_CACHE_DIR to a writable one that lasts, to compile only once"
    return str(CACHE_FOLDER), cure if temporary else None


_PARTS = {
    "mpirank": _program,
    "machine": _machine,
    "MPI": _mpi,
    "launcher": _launcher,
    "HDF5 writer": _hdf5_writer,
    "BLAS": _blas,
    "vectors": _vectors,
    "kernel cache": _kernel_cache,
}
