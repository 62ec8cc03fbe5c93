"""What this process may use of the machine."""

import os
import resource
import sys


def cpu_numbers() -> set[int]:
    """The CPUs that this process may run on."""
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def usable_cpus() -> int:
    """From the CPU affinity and never from the load, so that a rerun chooses the same."""
    return len(cpu_numbers())


def peak_memory_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def ranks_for(pairs: int) -> int:
    """How many ranks a job is worth: below 100,000 pairs each, starting one costs more than it saves."""
    return max(1, min(usable_cpus(), pairs // 100_000))
