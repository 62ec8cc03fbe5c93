"""Starting ranks on this machine. Does not import MPI."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

from mpirank.comm.machine import ranks_in_shared_memory, shared_memory_cure, usable_cpus
from mpirank.comm.places import given_place
from mpirank.errors import InputError, MpirankError

# Set for ranks that we start. It holds the width of the user's terminal, or 0, which mpiexec hides.
OWN_LAUNCH = "MPIRANK_LAUNCHED"

# The command's arguments reach the ranks in numbered variables, since mpiexec would read some, such as ":".
_ARGUMENTS = "MPIRANK_ARGUMENTS_"
_LONGEST_VARIABLE = 2**15
# A waiting rank sleeps, so that another can use its core. Merely yielding takes MPICH up to five times as long.
SHARING_CORES = {
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE": "1",
    "MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT": "64",
    "OMPI_MCA_mpi_yield_when_idle": "1",
}
# With these, mpiexec would join an outer job or spread the ranks over a batch system's hosts.
_OF_AN_OUTER_JOB = (
    *("PMI_", "PMIX_", "OMPI_COMM_WORLD_", "HYDRA_", "MPI_LOCAL", "PALS_"),
    *("SLURM_", "PBS_", "LSB_", "PE_HOSTFILE"),
)
_OF_LIMITS = ("SLURM_MEM_PER_", "SLURM_CPUS_ON_NODE")
# MPICH's mpiexec reports a killed rank on stdout, among the results.
_KILL_NOTICE = b"\n" + b"=" * 83 + b"\n=   BAD TERMINATION"
_GRACE_SECONDS = 3


def is_first_process() -> bool:
    """Whether this is the process that the user started, or rank 0 under the user's own launcher."""
    place = given_place()
    return place is None or (place.rank == 0 and OWN_LAUNCH not in os.environ)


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
        defaults |= SHARING_CORES
    return defaults | {
        key: text
        for key, text in os.environ.items()
        if key.startswith(_OF_LIMITS) or not key.startswith(_OF_AN_OUTER_JOB)
    }


def _as_variables(arguments: list[str]) -> dict[str, str]:
    text = json.dumps(arguments)
    starts = range(0, len(text), _LONGEST_VARIABLE)
    return {f"{_ARGUMENTS}{n:04}": text[start : start + _LONGEST_VARIABLE] for n, start in enumerate(starts)}


def take_arguments() -> list[str]:
    """The command's arguments, from `launch` or else from the command line. Call it once."""
    names = sorted(name for name in os.environ if name.startswith(_ARGUMENTS))
    return json.loads("".join(map(os.environ.pop, names))) if names else sys.argv[1:]


def launch(ranks: int, arguments: list[str]) -> int:
    """Run an mpirank command on new ranks, pass on its results, and give its exit status.

    The job's standard input is a lifeline: rank 0 ends the job when it closes, even if we are killed.
    SIGUSR1 goes down it as a byte, since the signal itself would kill ranks that are still starting.
    """
    job = subprocess.Popen(
        [mpiexec(), "-n", str(ranks), sys.executable, "-P", "-m", "mpirank"],
        env=rank_environment(ranks) | _as_variables(arguments) | {OWN_LAUNCH: str(terminal_columns())},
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
        if ranks > ranks_in_shared_memory():
            cure = f"{shared_memory_cure(ranks)}, or pass -n {ranks_in_shared_memory()}"
        raise MpirankError(f"a rank was killed (mpiexec gave status {status}); {cure}")
    return status
