"""How much more memory a rank may take on this machine."""

import math
import os
import resource
from pathlib import Path

import psutil

from mpirank.comm.base import Comm

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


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


def _below(kind: int, used: int) -> float:
    limit = resource.getrlimit(kind)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit - used


def free_memory(comm: Comm) -> float:
    """Collective. The bytes that the tightest rank may still take."""
    used, here = psutil.Process().memory_info(), comm.host()
    private = used.rss - getattr(used, "shared", 0)  # the libraries are in memory once for all ranks
    ranks = [process for host, process in comm.allgather((here, (os.getpid(), private))) if host == here]
    in_use = sum(dict(ranks).values())  # by process, since ranks may be threads
    below_limits = [limit - in_use for limit in _cgroup_limits() + _slurm_limits()]
    room = min([psutil.virtual_memory().available, *below_limits]) / len(ranks)
    return -comm.largest(-float(min(room, _below(resource.RLIMIT_DATA, getattr(used, "data", 0)))))


def free_addresses(comm: Comm) -> float:
    """Collective. Likewise under `ulimit -v`, which counts spilled arrays too."""
    return -comm.largest(-float(_below(resource.RLIMIT_AS, psutil.Process().memory_info().vms)))
