"""How long we take to reach the best NDCG@20 of implicit's and irspack's ALS, at the same factors.

Everything is chosen on a validation part of the training data. Then each side trains on all of the training
data with its choice, and that run is timed and scored on the test set. If ours falls short there, it pays for
more steps until it does not. The trials are kept in the work folder, so a second run only times.
"""

import json
import statistics
import time
from collections.abc import Callable
from functools import cache, partial

import numpy as np
from harness import (
    CORES,
    LARGE,
    REAL,
    Bench,
    flags_of,
    holding_out,
    matrix_of,
    row,
    scorer,
    seconds,
    table,
    times,
)
from peers import Irspack, implicit_als

import mpirank
from mpirank.comm.threads import alone
from mpirank.storage.datasets import load_dataset

NEARLY = 0.995  # a peer's cheapest run that is this near the best of all their runs sets the goal
ITERATIONS = [1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24]
VALIDATION_USERS = 20_000
THINNING = 5  # large data is tuned on one user in so many
PEERS = {"implicit": implicit_als, "irspack": Irspack}
# Ratios of (confidence, regularization). Good settings lie along a ridge on which the two rise together.
MOVES = [(1, 0.8), (1, 1.25), (0.6, 0.7), (1.7, 1.4), (0.6, 1), (1.7, 1), (1, 0.4)]


class Tuning:
    """Trials on the validation part. A trial is a list of scores, one for each of the first ITERATIONS."""

    def __init__(self, bench: Bench, name: str, factors: int, training) -> None:
        self._path, self._factors = bench.work / f"{name}, {factors} factors.json", factors
        self._trials = json.loads(self._path.read_text()) if self._path.exists() else {}
        self._is_large = training.nnz > LARGE

        @cache
        def parts() -> tuple:
            inner, valid = holding_out(training[::THINNING] if self._is_large else training, 0.125)
            return inner, scorer(inner, valid, 20, VALIDATION_USERS)

        self._parts = parts

    def _climb(self, merit: Callable[[dict], float], best: dict) -> dict:
        """The settings from which no move gains. Trials on large data are dear, so there a move must gain 0.2%."""
        for more_confidence, more_regularization in MOVES:
            moved = best | {
                "confidence": float(f"{max(1.2, best['confidence'] * more_confidence):.2g}"),
                "regularization": float(f"{best['regularization'] * more_regularization:.2g}"),
            }
            if merit(moved) > (1.002 if self._is_large else 1) * merit(best):
                return self._climb(merit, moved)
        return best

    def _for_all_users(self, settings: dict) -> dict:
        """With every user n times over, the root of n times the regularization gives the same scores."""
        more = THINNING**0.5 if self._is_large else 1
        return settings | {"regularization": more * settings["regularization"]}

    def _kept(self, work: Callable[[], object], *key: object):
        if (text := json.dumps(key, sort_keys=True)) not in self._trials:
            self._trials[text] = work()
            self._path.write_text(json.dumps(self._trials))
        return self._trials[text]

    def _peer_trial(self, who: str, settings: dict) -> list[float]:
        def work() -> list[float]:
            (inner, score), scores = self._parts(), []
            peer = PEERS[who](inner, self._factors, **settings)
            for more in np.diff([0, *ITERATIONS]):
                peer.advance(int(more))
                scores.append(score(*peer.vectors()))
                if len(scores) > 3 and scores[-1] < 1.001 * max(scores[:-2]):
                    break
            return scores

        return self._kept(work, who, settings)

    def _our_score(self, settings: dict) -> float:
        def work() -> float:
            inner, score = self._parts()
            model = mpirank.ALS(factors=self._factors, **settings).fit(inner, ranks=CORES)
            users, items = (np.zeros((rows, self._factors), np.float32) for rows in inner.shape)
            users[model.user_ids_], items[model.item_ids_] = model.user_factors_, model.item_factors_
            return score(users, items)

        return self._kept(work, "ours", settings)

    def _converged(self) -> dict:
        """The settings mean the same to all, so the peers' search can begin at the best of our quicker runs."""

        def defaults() -> dict:
            found = mpirank.ALS(factors=self._factors, iterations=1).fit(self._parts()[0]).info()["settings"]
            return {name: found[name] for name in ("confidence", "regularization")}

        return self._climb(
            lambda at: self._our_score(at | {"iterations": 6}), self._kept(defaults, "defaults")
        )

    def theirs(self) -> tuple[dict, float]:
        """For each peer that comes near the best, its cheapest such settings and iterations; and their top score."""
        runs = []

        def merit(who: str, settings: dict) -> float:
            scores = self._peer_trial(who, settings)
            runs.extend((who, settings, *run) for run in zip(ITERATIONS, scores, strict=False))
            return max(scores)

        # irspack can also scale the regularization by a row's count of pairs (nu), and take fewer steps.
        by_irspack, plain = partial(merit, "irspack"), self._converged()
        scaled = plain | {"nu": 1}
        if not self._is_large:
            plain = self._climb(by_irspack, plain)
            scaled = self._climb(by_irspack, plain | {"nu": 1})
        best = max(plain, scaled, key=by_irspack)
        by_irspack(best | {"max_cg_steps": 2})
        by_irspack(best | {"regularization": 0.7 * best["regularization"]})  # less of it converges sooner
        merit("implicit", plain)
        top = max(run[-1] for run in runs)
        near = [run for run in runs if run[-1] >= NEARLY * top]
        near.sort(key=lambda run: (run[2] * (run[1].get("max_cg_steps", 3) + 1), -run[3]), reverse=True)
        cheapest = {who: run for who, *run in near}
        choices = {who: (self._for_all_users(run[0]), run[1]) for who, run in cheapest.items()}
        return choices, max(run[2] for run in cheapest.values())

    def ours(self, goal: float) -> dict:
        """W-ALS in the fewest iterations that reach the goal; failing that, DBPR's defaults in the fewest epochs."""
        for iterations in ITERATIONS[: ITERATIONS.index(12) + 1]:
            plain = self._converged() | {"iterations": iterations}
            for start in plain, plain | {"weighted_regularization": True}:
                best = start if self._is_large else self._climb(self._our_score, start)
                if self._our_score(best) >= goal:
                    return self._for_all_users(best)
        return {"epochs": 1}  # its defaults follow the size of the data, so the race itself counts them up


