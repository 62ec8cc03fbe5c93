"""How much more memory a rank may take on this machine."""

import math
import os
import resource

import psutil

from mpirank.comm import cgroups
from mpirank.comm.base import Comm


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
    below_limits = [limit - in_use for limit in cgroups.memory_limits() + _slurm_limits()]
    room = min([psutil.virtual_memory().available, *below_limits]) / len(ranks)
    return -comm.largest(-float(min(room, _below(resource.RLIMIT_DATA, getattr(used, "data", 0)))))


def free_addresses(comm: Comm) -> float:
    """Collective. Likewise under `ulimit -v`, which counts spilled arrays too."""
    return -comm.largest(-float(_below(resource.RLIMIT_AS, psutil.Process().memory_info().vms)))
