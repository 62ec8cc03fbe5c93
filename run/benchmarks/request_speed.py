"""One request on a loaded model, and a new process's first answer. Prints the tables of docs/serving.md.

The models are kept in WORK/served, so only the first run trains. Delete that folder after a change to training.
"""

import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import harness
import numpy as np
import scipy.sparse
from harness import CORES, SHOP, SHOP_COLUMNS, Bench, flags_of, matrix_of, row, seconds, table
from peers import as_implicit
from threadpoolctl import ThreadpoolController

import mpirank

MILLION = "8M, 1M items"
NAMES = [SHOP, "Gowalla", MILLION]
VECTOR_METHODS = ["bpr", "als", "svd"]
FACTORS, VISIT = 64, 10
SHORT_TRAINING = {"bpr": ["--epochs", 6], "blend": ["--epochs", 6], "als": ["--iterations", 3]}

FIRST_ANSWER = """
import sys, time
started = time.perf_counter()
import mpirank
assert len(mpirank.load(sys.argv[1]).recommend(sys.argv[2])) == 10
print(time.perf_counter() - started)
"""
LIBRARIES = """
import time
started = time.perf_counter()
import h5py, numba, numpy, pyarrow
print(time.perf_counter() - started)
"""


def _prepared(bench: Bench, name: str) -> Path:
    if name != SHOP:
        return bench.prepared(name)
    if not (path := bench.work / "whole-shop.h5").exists():
        harness.mpirank("prepare", *bench.shop_logs(), *flags_of(SHOP_COLUMNS), "-o", path)
    return path


def _kept(bench: Bench, name: str) -> Path:
    (folder := bench.work / "served").mkdir(exist_ok=True)
    return folder / f"{name}.h5"


def trained(bench: Bench, name: str, method: str, *flags: object) -> Path:
    if not (path := _kept(bench, " ".join([name, method, *map(str, flags)]))).exists():
        flags += ("--factors", FACTORS, *SHORT_TRAINING.get(method, []) * (name == MILLION))
        harness.mpirank("train", method, _prepared(bench, name), "-o", path, *flags)
    return path


def _each(ask: Callable, requests: list, **options: object) -> Callable[[], float]:
    """A contender, which gives the microseconds of a request. Its first one is made now, to fill the caches."""

    def work() -> None:
        for request in requests:
            ask(*request, **options)

    ask(*requests[0], **options)
    return lambda: seconds(work) / len(requests) * 1e6


def _requests_to(bench: Bench, name: str) -> dict[str, float]:
    """We get the users' own ids. implicit gets indexes, and its sparse rows ready made."""
    models = {method: mpirank.load(trained(bench, name, method)) for method in [*VECTOR_METHODS, "blend"]}
    if name == SHOP:
        models["blend --repeats"] = mpirank.load(trained(bench, name, "blend", "--repeats"))
    matrix, random, first = matrix_of(_prepared(bench, name)), np.random.default_rng(0), models["bpr"]
    user_ids, item_ids, count = first.user_ids_, first.item_ids_, 30 if name == MILLION else 400
    users = random.choice(len(user_ids), count)
    visitors = random.choice(np.flatnonzero(matrix.getnnz(1) >= VISIT), count)
    visits = [np.sort(random.choice(matrix[user].indices, VISIT, replace=False)) for user in visitors]
    known, baskets = [(user,) for user in user_ids[users].tolist()], [(item_ids[v].tolist(),) for v in visits]
    stock = item_ids[random.random(len(item_ids)) < 0.5].tolist()

    ours = {}
    for method, model in models.items():
        ours[f"known user, {method}"] = _each(model.recommend, known)
        ours[f"visit, {method}"] = _each(model.recommend_for, baskets)
    for kind in tuple, list:
        ours[f"stock in a {kind.__name__}, bpr"] = _each(first.recommend, known, only=kind(stock))

    peer, blas, ones = as_implicit(first), ThreadpoolController(), np.ones(VISIT, np.float32)
    peer.factors = FACTORS
    rows = [scipy.sparse.csr_matrix((ones, items, [0, VISIT]), (1, len(item_ids))) for items in visits]
    theirs = {
        "known user, implicit": _each(peer.recommend, [(int(user), matrix[user]) for user in users]),
        "visit, implicit": _each(peer.recommend, [(0, one) for one in rows], recalculate_user=True),
    }

    def on_threads(contender: Callable[[], float], threads: int) -> float:
        peer.num_threads = 1  # it shares out users, so only its BLAS can share one request
        with blas.limit(limits=threads, user_api="blas"):
            return contender()

    tried = {(what, n): partial(on_threads, theirs[what], n) for what in theirs for n in (1, CORES)}
    taken = bench.medians(ours | tried)
    best = {what: min(taken[what, 1], taken[what, CORES]) for what in theirs}
    return {"items": float(len(item_ids))} | {what: taken[what] for what in ours} | best


def requests(bench: Bench) -> None:
    results = [_requests_to(bench, name) for name in NAMES]
    table("One request, microseconds", "request", *NAMES)
    for what in sorted(results[0]):
        row(what, *(taken.get(what, "") for taken in results))


def _python(checkout: Path, *arguments: object) -> bytes:
    command = [sys.executable, "-P", *map(str, arguments)]
    return subprocess.check_output(command, env=os.environ | {"PYTHONPATH": str(checkout)})


def first_answer(bench: Bench) -> None:
    """With `--release`, beside that checkout and a model that it trained."""
    here = Path(mpirank.__file__).parents[1]
    cases = {method: (here, trained(bench, SHOP, method)) for method in ("bpr", "blend")}
    if bench.release:
        if not (model := _kept(bench, f"{SHOP} bpr of {bench.release.name}")).exists():
            flags = [*flags_of(SHOP_COLUMNS), "--factors", FACTORS, "-o", model]
            _python(bench.release, "-m", "mpirank", "train", "bpr", *bench.shop_logs(), *flags)
        cases["bpr, the release"] = bench.release, model
    user = mpirank.load(cases["bpr"][1]).user_ids_[0]

    def until_answer(checkout: Path, model: Path) -> float:
        return float(_python(checkout, "-c", FIRST_ANSWER, model, user))

    contenders = {what: partial(until_answer, *case) for what, case in cases.items()}
    contenders["importing the libraries alone"] = lambda: float(_python(here, "-c", LIBRARIES))
    bench.medians(contenders, 1)  # compiles the kernels
    taken = bench.medians(contenders)
    table("From import to the first answer, seconds", "model", SHOP)
    for what, spent in taken.items():
        row(what, spent)
