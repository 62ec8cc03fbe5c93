"""The signals, and the model that a weighted sum of them makes: one dot product, and a sparse term."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpirank.blending.holdout import Clock
from mpirank.comm.base import Comm
from mpirank.data import Dataset, Ids, Model, Pairs
from mpirank.data.events import tallied
from mpirank.data.model import SIMILAR_GRAPH, Arrays
from mpirank.jit.compiling import kernel
from mpirank.jit.vectors import padded
from mpirank.linalg import tall
from mpirank.linalg.damped import damped
from mpirank.methods.blend import BlendSettings
from mpirank.methods.trainer import SparseTerm
from mpirank.query.topk import lengths_of

Weights = dict[str, float]  # by signal; one that is missing or 0 is dropped

# A user's DBPR vector times four vectors of an item, which add up to one, so that queries pay once.
BPR = ("bpr", "bpr direction", "smoothed", "smoothed direction")
SVD, POPULARITY = "svd", "popularity"
GRAPHS = NEIGHBORS, EASE = "neighbors", "ease"  # a model has room for one of them
TRENDS = {"short trend": 1 / 6, "long trend": 1}  # half-lives, in windows
OWN = ("own", "own count", "item returns", "user returns")
OWN_LATELY = "own lately"

_SIMILAR = 50  # neighbours that an item keeps for `similar items`, where the lists have no use for them
_STRONGEST = 20  # neighbours of an item, whose mean weight is its strength


def signals_of(settings: BlendSettings) -> list[str]:
    timed = settings.validate_by == "time"
    own = [*OWN, *[OWN_LATELY] * timed] * settings.repeats
    graphs = GRAPHS if settings.ease_items else [NEIGHBORS]
    return [*BPR, SVD, *graphs, POPULARITY, *list(TRENDS) * timed, *own]


def stored(signal: str) -> str:
    """The name of the item array that holds it."""
    return signal.replace(" ", "_")


def popularity(counts: np.ndarray) -> np.ndarray:
    return np.log((1 + counts) / 2)


def uses_bpr(weights: Weights) -> bool:
    return any(map(weights.get, BPR))


def graph_in(weights: Weights) -> str | None:
    return next(filter(weights.get, GRAPHS), None)


@dataclass(frozen=True)
class Parts:
    """What a blend is made of, for this rank's users and items. A part that no weight needs may be None."""

    settings: BlendSettings
    seen: Dataset
    clock: Clock | None
    columns: Arrays  # a number for each item
    bpr: Model | None
    smoothed: np.ndarray | None
    svd: Model | None
    graphs: dict[str, Model]  # by signal; `similar items` always needs the neighbours

    def for_users(self, comm: Comm, users: Ids) -> "Parts":
        """Collective. With only these users, so that trying many weights copies few vectors."""
        kept = users.match(comm, self.seen.users.local) >= 0
        seen = replace(
            self.seen, users=self.seen.users.keep(comm, kept), pairs=self.seen.pairs.keep_users(kept)
        )
        bpr, svd = (
            part and replace(part, user_arrays={"factors": part.user_vectors[kept]})
            for part in (self.bpr, self.svd)
        )
        return replace(self, seen=seen, bpr=bpr, svd=svd)

    def blended(self, weights: Weights) -> Model:
        """Not collective. Its vectors are DBPR's columns, then the SVD's, and last one for popularity."""
        users, items = [], []
        arrays: Arrays = {name: self.columns[name] for name in ("counts", "returns") if name in self.columns}
        facts: dict[str, Any] = {
            "weights": weights,
            "clock": self.clock and self.clock._asdict(),
            "parts": {},
        }
        if self.bpr and uses_bpr(weights):
            users.append(self.bpr.user_vectors)
            items.append(_mixed(self.bpr.item_vectors, weights, *BPR[:2]))
            if self.smoothed is not None and any(map(weights.get, BPR[2:])):
                items[0] += _mixed(self.smoothed, weights, *BPR[2:])
                arrays["smoothed_lengths"] = np.maximum(lengths_of(self.smoothed), 1e-15).astype(np.float32)
            arrays["bpr"], facts["parts"]["bpr"] = self.bpr.item_vectors, self.bpr.settings.as_dict()
        if self.svd and weights.get(SVD):
            users.append(self.svd.user_vectors)
            items.append(self.svd.item_vectors)
            facts["parts"]["svd"] = self.svd.settings.as_dict()
        if graph := graph_in(weights):
            arrays |= {name: self.graphs[graph].item_arrays[name] for name in ("neighbors", "weights")}
            facts["parts"][graph] = self.graphs[graph].settings.as_dict()
        if graph != NEIGHBORS:
            arrays |= {
                name: rows[:, :_SIMILAR].copy()
                for name, rows in zip(SIMILAR_GRAPH, self.graphs[NEIGHBORS].graph, strict=True)
            }
        facts["taste_factors"] = items[0].shape[1] if items else 0
        bias = np.zeros((self.seen.items.share.count, 1), np.float32)
        for name in filter(weights.get, (POPULARITY, *TRENDS)):
            bias[:, 0] += weights[name] * self.columns[name]
        arrays |= {
            stored(name): self.columns[name].astype(np.float32) for name in TRENDS if weights.get(name)
        }
        user_vectors = np.hstack([*users, np.ones((self.seen.users.share.count, 1), np.float32)])
        if "svd" in facts["parts"]:
            tall.set_lengths(user_vectors[:, -1 - users[-1].shape[1] : -1], weights[SVD])
        return Model(
            self.settings,
            self.seen,
            {"factors": user_vectors},
            arrays | {"factors": np.hstack([*items, bias])},
            facts,
        )


