"""Fitting the weights on held-out pairs, and comparing the blend with each of its parts."""

from typing import NamedTuple

import numpy as np

from mpirank.blending.signals import (
    BPR,
    EASE,
    GRAPHS,
    NEIGHBORS,
    OWN,
    OWN_LATELY,
    POPULARITY,
    SVD,
    TRENDS,
    Parts,
    Weights,
    graph_in,
    signals_of,
)
from mpirank.blending.softmax import Softmax
from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model, Pairs, offsets_of
from mpirank.evaluation.metrics import cutoff_of, per_user
from mpirank.evaluation.scoring import judge
from mpirank.evaluation.splits import sample_users
from mpirank.methods.blend import BlendSettings
from mpirank.query.graph import graph_of
from mpirank.query.scores import pair_scores
from mpirank.query.users import rows_for
from mpirank.wording import counted

_CANDIDATES = 40  # from each part
_PAIRS_A_USER, _USERS = 250, (3000, 10_000)  # the sample grows with the work of training
_FEWEST_USERS = 100  # with a held-out item among their candidates
_COSTS = {SVD: 0.001, NEIGHBORS: 0.001, EASE: 0.002}  # to queries, as a loss for each user

_TIE_BREAK = {POPULARITY: 1e-6}
_BUY_AGAIN = {"own": 100, "own count": 1, OWN_LATELY: 1}
_ALONE: dict[str, Weights] = {
    **{name: {name: 1} for name in (BPR[0], SVD, POPULARITY, *TRENDS)},
    **{name: {name: 1} | _TIE_BREAK for name in GRAPHS},
    OWN[0]: _BUY_AGAIN | _TIE_BREAK,
}
_FIXED = {
    "bpr": 1,
    NEIGHBORS: 0.5,
    POPULARITY: 0.1,
    "long trend": 0.4,
    "own": 1,
    "own count": 1,
    OWN_LATELY: 1,
}


class Weighing(NamedTuple):
    weights: Weights
    verdict: str  # where they come from, in words
    scores: dict[str, float]  # of the blend and of each part, on the held-out pairs
    fitted_on_pairs: int = 0  # that the parts were trained on


def fixed(settings: BlendSettings) -> Weighing:
    weights = {name: _FIXED.get(name, 0) for name in signals_of(settings)}
    return Weighing(weights, "fixed, as the data is too small to fit them", {})


def weigh(comm: Comm, parts: Parts, valid: Dataset, metric: str) -> Weighing:
    """Collective. The same on every rank."""
    known = parts.seen.users.match(comm, valid.users.local) >= 0
    if comm.total(int(known.sum())) < _FEWEST_USERS:
        return fixed(parts.settings)
    pairs = parts.seen.shape(comm).pairs
    count = int(np.clip(pairs // _PAIRS_A_USER, *_USERS))
    sample = sample_users(
        comm, valid.keep(comm, known.repeat(valid.pairs.counts())), count, parts.settings.seed
    )
    trial, names = (
        _Trial(comm, parts.for_users(comm, sample.users), sample, metric),
        signals_of(parts.settings),
    )
    scores = {name: trial.score(alone) for name, alone in _ALONE.items() if name in names}
    weights: Weights | None = {}
    # The first fit may favour items that no part lists. Its own lists join the candidates of the second.
    for is_last in (False, True):
        if not (weights := trial.fit(weights or {}, is_last)) or not any(weights.values()):
            return fixed(parts.settings)
        score = trial.score(weights)

    assert weights
    best = max(scores, key=lambda name: scores[name])
    # The loss is not the metric, and may give too little to a part that alone does better than the sum.
    while score < scores[best] and weights.get(best):
        if (higher := trial.score(more := weights | {best: 2 * weights[best]})) <= score:
            break
        weights, score = more, higher
    where = f"on {counted(len(sample.users), 'user')} held out"
    # The best of several parts is partly luck, so the sum gives way only beyond about two standard errors.
    if score < (1 - 2 / len(sample.users) ** 0.5) * scores[best]:
        alone = {name: _ALONE[best].get(name, 0) for name in names}
        verdict = (
            f"{best} alone, with {metric} {scores[best]:.4f} {where}, where the fitted sum has {score:.4f}"
        )
        return Weighing(alone, verdict, scores | {"blend": scores[best]}, pairs)
    gain = score / max(scores[best], 1e-4) - 1
    verdict = (
        f"fitted; {metric} {score:.4f} {where}, {gain:+.1%} on the best part ({best}, {scores[best]:.4f})"
    )
    return Weighing(weights, verdict, scores | {"blend": score}, pairs)


class _Trial:
    """Held-out users, and the candidates that any list has had for them. Every method is collective."""

    def __init__(self, comm: Comm, parts: Parts, sample: Dataset, metric: str) -> None:
        self._comm, self._parts, self._sample, self._metric = comm, parts, sample, metric
        self._rows = parts.seen.users.match(comm, sample.users.local)
        self._seen = rows_for(comm, parts.seen, sample.users.local)
        self._wanted = sample.pairs.renumbered(parts.seen.items.find_all(comm, sample.items))
        self._candidates = np.empty(0, np.int64)

    def _model(self, weights: Weights) -> Model:
        model = self._parts.blended(weights)
        if graph := graph_in(weights):
            model.cache["graph"] = graph_of(self._comm, self._parts.graphs[graph])
        return model

    def score(self, weights: Weights) -> float:
        comm, k, repeats = self._comm, cutoff_of(self._metric), self._parts.settings.repeats
        keys, first, total, users = [self._candidates], 0, 0.0, 0
        for batch in judge(comm, self._model(weights), self._sample, max(k, _CANDIDATES), None, repeats):
            rows = np.arange(first, first := first + len(batch.listed))[:, None]
            keys.append((rows << 32 | batch.listed)[batch.listed >= 0])
            scored = batch.relevant > 0
            total += per_user(batch.hits()[scored], batch.relevant[scored], [k])[self._metric].sum()
            users += int(scored.sum())
        merged = np.sort(np.concatenate(keys))
        self._candidates = merged[np.diff(merged, prepend=-1) > 0]
        return float(comm.total(total) / max(1, comm.total(users)))

    def fit(self, start: Weights, prunes: bool) -> Weights | None:
        """None if too few users have a held-out item among their candidates."""
        users, wanted = self._candidates >> 32, self._wanted.holds(self._candidates)
        useful = np.bincount(users, wanted, len(self._rows)) > 0
        if self._comm.total(int(useful.sum())) < _FEWEST_USERS:
            return None
        kept, counts = useful[users], np.bincount(users, minlength=len(useful))[useful]
        candidates = Pairs(offsets_of(counts), self._candidates[kept].astype(np.int32))
        users, seen, signals = self._rows[useful], self._seen.keep_users(useful), {}
        for name in signals_of(self._parts.settings):
            model = self._model({name: 1})
            vectors = model.seen.users.share.fetch(self._comm, model.user_vectors, users)
            signals[name] = pair_scores(self._comm, model, vectors, seen, candidates)
        softmax = Softmax(self._comm, signals, wanted[kept], counts)
        return softmax.fit(start, _COSTS if prunes else {}, positive=_COSTS, rivals=GRAPHS)
