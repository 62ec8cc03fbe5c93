"""How long it takes to reach the best NDCG@10 that a tuned peer reaches, all at 64 factors.

Everything is chosen on a validation part of the training data. Then each side trains on all of the training
data with its choice, and that run is timed and scored on the test set. If ours falls short there, it pays for
more epochs until it does not.
"""

import itertools
import json
from functools import partial

import numpy as np
from harness import CORES, Bench, aligned_split, holding_out, ndcg, row, seconds, table, times
from peers import CornacBPR, implicit_als, implicit_bpr

import mpirank

FACTORS = 64
NEARLY = 0.99  # a peer's cheapest run that is this near its best sets the goal


def _grid(**choices: list) -> list[dict]:
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


# Each peer's settings, and the epoch counts at which they are scored. The worse half drops out at each count.
PEERS = {
    "implicit BPR": (
        implicit_bpr,
        _grid(learning_rate=[0.005, 0.02, 0.08], regularization=[5e-4, 2e-3, 8e-3]),
        [20, 40, 80, 160, 320],
    ),
    "cornac BPR": (CornacBPR, _grid(learning_rate=[0.02, 0.05, 0.1], lambda_reg=[0.003, 0.01]), [160, 320]),
    "implicit ALS": (
        implicit_als,
        _grid(regularization=[3, 10, 30, 100, 250], alpha=[3, 10, 30, 90]),
        [3, 4, 6, 9, 14],
    ),
}
OUR_GRID = _grid(negatives=[2, 4, 8, 16], learning_rate=[0.1, 0.2], regularization=[0.015, 0.027])
OUR_EPOCHS = [2, 3, 4, 6, 8, 12, 16, 24, 32, 48]


def _tune_peer(who: str, training, valid) -> dict:
    make, grid, ladder = PEERS[who]
    runs, racing = [], [(settings, make(training, FACTORS, **settings)) for settings in grid]
    for done, epochs in itertools.pairwise([0, *ladder]):
        scores = []
        for settings, peer in racing:
            peer.advance(epochs - done)
            scores.append(ndcg(peer.vectors(), training, valid))
            runs.append({"settings": settings, "epochs": epochs, "ndcg": scores[-1]})
        racing = [racing[place] for place in np.argsort(scores)[len(scores) // 2 :]]
    best = max(run["ndcg"] for run in runs)
    return min(
        (run for run in runs if run["ndcg"] >= NEARLY * best), key=lambda run: (run["epochs"], -run["ndcg"])
    ) | {"best": best}


def _our_cheapest(goal: float, training, valid) -> dict:
    """The first settings to reach the goal, in the order of their work."""
    runs = [settings | {"epochs": epochs} for settings in OUR_GRID for epochs in OUR_EPOCHS]
    for settings in sorted(runs, key=lambda run: run["epochs"] * (run["negatives"] + 4)):
        if (
            mpirank.BPR(factors=FACTORS, **settings).fit(training, ranks=CORES).evaluate(valid)["ndcg@10"]
            >= goal
        ):
            return settings
    raise SystemExit(f"no setting reaches {goal}")


def _choices(bench: Bench, name: str, who: str, training) -> dict:
    if not (path := bench.work / f"{name}, {who}.json").exists():
        inner, valid = holding_out(training, 0.125)
        theirs = _tune_peer(who, inner, valid)
        path.write_text(json.dumps({"theirs": theirs, "ours": _our_cheapest(theirs["ndcg"], inner, valid)}))
    return json.loads(path.read_text())


def _compare(bench: Bench, name: str, who: str, training, test) -> None:
    choices, models = _choices(bench, name, who, training), {}
    theirs, ours = choices["theirs"], mpirank.BPR(factors=FACTORS, **choices["ours"])

    def by_peer() -> float:
        models["peer"] = PEERS[who][0](training, FACTORS, **theirs["settings"])
        return seconds(partial(models["peer"].advance, theirs["epochs"]))

    first = by_peer()
    goal = ndcg(models["peer"].vectors(), training, test)
    for epochs in OUR_EPOCHS[OUR_EPOCHS.index(ours.epochs) :]:
        if (
            score := ours.set_params(epochs=epochs).fit(training, ranks=CORES).evaluate(test)["ndcg@10"]
        ) >= goal:
            break
    peer = by_peer if first < 5 else lambda: first  # a long run is made once
    taken = bench.medians({"peer": peer, "ours": partial(seconds, partial(ours.fit, training, ranks=CORES))})
    scores = f"{goal:.4f}", f"{score:.4f}"
    epochs = f"{theirs['epochs']} / {ours.epochs} at {ours.negatives} negatives"
    row(name, who, *scores, epochs, *taken.values(), times(taken["peer"] / taken["ours"]))


def time_to_quality(bench: Bench) -> None:
    columns = ["its NDCG@10", "ours", "epochs, its / ours", "its seconds", "ours", "lead"]
    table("Time to a tuned peer's best quality, by `fit`", "data", "peer", *columns)
    for name in "MovieLens-1M", "Gowalla":
        for who in PEERS:
            _compare(bench, name, who, *aligned_split(bench, name))
