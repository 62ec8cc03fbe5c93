"""What a second rank on a second core gains, as whole processes on Decks. Needs Linux."""

import os
import subprocess
import sys
from functools import partial
from pathlib import Path

from harness import MPIRANK, Bench, main, mpirank, row, seconds, table, times


def _pinned(ranks: int, command: list, output: Path) -> float:
    """Seconds on as many cores as ranks, so that one rank's threads cannot use the other core."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:ranks]))
    line = ["taskset", "--cpu-list", cores, *MPIRANK, *map(str, command), "-o", str(output), "-n", str(ranks)]
    output.unlink(missing_ok=True)
    return seconds(partial(_run, line))


def _run(line: list[str]) -> None:
    done = subprocess.run(line, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def _compare(bench: Bench, name: str, command: list, output: str) -> None:
    if len(os.sched_getaffinity(0)) < 2:
        sys.exit("this needs two cores")
    runs = {str(ranks): partial(_pinned, ranks, command, bench.work / output) for ranks in (1, 2)}
    runs["2"]()  # compiles the kernels, and brings the input into the page cache
    one, two = bench.medians(runs).values()
    table(f"{name} on Decks, seconds", "1 rank on 1 core", "2 ranks on 2 cores", "gain")
    row(one, two, times(one / two))


def _decks(bench: Bench) -> Path:
    if not (path := bench.work / "Decks.h5").exists():
        mpirank("prepare", bench.data / "decks/decks.parquet", "-o", path)
    return path


def _recommend(bench: Bench, method: str) -> None:
    if not (model := bench.work / f"Decks-{method}.h5").exists():
        mpirank("train", method, _decks(bench), "-o", model)
    _compare(bench, f"`recommend` to CSV from a {method} model", ["recommend", model], "lists.csv")


def prepare(bench: Bench) -> None:
    _compare(bench, "`prepare`", ["prepare", bench.data / "decks/decks.parquet"], "prepared.h5")


def train_svd(bench: Bench) -> None:
    _compare(bench, "`train svd`", ["train", "svd", _decks(bench)], bench.model.name)


def recommend_svd(bench: Bench) -> None:
    _recommend(bench, "svd")


def recommend_blend(bench: Bench) -> None:
    _recommend(bench, "blend")


if __name__ == "__main__":
    main([prepare, train_svd, recommend_svd, recommend_blend], __doc__)
