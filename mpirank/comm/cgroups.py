"""The limits of this process's control group and of those above it, in either version of cgroups."""

import functools
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _numbers(controller: str, version_2: list[str], version_1: list[str]) -> Iterator[list[int]]:
    """The numbers in the files named, for each group that sets them. No limit is written as "max" or -1."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        top, names = (_CGROUPS / controller, version_1) if controllers else (_CGROUPS, version_2)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):  # a container may see its own group as the top
            with suppress(OSError):
                words = [word for name in names for word in (top / folder / name).read_text().split()]
                if words and all(map(str.isdigit, words)):
                    yield list(map(int, words))


def memory_limits() -> list[int]:
    """In bytes."""
    return [limit for (limit,) in _numbers("memory", ["memory.max"], ["memory.limit_in_bytes"])]


@functools.cache
def cpu_quotas() -> list[float]:
    """In CPUs, as `docker run --cpus` and Kubernetes set them."""
    quotas = _numbers("cpu", ["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"])
    return [quota / period for quota, period in quotas]
