"""How fast a trained model answers. The peers get the same vectors."""

import subprocess
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import faiss
import numpy as np
import scipy.sparse
from harness import CORES, Bench, holding_out, matrix_of, row, seconds, table, times
from implicit.evaluation import ranking_metrics_at_k
from peers import as_implicit
from threadpoolctl import threadpool_limits

import mpirank

CASES = [("100k", 10), ("MovieLens-1M", 64), ("Gowalla", 64), ("4M", 100), ("4M", 256), ("20M, 1M items", 50)]
MOST_SCORES = 2 * 10**9  # past this, some of the users stand for all
REQUESTS = 200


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


def _by_faiss(vectors: np.ndarray, count: int) -> None:
    units = vectors.copy()
    faiss.normalize_L2(units)
    index = faiss.IndexFlatIP(units.shape[1])
    index.add(units)
    index.search(units[:count], 11)


def _measure(bench: Bench, name: str, factors: int) -> dict[str, float]:
    model, training, test = _trained(bench, name, factors)
    peer, items = as_implicit(model), training.shape[1]
    users = np.arange(min(training.shape[0], MOST_SCORES // items))
    asked = None if len(users) == training.shape[0] else users
    similar = min(items, MOST_SCORES // items)
    seen, tested = training[users], test.multiply(np.arange(test.shape[0])[:, None] < len(users)).tocsr()
    tested.eliminate_zeros()
    singles = [(int(user), training[user]) for user in users[:: len(users) // 200]]
    ours = {
        "top": partial(model.recommend, asked),
        "similar": partial(model.similar_items, None if similar == items else range(similar)),
        "evaluate": partial(model.evaluate, tested),
        "one": lambda: [model.recommend(user) for user, _ in singles],
        "multiply": partial(_multiply, peer.user_factors[users], peer.item_factors),
        "faiss": partial(_by_faiss, peer.item_factors, similar),
    }
    implicits = {
        "top": partial(peer.recommend, users, seen),
        "evaluate": partial(
            ranking_metrics_at_k, peer, training, tested, show_progress=False, num_threads=CORES
        ),
        "one": lambda: [peer.recommend(user, own) for user, own in singles],
    }
    taken = bench.medians(
        {what: partial(seconds, work) for what, work in ours.items()}
        | {
            (what, threads): partial(_with_blas_threads, threads, work)
            for what, work in implicits.items()
            for threads in (1, CORES)
        }
    )
    taken |= {f"implicit {what}": min(taken[what, 1], taken[what, CORES]) for what in implicits}
    return taken | {what: taken[what] / len(singles) * 1e6 for what in ("one", "implicit one")}


def queries(bench: Bench) -> None:
    results = {case: _measure(bench, *case) for case in CASES}
    for title, ours, peers in (
        (
            "Top-10 for all users, seconds",
            "top",
            {"implicit top": "implicit", "multiply": "bare multiplication"},
        ),
        ("Similar items, seconds", "similar", {"faiss": "faiss"}),
        ("`evaluate`, seconds", "evaluate", {"implicit evaluate": "implicit"}),
        ("`recommend` for one user, microseconds", "one", {"implicit one": "implicit"}),
    ):
        table(
            title, "data", "factors", "mpirank", *(cell for peer in peers.values() for cell in (peer, "lead"))
        )
        for case, taken in results.items():
            row(
                *case,
                taken[ours],
                *(cell for peer in peers for cell in (taken[peer], times(taken[peer] / taken[ours]))),
            )


def one_request(training: scipy.sparse.csr_matrix, factors: int = 64) -> dict[str, Callable[[], object]]:
    """Each contender makes REQUESTS requests. The stock is a random half of the items."""
    training = training[training.getnnz(1) > 0][:, training.getnnz(0) > 0]
    epochs = 6 if training.nnz > 10**7 else 20
    vectors, blend = (
        kind(factors=factors, epochs=epochs).fit(training) for kind in (mpirank.BPR, mpirank.Blend)
    )
    peer, random = as_implicit(vectors), np.random.default_rng(0)
    peer.factors = factors
    users = random.choice(training.shape[0], REQUESTS).tolist()
    rows = [training[user] for user in users]
    stock = np.flatnonzero(random.random(training.shape[1]) < 0.5).tolist()
    fixed_stock = tuple(stock)
    visitors = random.choice(np.flatnonzero(training.getnnz(1) >= 10), REQUESTS)
    visits = [np.sort(random.choice(training[user].indices, 10, replace=False)).tolist() for user in visitors]
    shape = (1, training.shape[1])
    visit_rows = [
        scipy.sparse.csr_matrix((np.ones(10, np.float32), items, [0, 10]), shape) for items in visits
    ]
    return {
        "known user": lambda: [vectors.recommend(user) for user in users],
        "implicit": lambda: [peer.recommend(user, row) for user, row in zip(users, rows, strict=True)],
        "stock as a tuple": lambda: [vectors.recommend(user, only=fixed_stock) for user in users],
        "stock as a list": lambda: [vectors.recommend(user, only=stock) for user in users],
        "visit": lambda: [vectors.recommend_for(items) for items in visits],
        "implicit's visit": lambda: [peer.recommend(0, row, recalculate_user=True) for row in visit_rows],
        "blend, known user": lambda: [blend.recommend(user) for user in users],
        "blend, visit": lambda: [blend.recommend_for(items) for items in visits],
    }


def requests(bench: Bench, names: Sequence[str] = ("MovieLens-1M", "Gowalla", "20M, 1M items")) -> None:
    results = {}
    for name in names:
        contenders = one_request(matrix_of(bench.prepared(name)))
        with threadpool_limits(1, "blas"):
            for work in contenders.values():
                work()
            results[name] = bench.medians({what: partial(seconds, work) for what, work in contenders.items()})
    table("One request, microseconds", "request", *names)
    for what in contenders:
        row(what, *(taken[what] / REQUESTS * 1e6 for taken in results.values()))


def until_first_answer(model: Path) -> float:
    """In a new process, from `import mpirank` on."""
    program = (
        "import sys, time; started = time.perf_counter(); import mpirank; model = mpirank.load(sys.argv[1]);"
        " model.recommend(model._model.seen.users.local[0].as_py()); print(time.perf_counter() - started)"
    )
    return float(subprocess.check_output([sys.executable, "-P", "-c", program, model]))


def first_answer(bench: Bench) -> None:
    table("From import to the first answer, seconds", "method", "MovieLens-1M")
    for method in ("bpr", "blend"):
        bench.train(method, bench.prepared("MovieLens-1M"))
        until_first_answer(bench.model)  # compiles the kernels
        row(method, bench.medians({method: partial(until_first_answer, bench.model)})[method])
