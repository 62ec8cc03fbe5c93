"""The life of a command's process: joining the job, and ending all of it with one message.

It imports little, so that signals are answered from the first moments on.
"""

import os
import select
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

from mpirank.comm import library
from mpirank.comm.launcher import OWN_LAUNCH
from mpirank.comm.places import Place, is_first_on_host
from mpirank.errors import MpirankError

if TYPE_CHECKING:
    from mpirank.comm.base import Comm
    from mpirank.comm.mpi import MpiComm

# What to undo if the process has to end at once, without unwinding its stack.
cleanups: list[Callable[[], object]] = []

# Set by SIGUSR1, which is how Slurm warns of a time limit. Training answers it with a checkpoint.
checkpoint_wanted = threading.Event()

_AGREEMENT_SECONDS = 0.5  # how long a failing rank waits to learn who else is failing
_DEFERENCE_SECONDS = 2.0  # how long it then leaves to the rank that should speak and end the job
_FINALIZING_SECONDS = 4
# Set by MPICH's mpiexec. Once a rank exits with an error, it kills the slower ones and gives status 9 for ours.
# After an abort it gives the right status.
_UNDER_HYDRA = "MPI_LOCALNRANKS"


def run(place: Place, work: Callable[["Comm"], None], seconds: float | None = None) -> NoReturn:
    """Do this rank's part of a command and exit. A failure on any rank, or running late, ends every rank."""
    job = _Job(place)
    job.watch(seconds)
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
        case SystemExit():
            return f"error: a rank called sys.exit({error.code!r}) before its work was done", 1
        case _:
            return "".join(traceback.format_exception(error)).rstrip(), 1


def _catch_signals() -> None:
    """The handlers do nothing: a signal's number reaches the watching thread through the wake-up pipe."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, lambda *_: None)


def _clean_up() -> None:
    for cleanup in cleanups[::-1]:
        with suppress(Exception):  # nothing may keep the job from ending
            cleanup()


def _tell(message: str) -> None:
    if message:
        with suppress(OSError):  # in one write, so that no other rank's line can cut it
            os.write(2, f"{message}\n".encode(errors="backslashreplace"))


class _Job:
    def __init__(self, place: Place) -> None:
        self._place, self._is_alone = place, place.size == 1 and place.exact
        self._joined: MpiComm | None = None
        self._ending = threading.Lock()  # taken for good by whichever thread decides how this rank ends

    def join(self) -> "Comm":
        if self._is_alone:
            from mpirank.comm.threads import alone

            return alone()
        library.start(self._place)
        _catch_signals()  # MPICH takes SIGUSR1 for itself as it starts
        from mpirank.comm.mpi import world

        self._joined = world()
        return self._joined

    def watch(self, seconds: float | None) -> None:
        """Answer signals from a thread: the main one may be deep in a kernel or blocked inside MPI."""
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        _catch_signals()
        lifeline = [0] if OWN_LAUNCH in os.environ and self._place.rank == 0 else []

        def wait() -> None:
            while ready := select.select([signals, *lifeline], [], [], seconds)[0]:
                if not (number := os.read(ready[0], 1)):  # our launcher has ended, and has said why
                    self._break_off("", only_here=True)
                elif number[0] == signal.SIGUSR1:
                    checkpoint_wanted.set()
                elif number[0] in (signal.SIGINT, signal.SIGTERM):
                    self._break_off(describe(KeyboardInterrupt())[0], only_here=True)
            self._break_off(
                f"error: the ranks did not finish within {seconds:g} s. Check that the hosts reach each other"
                " and the file system, and that MPI uses the right network (UCX_NET_DEVICES, FI_PROVIDER)."
            )

        threading.Thread(target=wait, daemon=True).start()

    def _break_off(self, message: str, only_here: bool = False) -> None:
        """From the watching thread, which cannot confer with other ranks while the main one is in MPI.

        MPI_Abort is the only call that we ever make beside another. It just tells the launcher, and exits.
        `only_here` is for a cause that the other ranks may never meet.
        """
        if self._ending.acquire(timeout=_DEFERENCE_SECONDS):
            self._abort(message, 1, self._place.rank == 0, only_here)
        os._exit(1)

    def fail(self, error: BaseException) -> NoReturn:
        self._ending.acquire()
        message, status = describe(error)
        first = self._place.rank == 0
        if self._joined:
            from mpirank.comm import failing

            if not self._joined.exchanging.acquire(timeout=_AGREEMENT_SECONDS):
                self._abort(message, status, first)
            if (agreed := failing.common_status(status, _AGREEMENT_SECONDS)) is None:
                first = failing.is_first(_AGREEMENT_SECONDS)
            elif _UNDER_HYDRA not in os.environ:
                self._fail_in_order(message if first else "", agreed)
        elif self._place.speaks:
            first = True
        elif isinstance(error, library.WrongLauncher) or not is_first_on_host():
            message = ""  # without MPI nobody can end us, so leave out what another rank is sure to say
        self._abort(message, status, first)

    def _fail_in_order(self, message: str, status: int) -> NoReturn:
        """Collective. Slurm and Open MPI complain less when all ranks finalize MPI."""
        from mpi4py import MPI

        _clean_up()
        _tell(message)
        with suppress(OSError):
            sys.stdout.flush()
        # What the failure left open, such as a shared file, may never close.
        signal.alarm(_FINALIZING_SECONDS)
        MPI.Finalize()
        os._exit(status)

    def _abort(self, message: str, status: int, first: bool, only_here: bool = False) -> NoReturn:
        _clean_up()
        if not first:
            time.sleep(_DEFERENCE_SECONDS)
        _tell(message)
        if self._joined:
            from mpirank.comm import failing

            time.sleep(0.1)  # for the launcher to pass the message on
            _clean_up()  # the main thread may have worked on
            failing.abort(status)
        elif only_here and not self._is_alone:
            # After a mere exit, mpiexec would leave the other ranks waiting in MPI_Init.
            signal.raise_signal(signal.SIGKILL)
        os._exit(status)
