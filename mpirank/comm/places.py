"""Recognising a rank that a launcher has started, by its variables. Does not import MPI."""

import os
from contextlib import suppress
from dataclasses import dataclass

# From `mpiexec -pmi-port`, Cray's PALS, and PMIx launchers such as prun.
_RANK_ALONE = ("PMI_ID", "PALS_RANKID", "PMI_RANK", "PMIX_RANK")
_RANK_ON_HOST = ("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID")
_RANKS_ON_HOST = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "PALS_LOCAL_SIZE")


@dataclass(frozen=True)
class Place:
    """A process's place in a job, in the launcher's own account."""

    rank: int
    size: int
    exact: bool = True  # if the launcher gives no size, `size` is the least that it can be

    @property
    def speaks(self) -> bool:
        """Whether to tell of a failure that comes before MPI. Rank 0 may not know that it has company."""
        return self.rank == 0 or (self.rank == 1 and not self.exact and is_first_on_host())


def _number(names: tuple[str, ...]) -> int | None:
    return next((int(text) for name in names if (text := os.getenv(name, "")).isdecimal()), None)


def is_first_on_host() -> bool:
    return not _number(_RANK_ON_HOST)


def ranks_on_host() -> int:
    """1 if the launcher does not tell."""
    return _number(_RANKS_ON_HOST) or 1


def _under_srun() -> bool:
    """Whether srun is the nearest launcher. An mpiexec may use it, or be used inside it."""
    mpiexec = "OMPI_COMM_WORLD_SIZE" in os.environ or "MPI_LOCALNRANKS" in os.environ
    return "SLURM_STEP_NUM_TASKS" in os.environ and not mpiexec


def _alone_under_srun() -> bool:
    """Whether no other task runs this command, whatever variables it has inherited.

    That is so in a step of one task, in the shell of `srun --pty`, and in a batch job submitted from a step.
    """
    if os.environ["SLURM_STEP_NUM_TASKS"] == "1":
        return True
    import psutil

    task = psutil.Process()  # in a container, the task itself may be out of sight
    with suppress(psutil.Error):
        task = psutil.Process(_number(("SLURM_TASK_PID",)))
    with suppress(psutil.Error):
        # The tasks of an srun that is typed in such a shell inherit SLURM_PTY_PORT, but have no terminal.
        if "SLURM_PTY_PORT" in os.environ and task.pid != os.getpid() and task.terminal():
            return True
        if any(word.endswith("/slurm_script") for word in task.cmdline()[:2]):
            return True
        return "".join(psutil.Process(task.ppid()).cmdline()).endswith(".batch]")  # the script has used exec
    return False


def given_place() -> Place | None:
    """None if this process is on its own, and free to start ranks."""
    if _under_srun() and _alone_under_srun():
        return None
    sizes = {"OMPI_COMM_WORLD_SIZE": ("OMPI_COMM_WORLD_RANK",), "PMI_SIZE": ("PMI_RANK", "PMI_ID")}
    if _under_srun():  # SLURM_NTASKS is no use: it is also set for a serial command in a batch script
        sizes["SLURM_STEP_NUM_TASKS"] = ("SLURM_PROCID",)
    for name, ranks in sizes.items():
        if size := _number((name,)):
            return Place(_number(ranks) or 0, size)
    if (rank := _number(_RANK_ALONE)) is not None:
        return Place(rank, max(rank + 1, ranks_on_host()), exact=False)
    return None


def given_launcher() -> str:
    """What started this process, going by its variables."""
    if _under_srun():
        plugin = "pmix" if "PMIX_RANK" in os.environ else "pmi2" if "PMI_FD" in os.environ else "none"
        return f"srun --mpi={plugin}"
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        return "Open MPI's mpiexec"
    if "PALS_RANKID" in os.environ:
        return "Cray's PALS"
    return "a PMIx launcher" if "PMIX_RANK" in os.environ else "an mpiexec of the MPICH family"
