"""How a peer is scored, trained against a clock, and searched for its best settings."""

import itertools
import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse
from harness import CORES, NEARLY
from peers import Peer

import mpirank
from mpirank.arrow import take
from mpirank.comm.threads import alone
from mpirank.data import Dataset, Pairs
from mpirank.data.events import tallied
from mpirank.evaluation.scoring import Figures, evaluate
from mpirank.evaluation.splits import sample_users
from mpirank.methods.popular import PopularSettings
from mpirank.query.users import rows_for
from mpirank.training.loop import train

DAY = 86_400 * 10**6
SCORES_AT_ONCE = 2**24
SLOW = 10  # seconds


class Task:
    """Training data, and the test users on whom everyone is scored by mpirank's evaluator.

    Those are the users of the history, if there is one, or else of the training data; at most about `users`.
    """

    def __init__(
        self,
        training: Dataset,
        test: Dataset,
        k: int,
        users: int | None = None,
        history: Dataset | None = None,
    ) -> None:
        self.training, self.history, self.k, self._comm = training, history, k, alone(CORES)
        known = (history or training).users.find(self._comm, test.users.local) >= 0
        test = test.keep(self._comm, known.repeat(test.pairs.counts()))
        self.test = sample_users(self._comm, test, users, seed=0) if users else test
        self._popular = train(self._comm, training, PopularSettings())

    def _as_matrix(self, pairs: Pairs, values: np.ndarray) -> scipy.sparse.csr_matrix:
        shape = pairs.user_count, len(self.training.items)
        return scipy.sparse.csr_matrix(
            (values.astype(np.float32), pairs.items, pairs.offsets), shape, copy=True
        )

    def matrix(self, half_life: float | None = None, count_power: float = 0) -> scipy.sparse.csr_matrix:
        """Ones; or a power of each pair's number of events, halved for every so many days since its last."""
        if half_life is None:
            return self._as_matrix(self.training.pairs, np.ones(len(self.training.pairs)))
        pairs = tallied(self.training.pairs)
        ages = (pairs.times.max() - pairs.times) / DAY
        return self._as_matrix(pairs, pairs.values**count_power * 0.5 ** np.minimum(ages / half_life, 30))

    def of_model(self, model) -> Figures:
        return evaluate(self._comm, model, self.test, [self.k], self.history)

    def of_vectors(self, users: np.ndarray, items: np.ndarray) -> Figures:
        if not np.isfinite([users.sum(), items.sum()]).all():
            raise FloatingPointError
        users, items = ({"factors": np.ascontiguousarray(side, np.float32)} for side in (users, items))
        return self.of_model(
            replace(self._popular, user_arrays=users, item_arrays=self._popular.item_arrays | items)
        )

    def of_peer(self, peer: Peer, matrix: scipy.sparse.csr_matrix) -> Figures:
        """`matrix` is what the peer was trained on."""
        if self.history is None and hasattr(peer, "vectors"):
            return self.of_vectors(*peer.vectors())
        comm, ids, items = self._comm, self.test.users.local, self.training.items
        if self.history is None:
            seen = matrix[self.training.users.find(comm, ids)]
        else:
            pairs = rows_for(comm, self.history, ids).renumbered(items.find_all(comm, self.history.items))
            seen = self._as_matrix(pairs, np.ones(len(pairs)))
        users, listed, step = [], [], max(1, SCORES_AT_ONCE // len(items))
        for first in range(0, len(ids), step):
            rows = seen[first : first + step]
            costs = -np.asarray(peer.scores(rows))
            costs[rows.nonzero()] = np.inf
            best = np.argpartition(costs, min(self.k, len(items) - 1))[:, : self.k]
            best = np.take_along_axis(best, np.take_along_axis(costs, best, 1).argsort(), 1)
            unseen = np.take_along_axis(costs, best, 1) < np.inf
            users.append(first + unseen.nonzero()[0])
            listed.append(best[unseen])
        lists = {"user": take(ids, np.concatenate(users)), "item": take(items.local, np.concatenate(listed))}
        return mpirank.evaluate(pa.table(lists), self.test, self.k, history=self.training)


class Point(NamedTuple):
    steps: int
    seconds: float  # of set-up and training so far; the clock stands while it is scored
    figures: Figures | None


def curve(
    kind: type[Peer], settings: dict, task: Task, cap: float = math.inf, scored: bool = True
) -> Iterator[Point]:
    """One run, at each of the peer's steps and up to the setting `steps`. It ends before it would pass the cap."""
    settings = dict(settings)
    last = settings.pop("steps", kind.steps[-1])
    matrix = task.matrix(settings.pop("half_life", None), settings.pop("count_power", 0))
    peer, done, spent = kind(matrix, **settings), 0, 0.0
    for planned in [*(steps for steps in kind.steps if steps < last), last]:
        steps = int(min(planned, (cap - peer.set_up) * done / spent)) if spent > 0 else planned
        if steps <= done and done:
            return
        spent, done = spent + peer.advance(steps - done), steps
        yield Point(done, peer.set_up + spent, task.of_peer(peer, matrix) if scored else None)
        if steps < planned:
            return


class Trial(NamedTuple):
    score: float
    steps: int  # of that score
    near: Point  # the first that came near that score
    cut: bool  # whether it was still gaining when it had to end


def _trial(kind: type[Peer], settings: dict, task: Task, cap: float) -> tuple[Trial, list[Point]]:
    points, scores = [], []
    try:
        for point in curve(kind, settings, task, cap):
            points.append(point)
            scores.append(point.figures[f"ndcg@{task.k}"])
            if not kind.pauses and len(scores) > 4 and max(scores[-2:]) < 1.001 * max(scores[:-2]):
                break
    except FloatingPointError:  # it has diverged
        if not points:
            return Trial(0, 0, Point(0, cap, None), False), points
    best = int(np.argmax(scores))
    near = next(point for point, score in zip(points, scores, strict=True) if score >= NEARLY * scores[best])
    cut = best == len(points) - 1 and points[best].steps < kind.steps[-1]
    return Trial(scores[best], points[best].steps, near, cut), points


def _better_threads(kind: type[Peer], settings: dict, task: Task, on_all: list[Point]) -> int:
    """By the first half second of a run. A run that is slow and cannot be stopped is a dense inverse: all cores win."""
    early = next((point for point in on_all if point.seconds > 0.5), on_all[-1])
    if early.seconds > SLOW:
        return CORES
    *_, on_one = curve(kind, settings | {"threads": 1, "steps": early.steps}, task, scored=False)
    return 1 if on_one.seconds < early.seconds else CORES


def _moved(settings: dict, move: dict[str, float], stride: float) -> dict:
    def one(value, ratio):
        if isinstance(value, bool):
            return not value
        return max(1, round(value * ratio)) if isinstance(value, int) else float(f"{value * ratio:.3g}")

    return settings | {name: one(settings[name], ratio**stride) for name, ratio in move.items()}


class Found(NamedTuple):
    settings: dict  # with `threads`, and the `steps` of the best score
    trials: int
    near: int  # the fewest steps that came near that score
    cut: bool


def search(kind: type[Peer], start: dict, task: Task, seconds: float, cap: float, thrift: float = 0) -> Found:
    """Step up and down each of the peer's moves for as long as that gains, and then by shorter strides.

    A trial that is under way when the time ends may finish. With `thrift`, twice the time must gain that part.
    """
    begun = time.perf_counter()
    first, points = _trial(kind, start, task, cap)
    left = seconds - (time.perf_counter() - begun)
    best = start | {"threads": _better_threads(kind, start, task, points)}
    if best["threads"] != CORES:
        first = _trial(kind, best, task, cap)[0]
    trials, end = {str(best): first}, time.perf_counter() + left

    def merit(settings: dict) -> float:
        if str(settings) not in trials:
            if time.perf_counter() > end:
                return 0
            trials[str(settings)] = _trial(kind, settings, task, cap)[0]
        trial = trials[str(settings)]
        return trial.score * (1 + thrift) ** -math.log2(trial.near.seconds)

    moves = [move for move in kind.moves if move.keys() <= start.keys()]
    for stride in 1, 0.5, 0.25:
        before = None
        while best != before:
            before = best
            for move, sign in itertools.product(moves, (1, -1)):
                while merit(moved := _moved(best, move, sign * stride)) > merit(best):
                    best = moved
    chosen = trials[str(best)]
    return Found(best | {"steps": chosen.steps}, len(trials), chosen.near.steps, chosen.cut)
