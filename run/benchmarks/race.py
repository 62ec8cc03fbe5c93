"""Test quality against training time on real data: our methods at their defaults, and peers at their best.

    python run/benchmarks/race.py DATA WORK [--only SET...] [--seconds 12]
    python run/benchmarks/draw_race.py WORK

Each peer is searched on a validation part of the training data; ours are not searched. Then all train on the
whole of the training data, in turns, from data in memory. Results are kept in WORK as they come, and the same
command carries on. The second command draws the picture and prints the tables.
"""

import argparse
import logging
from functools import cache, partial

from contest import SLOW, Task, curve, search
from harness import CORES, LARGE, SHOP, Bench, bench_of, in_words, parser_for, rest, seconds, tell
from peers import CornacBPR, ImplicitALS, ImplicitBPR, IrspackALS, IrspackEASE, IrspackRP3, SklearnSVD
from race_results import ALS_PEERS, OURS, SETS, K, Results

import mpirank
from mpirank.comm.threads import alone
from mpirank.data import Dataset
from mpirank.evaluation.splits import parts_of, sample_users
from mpirank.methods import METHODS, graphs
from mpirank.settings import SplitRule
from mpirank.storage.datasets import load_dataset

SEARCH_SECONDS = 12
THRIFT = 0.01  # what twice the time must gain, or a search would make a peer slow for next to nothing
THINNING = 5  # large data is searched on one user in so many
VALIDATION_USERS, TEST_USERS = 10_000, 40_000  # at most
CAPS = dict(zip(SETS, (10, 12, 12, 60, 5), strict=True))  # seconds of an iterative peer's run
EASE_ITEMS = 20_000  # at most: its memory grows with their square, and its time with their cube

# For each peer, its class, the names of its settings, and where the search starts on each of SETS.
# But for the shop, ALS's are the best of longer searches on validation data. RP3β's and EASE's for Gowalla and
# Yelp2018 are those that sisinflab/Graph-RSs-Reproducibility gives. On ones, irspack ignores alpha.
PEERS = {
    "implicit ALS": (
        ImplicitALS,
        ("factors", "confidence", "regularization"),
        [(128, 7.3, 92.0), (128, 49.0, 50.0), (128, 18.0, 16.0), (128, 23.0, 130.0), (128, 16.0, 100.0)],
    ),
    "irspack iALS": (
        IrspackALS,
        ("factors", "confidence", "regularization", "weighted_regularization"),
        [
            (128, 12.0, 83.0, True),
            (128, 49.0, 50.0, True),
            (128, 18.0, 13.0, True),
            (128, 23.0, 130.0, False),
            (128, 16.0, 100.0, False),
        ],
    ),
    "irspack RP3β": (
        IrspackRP3,
        ("top_k", "beta", "normalize_weight"),
        [(300, 0.5, True), (777, 0.001, True), (342, 0.42, True), (200, 0.3, True), (300, 0.4, True)],
    ),
    "irspack EASE": (IrspackEASE, ("regularization",), [(400.0,), (16.0,), (213.0,), (200.0,), (200.0,)]),
    "implicit BPR": (
        ImplicitBPR,
        ("factors", "learning_rate", "regularization"),
        [(64, 0.01, 0.002), (64, 0.05, 0.0002), (64, 0.05, 0.0002), (64, 0.05, 0.002), (64, 0.01, 0.005)],
    ),
    "cornac BPR": (
        CornacBPR,
        ("factors", "learning_rate", "regularization"),
        [(64, 0.02, 0.01), (128, 0.2, 0.002), (128, 0.1, 0.003), (64, 0.05, 0.002), (64, 0.05, 0.01)],
    ),
    "scikit-learn SVD": (
        SklearnSVD,
        ("factors", "mean_entry"),
        [(32, 4.3), (256, 4.3), (248, 4.3), (120, 4.3), (32, 4.3)],
    ),
}
# On the shop, a peer that takes weights may favour what was bought often and lately.
BY_EVENTS = {"half_life": 45.0, "count_power": 1.0}


def _suits_ease(training: Dataset) -> bool:
    """Whether ours accepts it at its defaults."""
    parts = graphs.parts_of_the_most_popular(training.item_totals(alone()))
    return parts[: graphs.EASE_ITEMS][-1] >= graphs.EASE_PART


