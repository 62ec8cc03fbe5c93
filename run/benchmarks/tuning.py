"""`mpirank tune` against its own defaults, and against implicit's ALS and BPR tuned by Optuna for as long.

    python run/benchmarks/tuning.py ratings.dat [--seconds 300]

A fifth of the pairs are held out for the test, and a fifth of the rest for the peers' validation.
`tune` gets the whole training part, and makes its own split.
Each final model is trained on the whole training part, and scored by mpirank's evaluator.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "papers"))

from contestants import Tuned, row, score_implicit, score_ours, tune_implicit, tune_ours
from ratings import hold_out, parser_for, print_table, read_likes, run

import mpirank
from mpirank.evaluation.metrics import cutoff_of


def experiment(options: argparse.Namespace, folder: Path) -> None:
    metric, seconds, k = options.metric, options.seconds, cutoff_of(options.metric)
    final = hold_out(read_likes(options, folder), "random")
    validation = hold_out(final.train, "random", seed=1)

    def rows() -> Iterator[list[str]]:
        yield row(metric, "mpirank BPR, defaults", score_ours(mpirank.BPR(), final, k, folder), Tuned({}, 0))
        tuned = tune_ours("bpr", final.train, metric, seconds, folder)
        yield row(
            metric, "mpirank BPR, tuned", score_ours(mpirank.BPR(**tuned.settings), final, k, folder), tuned
        )
        for method in ("als", "bpr"):
            tuned = tune_implicit(method, validation, metric, seconds)
            yield row(
                metric,
                f"implicit {method.upper()}, tuned",
                score_implicit(method, tuned.settings, final, k),
                tuned,
            )

    print_table(["Model", f"Test {metric}", "Training, s", "Settings", "Trials"], rows())


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=300, help="time to tune each model (default 300)")
    parser.add_argument("--metric", default="ndcg@10")
    run(experiment, parser)
