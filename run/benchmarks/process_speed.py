"""Whole processes: peak memory, and starting up."""

import os
import sys
import tempfile
from functools import partial
from unittest import mock

from harness import CORES, MPIRANK, Bench, mpirank, row, seconds, table, times, whole_process

FACTORS = 64

PEER_TRAINING = f"""
import sys, h5py, implicit, numpy as np, scipy.sparse
file = h5py.File(sys.argv[1])
items = file["pairs/items"][:]
matrix = scipy.sparse.csr_matrix((np.ones(len(items), np.float32), items, file["pairs/offsets"][:]))
implicit.bpr.BayesianPersonalizedRanking({FACTORS}, iterations=1).fit(matrix, show_progress=False)
"""


def memory(bench: Bench) -> None:
    table("Peak MB of BPR training, summed over the ranks", "data", "mpirank", "implicit", "ratio")
    flags = ["--factors", FACTORS, "--epochs", 2, "--negatives", 1, "--start", "random", "-n", CORES]

    def peak(processes: int, *command: object) -> float:
        return sum(sorted(whole_process(command)[1])[-processes:])  # any others are the launcher's

    for name in "20M", "20M, 1M items", "50M":
        path = bench.prepared(name)
        ours, theirs = bench.medians(
            {
                "ours": partial(peak, CORES, *MPIRANK, "train", "bpr", path, "-o", bench.model, *flags),
                "implicit": partial(peak, 1, sys.executable, "-c", PEER_TRAINING, path),
            }
        ).values()
        row(name, ours, theirs, times(ours / theirs))


def start_up(bench: Bench) -> None:
    table(
        "Starting up, seconds",
        "`--help`",
        "`train bpr` on a tiny CSV",
        "the same, first run",
        "`demo`, first run",
    )
    mpirank(
        "generate",
        "-o",
        tiny := bench.work / "tiny.csv",
        "--users",
        100,
        "--items",
        50,
        "--interactions",
        1000,
    )
    train = ["train", "bpr", tiny, "-o", bench.model]

    def cold(*command: object) -> float:
        with tempfile.TemporaryDirectory() as empty, mock.patch.dict(os.environ, NUMBA_CACHE_DIR=empty):
            return seconds(partial(mpirank, *command))

    mpirank(*train)
    warm = {
        name: partial(seconds, partial(mpirank, *command))
        for name, command in (("help", ["--help"]), ("warm", train))
    }
    first = {
        "cold": partial(cold, *train),
        "demo": partial(cold, "demo", "-o", bench.work / "demo.html", "-n", CORES),
    }
    row(*bench.medians(warm).values(), *bench.medians(first, 1).values())
