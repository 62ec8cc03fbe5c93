"""Two ranks on two hosts with a slow link, with and without overlap. Needs root on Linux, `ip` and `tc`.

The hosts are the tests' network namespaces, and each has one core. The variable MEGABITS lists the link's rates.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
from harness import Bench, facts_of, row, seconds, table, times

sys.path.append(str(Path(__file__).parents[2]))
from tests.cluster.hosts import HOSTS, Hosts
from tests.jobs import contents

MEGABITS = [int(rate) for rate in os.environ.get("MEGABITS", "1000 10000").split()]
_PINNED = "import os; os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[int(os.environ['PMI_RANK'])]])"
_NO_OVERLAP = "from mpirank.comm.base import Comm; Comm.overlaps = False"
_PROGRAM = "from mpirank.cli.main import main; main()"


def _compare(bench: Bench, title: str, arguments: list, timed: Callable[[Callable, Path], float]) -> None:
    """`timed` is given a function that runs the command, and the command's output."""
    table(f"{title}, seconds", "Mbit/s", "MB a rank", "no overlap", "overlap", "gain", "same bits")
    suffix, read = (".h5", contents) if arguments[0] == "train" else (".parquet", Path.read_bytes)
    outputs = {overlaps: bench.work / f"overlap-{overlaps}{suffix}" for overlaps in (False, True)}
    with Hosts(bench.work) as hosts:

        def run(overlaps: bool) -> None:
            code = "\n".join([_PINNED, *[_NO_OVERLAP] * (not overlaps), _PROGRAM])
            command = [*hosts.mpiexec(2), sys.executable, "-c", code, *arguments, "-o", outputs[overlaps]]
            done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=600)
            if done.returncode:
                sys.exit(done.stderr)

        run(True)  # also fills the kernel cache
        megabytes = hosts.bytes_from(HOSTS[0]) / 1e6
        for rate in MEGABITS:
            hosts.limit(rate)
            taken = bench.medians({way: partial(timed, partial(run, way), outputs[way]) for way in outputs})
            same = read(outputs[False]) == read(outputs[True])
            row(rate, megabytes, *taken.values(), times(taken[False] / taken[True]), "yes" if same else "NO")


def _training(bench: Bench, command: str) -> None:
    def train_seconds(run: Callable, model: Path) -> float:
        run()
        return facts_of(model)["train_seconds"]

    arguments = ["train", *command.split(), bench.prepared("Decks")]
    _compare(bench, f"`train {command}` on Decks", arguments, train_seconds)


def svd(bench: Bench) -> None:
    _training(bench, "svd")


def als(bench: Bench) -> None:
    _training(bench, "als --iterations 3")


def bpr(bench: Bench) -> None:
    _training(bench, "bpr --epochs 1")


def recommend(bench: Bench) -> None:
    """Lists for all users from the SVD's model, as a whole process."""
    bench.train("svd", bench.prepared("Gowalla"))
    _compare(bench, "`recommend` on Gowalla", ["recommend", bench.model], lambda run, _: seconds(run))


if __name__ == "__main__":
    harness.main([svd, als, bpr, recommend], __doc__)
