"""Jobs that are larger than their memory. Prints the first tables of docs/scaling.md. Needs Linux.

Under --memory-limit alone, the system keeps spilled arrays in its cache while it has room. To make it write them out
and read them back, name in MEMORY_CGROUP an empty control group of your own: jobs then run in it, under their limit.
"""

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import harness
import psutil
from harness import CORES, MPIRANK, Bench, mpirank, row, table

CGROUP = os.environ.get("MEMORY_CGROUP")


class Run(NamedTuple):
    seconds: float
    peak: float  # MB that could not be paged out, on the fullest rank
    spilled: str


def _enter_cgroup(megabytes: int) -> None:
    (limit,) = [
        file for file in Path(CGROUP).iterdir() if file.name in ("memory.max", "memory.limit_in_bytes")
    ]
    limit.write_text(str(megabytes << 20))
    Path(CGROUP, "cgroup.procs").write_text(str(os.getpid()))


def _run(command: list, ranks: int, megabytes: int | None) -> Run:
    limit = ["--memory-limit", f"{megabytes}MB"] if megabytes else []
    arguments, peak, started = [*MPIRANK, *command, *limit, "-n", ranks], 0, time.perf_counter()
    enter = (lambda: _enter_cgroup(ranks * megabytes)) if CGROUP and megabytes else None
    process = psutil.Popen(list(map(str, arguments)), stderr=subprocess.PIPE, text=True, preexec_fn=enter)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):  # a process may end at any moment
            for member in [process, *process.children(recursive=True)]:
                status = Path(f"/proc/{member.pid}/status").read_text()
                peak = max(
                    peak, sum(int(status.split(kind)[1].split()[0]) for kind in ("RssAnon:", "RssShmem:"))
                )
        time.sleep(0.02)
    seconds, said = time.perf_counter() - started, process.stderr.read()
    if process.returncode:
        sys.exit(f"{said}failed: {' '.join(map(str, arguments))}")
    spilled = re.search(r"(?:spilled up to|after spilling) (\S+ \S+( a rank)?)", said)
    return Run(seconds, peak / 1024, spilled[1] if spilled else "nothing")


def _generate(path: Path, users: int, items: int, pairs: int) -> Path:
    if not path.exists():
        mpirank(
            "generate", "-o", path, "--users", users, "--items", items, "--interactions", pairs, "-n", CORES
        )
    return path


def _sums(path: Path) -> str:
    """What tells whether two results have the same bits."""
    if path.suffix != ".h5":
        return harness.call("cksum", path)
    with h5py.File(path) as file:
        return str(json.loads(file.attrs["checksums"]) | {"metadata": None})


def _limited_row(bench: Bench, pairs: int, step: str, command: list) -> None:
    runs, sums = {}, set()

    def measure(megabytes: int | None) -> float:
        runs.setdefault(megabytes, []).append(run := _run(command, 1, megabytes))
        sums.add(_sums(command[-1]))
        return run.seconds

    free, held = bench.medians({limit: partial(measure, limit) for limit in (None, 600)}).values()
    free_peak, held_peak = (max(run.peak for run in runs[limit]) for limit in (None, 600))
    cells = free_peak, free, held_peak, runs[600][0].spilled, held, f"{free / held:.0%}"
    row(f"{pairs:,}", f"`{step}`", *cells, "yes" if len(sums) == 1 else "no")


def limited(bench: Bench) -> None:
    columns = "peak MB", "seconds", "with the limit: peak MB", "spilled", "seconds", "speed", "same bits"
    table("600 MB on one rank; 50,000 items, 50 pairs a user", "pairs", "step", *columns)
    for pairs in 100_000, 8_000_000, 80_000_000:
        data = _generate(bench.work / f"limited-{pairs}.h5", pairs // 50, 50_000, pairs)
        for step, command in {
            "train svd": ["train", "svd", data, "--factors", 64, "-o", bench.work / "svd.h5"],
            "train bpr": ["train", "bpr", data, "--factors", 64, "-o", bench.model],
            "recommend": ["recommend", bench.model, "-o", bench.work / "lists.csv"],
        }.items():
            if pairs == 100_000:
                _run(command, 1, 600)  # compiles the kernels
            else:
                _limited_row(bench, pairs, step, command)


def _steps(title: str, steps: dict[str, list]) -> None:
    table(f"{title}, {CORES} ranks of 2 GB", "step", "seconds", "peak MB of a rank", "spilled")
    for step, command in steps.items():
        row(f"`{step}`", *_run(command, CORES, 2048))


def billion(bench: Bench) -> None:
    """Takes 45 GB of disk."""
    data, svd, lists = (bench.work / name for name in ("billion.h5", "svd.h5", "lists.parquet"))
    _generate(data, 10**7, 10**5, 10**9)
    width = "--factors", 64
    steps = {
        "train svd --factors 64": ["train", "svd", data, *width, "-o", svd],
        "train bpr --factors 64 --epochs 1": ["train", "bpr", data, *width, "--epochs", 1, "-o", bench.model],
        "recommend": ["recommend", bench.model, "-o", lists],
    }
    _steps("A billion pairs, 10 million users, 100,000 items", steps)
    for path in data, svd, lists, bench.model:
        path.unlink()


def billion_rows(bench: Bench) -> None:
    """Takes 60 GB of disk."""
    log, data = _generate(bench.work / "billion.parquet", 10**7, 10**5, 10**9), bench.work / "prepared.h5"
    _steps("A billion rows of Parquet", {"prepare": ["prepare", log, "-o", data]})
    for path in log, data:
        path.unlink()


if __name__ == "__main__":
    harness.main([limited, billion, billion_rows], __doc__)