def _mixed(vectors: np.ndarray, weights: Weights, plain: str, direction: str) -> np.ndarray:
    scales = weights.get(plain, 0) + weights.get(direction, 0) / np.maximum(lengths_of(vectors), 1e-15)
    return vectors * scales.astype(np.float32)[:, None]


def smoothed(comm: Comm, bpr: Model) -> np.ndarray:
    """Collective. For this rank's items, the sum of their users' vectors over the roots of both counts."""
    pairs, counts, factors = bpr.seen.pairs, bpr.all_item_counts(comm), bpr.user_vectors.shape[1]
    matrix = damped(comm, pairs, counts, 0.5)
    sums = matrix.transposed_times(padded(bpr.user_vectors, factors), matrix.item_side(factors))
    return matrix.item_blocks.to_shares(comm, [comm.rank], bpr.seen.items.share, sums)[:, :factors]


def seen_and_columns(
    comm: Comm, dataset: Dataset, clock: Clock | None, repeats: bool
) -> tuple[Dataset, Arrays]:
    """Collective. What a model keeps of the data, and the numbers for this rank's items."""
    span, pairs = dataset.items.share.span, tallied(dataset.pairs)
    counts = dataset.item_totals(comm)[span]
    columns = {"counts": counts, POPULARITY: popularity(counts)}

    def item_totals(weights_of: Callable[[Any], np.ndarray]) -> np.ndarray:
        totals = np.zeros(len(dataset.items))
        for _, run in pairs.runs():
            np.add.at(totals, run.items, weights_of(run).astype(np.float64))
        return comm.add_up(totals)[span]

    def trend(clock: Clock, windows: float) -> np.ndarray:
        return np.log1p(item_totals(lambda run: clock.decayed(run.times, windows)) / 0.3)

    if clock and pairs.times is not None:
        columns |= {name: trend(clock, windows) for name, windows in TRENDS.items()}
    if not repeats:
        return dataset.with_only(()), columns
    returned = item_totals(lambda run: run.values_or_ones() > 1)
    columns["returns"] = _log_rate(returned, counts)
    kept = pairs if clock else replace(pairs, times=None)
    return replace(dataset.with_only(()), pairs=kept, origin=dataset.origin | {"tallied": True}), columns


def _log_rate(returned: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return np.log((returned + 0.5) / (counts + 3)).astype(np.float32)


def _of_all_items(comm: Comm, model: Model, name: str, column: Callable[[], np.ndarray]) -> np.ndarray:
    if name not in model.cache:
        model.cache[name] = model.seen.items.share.whole(comm, column())
    return model.cache[name]


def own_gains(comm: Comm, model: Model, pairs: Pairs) -> dict[str, np.ndarray]:
    """Collective. With repeats, what each signal that is not dropped gives to each seen pair."""
    weights, counts = model.facts["weights"], pairs.values_or_ones()
    returns = _of_all_items(comm, model, "returns", lambda: model.item_arrays["returns"])

    def user_returns() -> np.ndarray:
        users = pairs.users()
        return _log_rate(np.bincount(users, counts > 1, pairs.user_count), pairs.counts())[users]

    makers = (
        lambda: np.ones_like(counts),
        lambda: np.log(counts),
        lambda: returns[pairs.items],
        user_returns,
    )
    signals = dict(zip(OWN, makers, strict=True))
    if (times := pairs.times) is not None:
        signals[OWN_LATELY] = lambda: Clock(**model.facts["clock"]).decayed(times, 2)
    return {name: np.float32(weights[name]) * make() for name, make in signals.items() if weights.get(name)}


@kernel
def _over_lengths(
    offsets: np.ndarray, items: np.ndarray, strengths: np.ndarray, weight: float, out: np.ndarray
) -> None:
    """Over the length of a user's strengths, so that light and heavy users' sums are alike."""
    for user in range(len(out)):
        squares = 0.0
        for item in items[offsets[user] : offsets[user + 1]]:
            squares += np.float64(strengths[item]) ** 2
        out[user] = weight / np.sqrt(squares) if squares > 0 else 0


def sparse_term(comm: Comm, model: Model, pairs: Pairs) -> SparseTerm | None:
    """Collective. For users with these rows of seen items."""
    if not (model.has_graph or model.has_repeats):
        return None
    scales = np.zeros(pairs.user_count, np.float32)
    if graph := graph_in(weights := model.facts["weights"]):
        strengths = _of_all_items(
            comm, model, "strengths", lambda: abs(model.graph[1][:, :_STRONGEST]).mean(axis=1)
        )
        _over_lengths(pairs.offsets, pairs.items, strengths, float(weights[graph]), scales)
    if not model.has_repeats:
        return SparseTerm(scales)
    own = np.zeros(len(pairs), np.float32)
    for places, run in pairs.runs():  # only the first run communicates, and every rank has one
        for gains in own_gains(comm, model, run).values():
            own[places] += gains
    return SparseTerm(scales, own)
