"""Refusing, before it starts, a job that cannot fit in memory."""

import math
import os
import resource
from pathlib import Path

import psutil

from mpirank.comm.base import Comm
from mpirank.errors import MpirankError

_CONTAINER_LIMITS = [Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes")]
_NOT_WORTH_CHECKING = 2**25


def _host_limits() -> list[int]:
    """What a container or Slurm allows this job's processes on this host, in bytes."""
    limits = [path.read_text().strip() for path in _CONTAINER_LIMITS if path.exists()]
    slurm_mebibytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or (
        int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * int(os.environ.get("SLURM_CPUS_ON_NODE", 0))
    )
    return [int(limit) for limit in limits if limit.isdigit()] + [slurm_mebibytes << 20] * (
        slurm_mebibytes > 0
    )


def _room_for_a_rank(comm: Comm) -> float:
    """Collective. The bytes that the tightest rank may still take."""
    used = psutil.Process().memory_info()
    ranks_here = comm.ranks_by_host()[comm.host()]
    in_use = used.rss * len(
        {pid for host, pid in comm.allgather((comm.host(), os.getpid())) if host == comm.host()}
    )
    room = (
        min([psutil.virtual_memory().available, *(limit - in_use for limit in _host_limits())]) / ranks_here
    )
    if (address_space := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        room = min(room, address_space - used.vms)
    return min(comm.allgather(room))


def check_memory(comm: Comm, shared: int, on_every_rank: int = 0) -> None:
    """Collective. `shared` is the bytes that the job is about to take in all, to be split among the ranks."""
    needed = shared / comm.size + on_every_rank
    if needed < _NOT_WORTH_CHECKING:
        return
    room = _room_for_a_rank(comm)
    if needed > room:
        cure = "give each rank more memory"
        if room > on_every_rank:
            cure = f"use at least {math.ceil(shared / (room - on_every_rank))} ranks with that much each"
        raise MpirankError(
            f"this job needs about {needed / 2**30:.2f} GiB more on each of its {comm.size} rank(s), and"
            f" {max(room, 0) / 2**30:.2f} GiB is free for each: {cure} (more machines), or fewer factors"
        )