class Race:
    """On one data set."""

    def __init__(self, bench: Bench, name: str) -> None:
        self._bench, self._name, self.results = bench, name, Results(bench.work, name)
        self._training, test = (load_dataset(alone(), path) for path in bench.split(name))
        self._thinning = THINNING if len(self._training.pairs) > LARGE else 1
        self.final = Task(self._training, test, K, TEST_USERS)
        self._validation = cache(self._held_out)
        self.ours = [who for who in OURS if who != "ease" or _suits_ease(self._training)]
        self.peers = [who for who in PEERS if "EASE" not in who or len(self._training.items) <= EASE_ITEMS]

    def _held_out(self) -> Task:
        users = sample_users(alone(), self._training, len(self._training.users) // self._thinning, seed=1)
        rule = SplitRule(by="time" if self._name == SHOP else "random", fraction=0.125, seed=1)
        inner, valid, _ = parts_of(alone(), users, rule)
        return Task(inner, valid, K, VALIDATION_USERS)

    def settings(self, who: str, search_seconds: float = SEARCH_SECONDS) -> dict:
        """A peer's best, for all of the training data. They are searched for unless they have been."""
        if who not in self.results.searches:
            kind, names, starts = PEERS[who]
            start = dict(zip(names, starts[SETS.index(self._name)], strict=True))
            if self._name == SHOP and {"half_life": 2} in kind.moves:
                start |= BY_EVENTS
            cap = CAPS[self._name] / self._thinning
            best, trials, near, cut = search(kind, start, self._validation(), search_seconds, cap, THRIFT)
            if who in ALS_PEERS:  # with every user n times over, this gives the same scores
                best["regularization"] *= self._thinning**0.5
            if cut:
                best["steps"] = kind.steps[-1]
            self.results.searches[who] = {
                "settings": best,
                "trials": trials,
                "near": near,
                "seconds": search_seconds,
            }
            self.results.save()
            tell(f"{self._name}, {who}: {in_words(best)}, of {trials} trials")
        return self.results.searches[who]["settings"]

    def _run(self, who: str, earlier: dict | None) -> tuple[dict, list[float]]:
        """The steps and scores, which only a first run finds, and the seconds."""
        if who in OURS:
            model = getattr(mpirank, METHODS[who].estimator)()
            spent = seconds(partial(model.fit, self._training, ranks=CORES))
            points, cut = [(0, spent, earlier or self.final.of_model(model._model))], False
        elif earlier:
            settings = self.settings(who) | {"steps": earlier["steps"][-1]}
            points = list(curve(PEERS[who][0], settings, self.final, scored=False))
        else:
            points = list(curve(PEERS[who][0], self.settings(who), self.final, CAPS[self._name]))
            cut = points[-1].steps < self.settings(who)["steps"]
        steps, taken, figures = zip(*points, strict=True)
        if earlier:
            return earlier, list(taken)
        scores = {metric: [one[f"{metric}@{K}"] for one in figures] for metric in ("ndcg", "recall")}
        return scores | {"steps": steps, "cut": cut, "seconds": []}, list(taken)

    def run(self) -> None:
        """In turns. A slow peer whose time is in no ratio runs once."""
        runs = self.results.runs
        self.results.notes = {
            "users": len(self.final.test.users),
            "cap": CAPS[self._name],
            "left out": [who for who in [*OURS, *PEERS] if who not in self.ours + self.peers],
        }
        for turn in range(self._bench.repeats):
            for who in self.ours + self.peers:
                done = runs[who]["seconds"] if who in runs else []
                if len(done) > turn or (done and done[0][-1] > SLOW and who not in OURS + ALS_PEERS):
                    continue
                rest()
                runs[who], taken = self._run(who, runs.get(who))
                runs[who]["seconds"].append(taken)
                self.results.save()
                tell(f"{self._name}, {who}: NDCG@{K} {runs[who]['ndcg'][-1]:.4f} in {taken[-1]:.3g} s")


def main(options: argparse.Namespace) -> None:
    bench = bench_of(options)
    for name in options.only:
        race = Race(bench, name)
        for who in {"ours": OURS, "runs": [*OURS, *PEERS], "search": [*OURS, *PEERS]}.get(options.again, []):
            race.results.runs.pop(who, None)
        if options.again == "search":
            race.results.searches.clear()
        for who in race.peers:
            race.settings(who, options.seconds)
        if not options.search_only:
            race.run()


if __name__ == "__main__":
    logging.getLogger("mpirank").setLevel(logging.ERROR)
    parser = parser_for(__doc__, SETS)
    parser.add_argument(
        "--seconds", type=float, default=SEARCH_SECONDS, help="of each peer's search on a set"
    )
    parser.add_argument("--search-only", action="store_true", help="stop before the timed runs")
    parser.add_argument(
        "--again",
        choices=["ours", "runs", "search"],
        help="first forget our runs (the new ones then do not alternate with the peers'), all runs, or everything",
    )
    main(parser.parse_args())
