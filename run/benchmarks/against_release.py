"""Default `train bpr` beside that of an earlier checkout, in alternating runs.

    python run/benchmarks/against_release.py CHECKOUT DATA WORK

The earlier code prepares the data, so that both can read it. Seeds count up with the repeats.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import harness
import numpy as np
from harness import CORES, Bench, facts_of, row, seconds, table, times

NAMES = ["MovieLens-1M", "Gowalla", "Yelp2018", "Decks"]
CLOCKS = ["`train_seconds`", "whole command", "`fit` in Python"]

# The first fit loads the kernels, as in any process that has trained before.
FIT = f"""
import sys, time, mpirank
mpirank.BPR(epochs=1).fit(sys.argv[1], ranks={CORES})
started = time.perf_counter()
mpirank.BPR(seed=int(sys.argv[2])).fit(sys.argv[1], ranks={CORES})
print(time.perf_counter() - started)
"""


def _use(bench: Bench, checkout: Path) -> None:
    """Later commands run that code."""
    os.environ["PYTHONPATH"] = str(checkout)
    os.chdir(bench.work)  # or else the folder that we are in would come first


def _measure(bench: Bench, checkout: Path, name: str, seed: int) -> list[float]:
    """The seconds by each clock, and NDCG@20."""
    _use(bench, checkout)
    train, test = bench.split(name)
    whole = seconds(
        lambda: harness.mpirank("train", "bpr", train, "-o", bench.model, "-n", CORES, "--seed", seed)
    )
    fit = subprocess.run(
        [sys.executable, "-c", FIT, train, str(seed)], capture_output=True, check=True
    ).stdout
    figures = json.loads(harness.mpirank("evaluate", bench.model, test, "--json", "-k20"))
    return [facts_of(bench.model)["train_seconds"], whole, float(fit), figures["ndcg@20"]]


def race(bench: Bench, checkouts: list[Path], names: list[str]) -> None:
    table("Seconds before and now, and NDCG@20", "data", *CLOCKS, "NDCG@20")
    leads = []
    for name in names:
        for checkout in checkouts:  # the first prepares the data, and both compile their kernels
            _use(bench, checkout)
            bench.train("bpr", bench.prepared(name), "--epochs", 1)
        runs = [[_measure(bench, one, name, seed) for one in checkouts] for seed in range(bench.repeats)]
        (*before, old_score), (*now, new_score) = np.median(runs, axis=0)
        leads.append(np.divide(before, now))
        cells = [f"{old:.3g} → {new:.3g}, {times(old / new)}" for old, new in zip(before, now, strict=True)]
        row(name, *cells, f"{old_score:.4f} → {new_score:.4f}, {new_score / old_score - 1:+.1%}")
    row("geometric mean", *(times(statistics.geometric_mean(clock)) for clock in np.transpose(leads)), "")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for folder in "checkout", "data", "work":
        parser.add_argument(folder, type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    both = [options.checkout, Path(__file__).resolve().parents[2]]
    race(Bench(options.data, options.work, options.repeats), both, options.only)