def race(bench: Bench, name: str, factors: int) -> tuple[float, float]:
    """Prints a row, and gives the leads of the command and of Python."""
    train, test = bench.split(name)
    training = matrix_of(train)
    tuning = Tuning(bench, name, factors, training)
    choices, validated = tuning.theirs()
    settings = tuning.ours(validated)
    kind, steps = (mpirank.BPR, "epochs") if "epochs" in settings else (mpirank.ALS, "iterations")
    ours = kind(factors=factors, **settings)
    score, goals = scorer(load_dataset(alone(), train), load_dataset(alone(), test), 20), {}

    def by_peer(who: str) -> float:
        started = time.perf_counter()
        peer = PEERS[who](training, factors, **choices[who][0])
        peer.advance(choices[who][1])
        spent = time.perf_counter() - started
        goals[who] = goals.get(who) or score(*peer.vectors())
        return spent

    @cache
    def reached() -> tuple[int, float]:
        for count in ITERATIONS[ITERATIONS.index(settings[steps]) :]:
            ours.set_params(**{steps: count}).fit(training, ranks=CORES)
            if (found := score(ours.user_factors_, ours.item_factors_)) >= max(goals.values()):
                break
        return count, found

    def by_command() -> float:
        flags = flags_of(settings | {"factors": factors, steps: reached()[0]})
        return bench.train(ours.method, train, *flags)["train_seconds"]

    contenders = {who: partial(by_peer, who) for who in choices}
    contenders |= {
        "command": by_command,
        "python": partial(seconds, partial(ours.fit, training, ranks=CORES)),
    }
    taken = bench.medians(contenders)
    who = min(choices, key=taken.get)
    leads = taken[who] / taken["command"], taken[who] / taken["python"]
    runs = (
        f"{who}, {choices[who][1]}",
        f"{ours.method}, {reached()[0]}",
        f"{goals[who]:.4f} / {reached()[1]:.4f}",
    )
    row(name, factors, *runs, taken[who], taken["command"], taken["python"], *map(times, leads))
    return leads


def time_to_quality(bench: Bench) -> None:
    runs = ["peer, iterations", "ours, steps", "NDCG@20, its / ours"]
    columns = ["its seconds", "command", "Python", "lead, command", "Python"]
    table("Time to a tuned peer's best quality", "data", "factors", *runs, *columns)
    leads = [race(bench, name, factors) for name in REAL for factors in (64, 128)]
    row(
        "geometric mean",
        *[""] * 7,
        *(times(statistics.geometric_mean(way)) for way in zip(*leads, strict=True)),
    )
