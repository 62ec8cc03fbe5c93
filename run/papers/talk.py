"""The table of Criteo's talk "Billion-scale recommendations on Spark", with BPR added.

    python run/papers/talk.py ratings.dat [--seconds 30]

A fifth of the users are held out. Their lists are made from 80% of their items and scored on the rest.
Settings are chosen on other users, held out of the training part in the same way.
"""

import argparse
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from contestants import Tuned, row, score_implicit, score_ours, tune_implicit, tune_ours
from ratings import hold_out, parser_for, print_table, read_likes, run, tell

import mpirank

K = 100
METRIC = f"ndcg@{K}"


def experiment(options: argparse.Namespace, folder: Path) -> None:
    final = hold_out(read_likes(options, folder, min_user_count=5), "users")
    validation = hold_out(final.train, "users", seed=1)

    def rows() -> Iterator[list[str]]:
        yield row(METRIC, "Most popular", score_ours(mpirank.Popular(), final, K, folder), Tuned({}, 0))
        for name, weighting in (("PureSVD", "none"), ("PMI-SVD", "pmi")):
            tuned = tune_ours("svd", validation, METRIC, options.seconds, folder, "--weighting", weighting)
            model = mpirank.SVD(weighting=weighting, **tuned.settings)
            yield row(METRIC, name, score_ours(model, final, K, folder), tuned)
        if find_spec("implicit"):
            tuned = tune_implicit("als", validation, METRIC, options.seconds)
            yield row(METRIC, "W-ALS (implicit)", score_implicit("als", tuned.settings, final, K), tuned)
        else:
            tell("W-ALS is left out; for it, run `pip install implicit`")
        tuned = tune_ours("bpr", validation, METRIC, options.seconds, folder)
        yield row(METRIC, "BPR", score_ours(mpirank.BPR(**tuned.settings), final, K, folder), tuned)

    print_table(["Method", "NDCG@100", "Training, s", "Settings", "Trials"], rows())
    print(f"\n{len(final.test.users):,} test users; ± is half of the 95% confidence interval.")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="time to tune each method (default 30)")
    run(experiment, parser)
