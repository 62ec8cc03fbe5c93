"""The experiment of Gueye's "A Distributed Pairwise Learning", with DSGD beside it.

    python run/papers/dbpr.py ratings.dat [--ranks 2 4 8] [--epochs 2000]

10 factors, one negative and a random start. The paper's 200 iterations of 10|S| triplets are 2,000 epochs.
It gives no learning rate or regularization, so those not given here are chosen on validation data.
"""

import argparse
import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ratings import hold_out, parser_for, print_table, read_likes, run, saved

# isort: split
import harness
from harness import in_words, medians, tell

import mpirank
from mpirank.comm.machine import usable_cpus
from mpirank.data.dataset import Dataset

PAPER: dict[str, Any] = {"factors": 10, "negatives": 1}
KS = (5, 10)


def choose_rates(options: argparse.Namespace, train: Dataset) -> dict[str, Any]:
    validation = hold_out(train, "random", seed=1)
    learning_rates = [0.025, 0.05, 0.1] if options.learning_rate is None else [options.learning_rate]
    regularizations = (
        [0.005, 0.01, 0.02, 0.04] if options.regularization is None else [options.regularization]
    )
    grid = [
        {"learning_rate": learning_rate, "regularization": regularization}
        for learning_rate, regularization in itertools.product(learning_rates, regularizations)
    ]

    def score(rates: dict[str, Any]) -> float:
        model = mpirank.BPR(**PAPER, **rates, start="random", epochs=max(1, options.epochs // 10))
        ndcg = model.fit(validation.train).evaluate(validation.test)["ndcg@10"]
        tell(f"{in_words(rates)}: ndcg@10 {ndcg:.4f} on validation data")
        return ndcg

    return max(grid, key=score) if len(grid) > 1 else grid[0]


def quality(figures: dict[str, float], k: int) -> list[str]:
    """The paper's F1 is that of the mean precision and the mean recall."""
    recall, precision = figures[f"recall@{k}"], figures[f"precision@{k}"]
    f1 = 2 * precision * recall / (precision + recall or 1)
    return [f"{figure:.4f}" for figure in (recall, precision, f1, figures[f"ndcg@{k}"])]


def experiment(options: argparse.Namespace, folder: Path) -> None:
    final = hold_out(read_likes(options, folder), "random")
    settings = PAPER | choose_rates(options, final.train) | {"epochs": options.epochs}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    flags.append("--start=random")
    train, test = saved(final.train, folder / "train.h5"), saved(final.test, folder / "test.h5")
    runs = [("BPR", 1, "pair-blocks")] + [
        (f"{name}-{ranks}", ranks, schedule)
        for name, schedule in (("DBPR", "pair-blocks"), ("DSGD", "same-block"))
        for ranks in options.ranks
    ]

    def train_seconds(name: str, ranks: int, schedule: str) -> float:
        path = folder / f"{name}.h5"
        harness.mpirank("train", "bpr", train, "-o", path, "-n", ranks, "--schedule", schedule, *flags)
        return harness.facts_of(path)["train_seconds"]

    def rows() -> Iterator[list[str]]:
        timed = {run[0]: partial(train_seconds, *run) for run in runs if run[1] <= usable_cpus()}
        taken = medians(timed, options.repeats)
        for name, ranks, schedule in runs:
            seconds = taken[name] if name in taken else train_seconds(name, ranks, schedule)
            figures = mpirank.load(folder / f"{name}.h5").evaluate(test, KS)
            speed_up = f"{taken['BPR'] / seconds:.2f}" if name in taken else "–"
            yield [name, *(cell for k in KS for cell in quality(figures, k)), f"{seconds:.1f}", speed_up]

    metrics = [f"{name}@{k}" for k in KS for name in ("Recall", "Precision", "F1", "NDCG")]
    print_table(["Algorithm", *metrics, "Seconds", "Speed-up"], rows())
    print(f"\n{in_words(settings)}.")
    if max(options.ranks) > usable_cpus():
        print(
            f"Times on more ranks than this machine's {usable_cpus()} CPUs are of one run, and not speed-ups."
        )


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8], help="to set against one rank")
    parser.add_argument("--epochs", type=int, default=2000)
    parser.add_argument("--learning-rate", type=float)
    parser.add_argument("--regularization", type=float)
    run(experiment, parser)
