"""What this process may use of the machine."""

import os
import resource
import sys
from contextlib import suppress

from mpirank.comm.cgroups import cpu_quotas
from mpirank.wording import counted

_SHARED_MEMORY = "/dev/shm"
_SHARED_BYTES_A_RANK = 8 * 2**20  # MPICH takes over 5 MiB as it starts, and more for messages


def cpu_numbers() -> set[int]:
    """The CPUs that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cpus() -> int:
    """From the CPU affinity and the limits set, and never from the load, so that a rerun chooses the same."""
    limits = [len(cpu_numbers()), *cpu_quotas()]
    if (allotted := os.getenv("SLURM_CPUS_ON_NODE", "")).isdecimal():  # not every site binds its jobs
        limits.append(int(allotted))
    return max(1, int(min(limits)))


def ranks_in_shared_memory(when_empty: bool = False) -> int:
    """How many MPI ranks /dev/shm has room for. They pass messages through it, and are killed if it fills up."""
    with suppress(OSError):
        if (disk := os.statvfs(_SHARED_MEMORY)).f_blocks:
            blocks = disk.f_blocks if when_empty else disk.f_bavail
            return max(1, blocks * disk.f_frsize // _SHARED_BYTES_A_RANK)
    return sys.maxsize


def shared_memory_cure(ranks: int) -> str:
    return (
        f"{_SHARED_MEMORY} is too small for {counted(ranks, 'rank')}, which should have"
        f" {ranks * _SHARED_BYTES_A_RANK >> 20} MiB of it free; enlarge it, in Docker with --shm-size"
    )


def peak_memory_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def ranks_for(pairs: int) -> int:
    """How many ranks a job is worth: below 100,000 pairs each, starting one costs more than it saves."""
    return max(1, min(usable_cpus(), pairs // 100_000))
