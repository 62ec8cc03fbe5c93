"""Starting ranks, and recognising ranks that something else has started. Does not import MPI."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from pathlib import Path

from mpirank.comm.machine import usable_cpus
from mpirank.errors import InputError, MpirankError

# Set for ranks that we start. It holds the width of the user's terminal, or 0, which mpiexec hides.
OWN_LAUNCH = "MPIRANK_LAUNCHED"

# SLURM_NTASKS is no use here: it is also set for a serial command in a batch script.
_SIZE_AND_RANK = [
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
]
_RANK_ON_HOST = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")
# With these, mpiexec would join an outer job or spread the ranks over a batch system's hosts.
_OF_AN_OUTER_JOB = ("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "HYDRA_", "SLURM_", "PBS_", "LSB_", "PE_HOSTFILE")
_OF_MEMORY_LIMITS = ("SLURM_MEM_PER_", "SLURM_CPUS_ON_NODE")
# MPICH's mpiexec reports a killed rank on stdout, among the results.
_KILL_NOTICE = b"\n" + b"=" * 83 + b"\n=   BAD TERMINATION"
_GRACE_SECONDS = 3


@dataclass(frozen=True)
class Place:
    """A process's place in a job, in the launcher's own account."""

    rank: int
    size: int


def _typed_in_a_slurm_shell() -> bool:
    """A command in `srun --pty bash` inherits the variables of a task without being one."""
    return "SLURM_PTY_PORT" in os.environ and os.isatty(0) and os.getenv("SLURM_TASK_PID") != str(os.getpid())


def given_place() -> Place | None:
    if _typed_in_a_slurm_shell():
        return None
    for size, rank in _SIZE_AND_RANK:
        if size in os.environ:
            return Place(int(os.environ.get(rank, 0)), int(os.environ[size]))
    return None


def given_launcher() -> str:
    """What started this process, going by its variables."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        return "Open MPI's mpiexec"
    if "MPI_LOCALNRANKS" in os.environ or "SLURM_STEP_NUM_TASKS" not in os.environ:
        return "an mpiexec of the MPICH family"
    plugin = "pmix" if "PMIX_RANK" in os.environ else "pmi2" if "PMI_FD" in os.environ else "none"
    return f"srun --mpi={plugin}"


def is_first_process() -> bool:
    """Whether this is the process that the user started, or rank 0 under the user's own launcher."""
    place = given_place()
    return place is None or (place.rank == 0 and OWN_LAUNCH not in os.environ)


def is_first_on_host() -> bool:
    return next((os.environ[name] for name in _RANK_ON_HOST if name in os.environ), "0") == "0"


def mpiexec() -> str:
    """The launcher installed beside this Python, which matches its MPI library, or else the site's."""
    found = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
    if found is None:
        raise InputError("no mpiexec found: run `pip install mpich`, load your site's MPI, or pass -n 1")
    return found


def terminal_columns() -> int:
    """The width of the terminal that messages end up on, or 0 in a batch log."""
    if sys.stderr.isatty():
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return int(os.environ.get(OWN_LAUNCH, 0))


def rank_environment(ranks: int) -> dict[str, str]:
    """The environment in which MPICH or Open MPI starts that many ranks on this machine."""
    defaults = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "OMPI_MCA_hwloc_base_binding_policy": "none",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        "PRTE_MCA_hwloc_default_binding_policy": "none",
        "OMPI_MCA_btl": "^tcp",  # one machine needs no network, and Open MPI complains of odd ones
    }
    if ranks > usable_cpus():
        defaults |= {"MPIR_CVAR_ENABLE_HEAVY_YIELD": "1", "OMPI_MCA_mpi_yield_when_idle": "1"}
    return defaults | {
        key: text
        for key, text in os.environ.items()
        if key.startswith(_OF_MEMORY_LIMITS) or not key.startswith(_OF_AN_OUTER_JOB)
    }


def launch(ranks: int, arguments: list[str]) -> int:
    """Run an mpirank command on new ranks, pass on its results, and give its exit status.

    The job's standard input is a lifeline: rank 0 ends the job when it closes, even if we are killed.
    SIGUSR1 goes down it as a byte, since the signal itself would kill ranks that are still starting.
    """
    job = subprocess.Popen(
        [mpiexec(), "-n", str(ranks), sys.executable, "-P", "-m", "mpirank", *arguments],
        env=rank_environment(ranks) | {OWN_LAUNCH: str(terminal_columns())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        start_new_session=True,  # Ctrl-C comes to us alone, so that there is one message
    )
    lifeline = job.stdin
    assert lifeline
    assert job.stdout

    def pass_on(number: int, _: object) -> None:
        with contextlib.suppress(OSError, ValueError):  # the job has just ended
            lifeline.write(bytes([number]))

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    signal.signal(signal.SIGUSR1, pass_on)
    try:
        kill_notice = b""
        while output := job.stdout.read(2**16):
            if not kill_notice:
                results, kill_notice, _ = output.partition(_KILL_NOTICE)
                sys.stdout.buffer.write(results)
                sys.stdout.buffer.flush()
        status = job.wait()
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a second Ctrl-C must not cut the clearing up short
        lifeline.close()
        threading.Thread(target=job.stdout.read, daemon=True).start()  # a full pipe would block the end
        with contextlib.suppress(subprocess.TimeoutExpired):
            job.wait(_GRACE_SECONDS)
        job.kill()
    if kill_notice or status not in (0, 1, 2):
        cure = "if memory ran out, use more machines or fewer factors"
        raise MpirankError(f"a rank was killed (mpiexec gave status {status}); {cure}")
    return status
