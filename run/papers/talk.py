"""The table of Criteo's talk "Billion-scale recommendations on Spark", with BPR and the blend added.

    python run/papers/talk.py ratings.dat [--seconds 30]

A fifth of the users are held out. Their lists are made from 80% of their items and scored on the rest.
Settings are chosen on other users, held out of the training part in the same way, for the same time for all.
"""

import argparse
import logging
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from ratings import hold_out, parser_for, print_table, read_likes, run

# isort: split
from contest import Task, curve, search
from harness import in_words, medians, seconds, tell
from peers import CornacVAE, ImplicitALS

import mpirank

K = 100
METRIC = f"ndcg@{K}"

OURS = {
    "Most popular": mpirank.Popular(),
    "PureSVD": mpirank.SVD(weighting="none"),
    "PMI-SVD": mpirank.SVD(weighting="pmi"),
    "W-ALS": mpirank.ALS(),
    "BPR": mpirank.BPR(),
    "Blend": mpirank.Blend(),
}
# Each peer's class, where its search starts, the libraries that it needs, and the extra that has them.
PEERS = {
    "W-ALS (implicit)": (
        ImplicitALS,
        {"factors": 70, "confidence": 3.1, "regularization": 31.0},
        ["implicit"],
        "peers",
    ),
    "VAE-CF (cornac)": (
        CornacVAE,
        {"factors": 64, "hidden_layer": False, "kept": 0.5, "beta": 0.2, "learning_rate": 0.005},
        ["cornac", "torch"],
        "vae",
    ),
}


def experiment(options: argparse.Namespace, folder: Path) -> None:
    parts = hold_out(read_likes(options, folder, min_user_count=5), "users")
    inner = hold_out(parts.train, "users", seed=1)
    final, validation = (Task(one.train, one.test, K, history=one.history) for one in (parts, inner))
    settings, figures, left_out = {}, {}, []

    def by_us(name: str, estimator) -> float:
        spent = seconds(partial(estimator.fit, final.training))
        figures[name] = final.of_model(estimator._model)
        return spent

    def by_peer(name: str, kind) -> float:
        *_, last = curve(kind, settings[name], final)
        figures[name] = last.figures
        return last.seconds

    contenders = {}
    for name, estimator in OURS.items():
        if name != "Most popular":
            held_out = {"valid": inner.test, "history": inner.history}
            estimator = mpirank.tune(
                estimator, inner.train, seconds=options.seconds, metric=METRIC, **held_out
            )
        found = estimator.get_params().items()
        settings[name] = {key: value for key, value in found if type(value) in (int, float) and key != "seed"}
        contenders[name] = partial(by_us, name, estimator)
        tell(f"{name}: {in_words(settings[name])}")
    for name, (kind, start, libraries, extra) in PEERS.items():
        if not all(map(find_spec, libraries)):
            left_out.append(f"{name} is left out; for it, run `run/install.sh {extra}`.")
            continue
        # No run may take longer than the whole search, as for ours.
        settings[name], trials, *_ = search(kind, start, validation, options.seconds, cap=options.seconds)
        contenders[name] = partial(by_peer, name, kind)
        tell(f"{name}: {in_words(settings[name])}, of {trials} trials")

    def rows() -> Iterator[list[str]]:
        for name, spent in medians(contenders, options.repeats).items():
            score = f"{figures[name][METRIC]:.4f} ± {figures[name][f'ci95_{METRIC}']:.4f}"
            yield [name, score, f"{spent:.2f}", in_words(settings[name]) or "none"]

    print_table(["Method", "NDCG@100", "Training, s", "Settings"], rows())
    print(
        f"\n{len(final.test.users):,} test users; ± is half of the 95% confidence interval.",
        *left_out,
        sep="\n",
    )


if __name__ == "__main__":
    logging.getLogger("mpirank").setLevel(logging.ERROR)
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=30, help="time to tune each method (default 30)")
    run(experiment, parser)
