"""Refusing, before it starts, a job that cannot fit in memory."""

import math
import os
import resource
from pathlib import Path

import psutil

from mpirank.comm.base import Comm
from mpirank.errors import MpirankError
from mpirank.wording import counted

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
_NOT_WORTH_CHECKING = 2**25


def _cgroup_limits() -> list[int]:
    """The limits of this process's control group and of those above it, in either version of cgroups."""
    files = []
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controller, path = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            group = Path(path.lstrip("/"))
            files += [_CGROUPS / controller / folder / name for folder in (group, *group.parents)]
    limits = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
    return [int(limit) for limit in limits if limit.isdigit()]


def _slurm_limits() -> list[int]:
    mebibytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or (
        int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    )
    return [mebibytes << 20] if mebibytes else []


def _room_for_a_rank(comm: Comm) -> float:
    """Collective. The bytes that the tightest rank may still take."""
    used, here = psutil.Process().memory_info(), comm.host()
    private = used.rss - getattr(used, "shared", 0)  # the libraries are in memory once for all ranks
    ranks = [process for host, process in comm.allgather((here, (os.getpid(), private))) if host == here]
    in_use = sum(dict(ranks).values())  # by process, since ranks may be threads
    below_limits = [limit - in_use for limit in _cgroup_limits() + _slurm_limits()]
    room = min([psutil.virtual_memory().available, *below_limits]) / len(ranks)
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room = min(room, address_space - used.vms)
    return -comm.largest(-float(room))


def check_memory(comm: Comm, shared: int, on_every_rank: int = 0) -> None:
    """Collective. `shared` is the bytes that the job is about to take in all, to be split among the ranks."""
    needed = shared / comm.size + on_every_rank
    if needed < _NOT_WORTH_CHECKING:
        return
    room = _room_for_a_rank(comm)
    if needed > room:
        cure = "give each rank more memory"
        if room > on_every_rank:
            cure = f"use at least {counted(math.ceil(shared / (room - on_every_rank)), 'rank')} with that much each"
        raise MpirankError(
            f"this job needs about {needed / 2**30:.2f} GiB more a rank on {counted(comm.size, 'rank')}, and"
            f" {max(room, 0) / 2**30:.2f} GiB is free for each: {cure} (more machines), or fewer factors"
        )
