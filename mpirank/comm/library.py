"""Loading the MPI library, and starting it only under a launcher that suits it."""

import ctypes
import logging
import os
from pathlib import Path
from typing import Any

from mpirank.comm.machine import ranks_in_shared_memory, shared_memory_cure
from mpirank.comm.places import Place, is_first_on_host, ranks_on_host
from mpirank.errors import InputError, MpirankError


class WrongLauncher(InputError):
    def __init__(self) -> None:
        plugin = "pmix" if name().startswith("Open MPI") else "pmi2"
        super().__init__(
            f"the launcher of these processes does not match the MPI library in use ({name()}),"
            " so they cannot work together. On one machine run `mpirank ... -n RANKS` with no launcher."
            f" Otherwise use that library's own mpiexec, or under Slurm `srun --mpi={plugin}`."
        )


def _load() -> Any:
    """The module `mpi4py.MPI`, without starting MPI."""
    import mpi4py

    mpi4py.rc.initialize = False
    mpi4py.rc.finalize = True
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise MpirankError(
            f"cannot load an MPI library ({'; '.join(str(error).splitlines())}):"
            " run `pip install mpich`, load your site's MPI, or correct MPI4PY_LIBMPI"
        ) from None
    return MPI


def name() -> str:
    vendor, version = _load().get_vendor()
    return f"{vendor} {'.'.join(map(str, version))}"


def file() -> Path | None:
    """Where the library was loaded from, on systems that tell."""
    _load()
    maps = Path("/proc/self/maps")
    lines = maps.read_text().splitlines() if maps.exists() else []
    mapped = [Path(line.split(maxsplit=5)[-1]) for line in lines]
    return next((path for path in mapped if path.name.startswith("libmpi")), None)


def _initialize(mpi: Any) -> None:
    """As `mpi.Init_thread`, which holds the GIL: no signal could end a rank that is waiting in it.

    Our threads take turns in MPI. Asking for more would make Open MPI drop a UCX that was built without threads.
    """
    preloaded = getattr(ctypes.CDLL(None), "MPI_Init_thread", None)  # by a site's profiler, say
    initialize = preloaded or ctypes.CDLL(mpi.__file__).MPI_Init_thread
    if code := initialize(None, None, mpi.THREAD_SERIALIZED, ctypes.byref(ctypes.c_int())):
        raise MpirankError(f"MPI did not start (error {code}); try `mpirank doctor`")
    for communicator in (mpi.COMM_SELF, mpi.COMM_WORLD):
        communicator.Set_errhandler(mpi.ERRORS_RETURN)


def start(place: Place) -> None:
    """Collective. Under a wrong launcher each process would otherwise run as a job of its own."""
    if is_first_on_host() and ranks_on_host() > ranks_in_shared_memory(when_empty=True):
        logging.getLogger("mpirank").warning(shared_memory_cure(ranks_on_host()))
    mpi = _load()
    about = mpi.Get_library_version()
    # MPICH built without PMIx aborts inside MPI_Init under a PMIx launcher, so look first.
    launcher_needs_pmix = "PMIX_RANK" in os.environ and "PMI_SIZE" not in os.environ
    if launcher_needs_pmix and about.startswith("MPICH") and "--with-pmix" not in about:
        raise WrongLauncher
    _initialize(mpi)
    if mpi.COMM_WORLD.size < place.size or (place.exact and mpi.COMM_WORLD.size > place.size):
        raise WrongLauncher
