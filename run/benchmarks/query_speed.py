"""How fast a trained model answers. The peers get the same vectors."""

from functools import partial

import faiss
import numpy as np
from harness import CORES, REAL, Bench, holding_out, matrix_of, row, seconds, table, times
from implicit.evaluation import ranking_metrics_at_k
from peers import as_implicit
from threadpoolctl import threadpool_limits

import mpirank

REAL_CASES = list(zip(REAL, (64, 128, 128, 64), strict=True))  # with their default factors
GENERATED_CASES = [("100k", 10), ("4M", 100), ("4M", 256), ("20M, 1M items", 50)]
MOST_SCORES = 2 * 10**9  # past this, some of the users stand for all


def _trained(bench: Bench, name: str, factors: int) -> tuple:
    """A model, and its training and test matrices with a row and a column for each of its users and items."""
    training, test = holding_out(matrix_of(bench.prepared(name)), 0.1)
    users, items = training.getnnz(1) > 0, training.getnnz(0) > 0
    training, test = training[users][:, items], test[users][:, items]
    model = mpirank.BPR(factors=factors, epochs=6 if training.nnz > 10**7 else 20, negatives=4).fit(training)
    model.evaluate(test[:100])  # loads the kernels
    return model, training, test


def _multiply(users: np.ndarray, items: np.ndarray) -> None:
    """Every score, by BLAS, in tiles that stay in cache."""
    scores = np.empty((1024, 2048), np.float32)
    for first_user in range(0, len(users), 1024):
        for first_item in range(0, len(items), 2048):
            left, right = users[first_user : first_user + 1024], items[first_item : first_item + 2048]
            np.matmul(left, right.T, out=scores[: len(left), : len(right)])


def _with_blas_threads(threads: int, work) -> float:
    with threadpool_limits(threads, "blas"):
        return seconds(work)


def _by_faiss(vectors: np.ndarray, count: int) -> partial:
    """The search alone, since a model keeps its unit vectors from one call to the next."""
    units = vectors.copy()
    faiss.normalize_L2(units)
    index = faiss.IndexFlatIP(units.shape[1])
    index.add(units)
    return partial(index.search, units[:count], 11)


def _measure(bench: Bench, name: str, factors: int) -> dict[str, float]:
    model, training, test = _trained(bench, name, factors)
    peer, items = as_implicit(model), training.shape[1]
    users = np.arange(min(training.shape[0], MOST_SCORES // items))
    asked = None if len(users) == training.shape[0] else users
    similar = min(items, MOST_SCORES // items)
    seen, tested = training[users], test.multiply(np.arange(test.shape[0])[:, None] < len(users)).tocsr()
    tested.eliminate_zeros()
    ours = {
        "top": partial(model.recommend, asked),
        "similar": partial(model.similar_items, None if similar == items else range(similar)),
        "evaluate": partial(model.evaluate, tested),
        "multiply": partial(_multiply, peer.user_factors[users], peer.item_factors),
        "faiss": _by_faiss(peer.item_factors, similar),
    }
    implicits = {
        "top": partial(peer.recommend, users, seen),
        "evaluate": partial(
            ranking_metrics_at_k, peer, training, tested, show_progress=False, num_threads=CORES
        ),
    }
    taken = bench.medians(
        {what: partial(seconds, work) for what, work in ours.items()}
        | {
            (what, threads): partial(_with_blas_threads, threads, work)
            for what, work in implicits.items()
            for threads in (1, CORES)
        }
    )
    return taken | {f"implicit {what}": min(taken[what, 1], taken[what, CORES]) for what in implicits}


def _table(bench: Bench, cases: list[tuple[str, int]]) -> None:
    table(
        "Seconds, ours / the peer's",
        *["data", "factors", "top-10 for all; implicit", "`evaluate`; implicit", "similar items; faiss"],
        "bare multiplication",
    )
    races = {"top": "implicit top", "evaluate": "implicit evaluate", "similar": "faiss"}
    for case in cases:
        taken = _measure(bench, *case)
        both = ((taken[ours], taken[peer]) for ours, peer in races.items())
        row(*case, *(f"{ours:.3g} / {its:.3g}, {times(its / ours)}" for ours, its in both), taken["multiply"])


def queries(bench: Bench) -> None:
    _table(bench, REAL_CASES)


def queries_generated(bench: Bench) -> None:
    _table(bench, GENERATED_CASES)
