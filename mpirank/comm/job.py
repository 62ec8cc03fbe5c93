"""The life of a command's process: joining the job, and ending all of it with one message."""

import os
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from mpirank.comm.base import Comm
from mpirank.comm.launcher import OWN_LAUNCH, Place, mpiexec
from mpirank.comm.threads import alone
from mpirank.errors import InputError, MpirankError

# What to undo if the process has to end at once, without unwinding its stack.
last_wishes: list[Callable[[], object]] = []

# Set by SIGUSR1, which is how Slurm warns of a time limit. Training answers it with a checkpoint.
checkpoint_wanted = threading.Event()

_AGREEMENT_SECONDS = 0.5
_STAGGER_SECONDS = 2.0


def run(place: Place, work: Callable[[Comm], None]) -> NoReturn:
    """Do this rank's part of a command and exit. A failure on any rank ends every rank."""
    job = _Job(place)
    job.watch()
    try:
        work(job.join())
        sys.stdout.flush()
    except BaseException as error:
        job.fail(error)
    sys.exit(0)


def describe(error: BaseException) -> tuple[str, int]:
    """The message and the exit status for a failure."""
    match error:
        case MpirankError():
            return f"error: {error}", error.exit_status
        case BrokenPipeError():  # the reader, such as `head`, has seen enough
            return "", 1
        case OSError():
            return f"error: {error}", 1
        case MemoryError():
            return "error: out of memory; use more machines or fewer factors", 1
        case KeyboardInterrupt():
            return "interrupted", 1
        case _:
            return "".join(traceback.format_exception(error)).rstrip(), 1


def _wrong_launcher(library: str) -> InputError:
    return InputError(
        f"these processes were started by a launcher that does not match the MPI library in use ({library}),"
        f" so they cannot work together. Run `mpirank ... -n RANKS`, or `{mpiexec()} -n RANKS mpirank ...`."
        " Under Slurm use `srun --mpi=pmi2` with MPICH and `srun --mpi=pmix` with Open MPI."
    )


class _Job:
    def __init__(self, place: Place) -> None:
        self._place = place
        self._joined = False

    def join(self) -> Comm:
        if self._place.size == 1:
            return alone()
        import mpi4py

        mpi4py.rc.initialize = False
        mpi4py.rc.finalize = True
        from mpi4py import MPI

        from mpirank.comm.mpi import world

        library, about = MPI.get_vendor()[0], MPI.Get_library_version()
        # MPICH built without PMIx aborts inside MPI_Init under a PMIx launcher, so look first.
        launcher_needs_pmix = "PMIX_RANK" in os.environ and "PMI_SIZE" not in os.environ
        if launcher_needs_pmix and about.startswith("MPICH") and "--with-pmix" not in about:
            raise _wrong_launcher(library)
        MPI.Init_thread()
        if MPI.COMM_WORLD.size != self._place.size:
            raise _wrong_launcher(library)
        self._joined = True
        return world()

    def watch(self) -> None:
        """Answer signals from a thread: the main one may be deep in a kernel or blocked inside MPI."""
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda *_: None)
        lifeline = [0] if OWN_LAUNCH in os.environ and self._place.rank == 0 else []

        def wait() -> None:
            while True:
                if signals not in select.select([signals, *lifeline], [], [])[0]:
                    self._abort("", 1)
                number = os.read(signals, 1)[0]
                if number == signal.SIGUSR1:
                    checkpoint_wanted.set()
                elif number in (signal.SIGINT, signal.SIGTERM):
                    self._abort(*describe(KeyboardInterrupt()))

        threading.Thread(target=wait, daemon=True).start()

    def fail(self, error: BaseException) -> NoReturn:
        message, status = describe(error)
        if self._joined and isinstance(error, MpirankError | OSError):
            from mpirank.comm.mpi import all_arrive

            if all_arrive(_AGREEMENT_SECONDS):
                if self._place.rank == 0:
                    print(message, file=sys.stderr, flush=True)
                sys.exit(status)
        self._abort(message, status)

    def _abort(self, message: str, status: int) -> NoReturn:
        for wish in last_wishes[::-1]:
            wish()
        # The lowest failing rank speaks first, and its abort ends the others before their turn.
        if self._place.rank > 0:
            time.sleep(0.5 + _STAGGER_SECONDS * self._place.rank / self._place.size)
            if not self._joined:
                os._exit(status)
        try:
            if message:
                print(message, file=sys.stderr, flush=True)
        finally:
            if self._joined:
                from mpirank.comm.mpi import abort

                time.sleep(0.1)  # for the launcher to pass the message on
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI would add a message of its own
                abort(status)
            os._exit(status)
