"""What ranks, values, PMI and folding in do to quality, on real data. docs/quality.md keeps most of its tables."""

import gzip
import statistics
from pathlib import Path

import harness
import numpy as np
import scipy.sparse.linalg
from contest import Task
from harness import CORES, Bench, aligned_split, holding_out, matrix_of, row, table

import mpirank
from mpirank.comm.threads import alone
from mpirank.ingest.assemble.matrices import pairs_of, read_matrix
from mpirank.methods.svd.pmi import pmi

NAMES = ["MovieLens-1M", "Gowalla"]


def _gain(new: float, old: float) -> str:
    return f"{new / old - 1:+.1%}"


def _lines(path: Path) -> list[bytes]:
    return (gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()).splitlines()


def _across_ranks(bench: Bench, name: str, metric: str, cases: list[tuple[int, str]], seeds: range) -> None:
    """The ranks are threads, which give the bits of as many MPI processes."""
    table(
        f"{name} on more ranks, mean of {len(seeds)} seed(s)",
        "ranks",
        "schedule",
        metric,
        "change",
        "imbalance",
    )
    (train, test), scores = bench.split(name), []
    for ranks, schedule in cases:
        models = [mpirank.BPR(schedule=schedule, seed=seed).fit(train, ranks=ranks) for seed in seeds]
        scores.append(statistics.mean(model.evaluate(test, [10, 20])[metric] for model in models))
        row(
            ranks,
            schedule,
            f"{scores[-1]:.4f}",
            _gain(scores[-1], scores[0]),
            f"{models[0].info()['imbalance']:.2f}",
        )


def ranks(bench: Bench) -> None:
    cases = [*((ranks, "pair-blocks") for ranks in (1, 8, 32)), (8, "same-block"), (32, "same-block")]
    _across_ranks(bench, "MovieLens-1M", "ndcg@20", cases, range(1))
    for name in "Gowalla", "Yelp2018", "Decks":
        _across_ranks(bench, name, "ndcg@20", cases[:3], range(1))


def values(bench: Bench) -> None:
    """Every rating is a like here, as every view of a shop's would be."""
    table("All of MovieLens-1M's ratings, NDCG@20", "`--use-values`", "all", "4 and up", "5")
    users, items, stars = np.array(
        [line.split(b"::")[:3] for line in _lines(next(bench.data.glob("ml-1m/ratings.dat*")))], int
    ).T
    train, test = holding_out(scipy.sparse.csr_matrix((stars, (users, items))), 0.2)
    for use_values in False, True:
        model = mpirank.BPR(use_values=use_values).fit(train, ranks=CORES)
        scores = (model.evaluate(test >= least, 20)["ndcg@20"] for least in (1, 4, 5))
        row("on" if use_values else "off", *(f"{score:.4f}" for score in scores))


def singular_values(bench: Bench) -> None:
    table(
        "Singular values against scipy's `svds`",
        "factors",
        "iterations",
        "worst of the top 10",
        "worst of all",
    )
    model, matrix = mpirank.SVD().fit(bench.whole_movielens()), matrix_of(bench.whole_movielens())
    matrix.data = pmi(pairs_of(matrix), matrix.getnnz(0), model.info()["settings"]["shift"])
    exact = np.sort(scipy.sparse.linalg.svds(matrix.astype(float), len(model.singular_values_), rng=0)[1])[
        ::-1
    ]
    errors = np.abs(model.singular_values_ / exact - 1)
    row(len(errors), model.info()["iterations"], f"{errors[:10].max():.4%}", f"{errors.max():.2%}")


def pmi_against_pure(bench: Bench) -> None:
    table("NDCG@100 of PMI-SVD and PureSVD", "data", "factors", "PMI-SVD", "PureSVD", "gain")
    for name, choices in zip(NAMES, ([16, 24, 32, 48, 64], [256, 512, 1024]), strict=True):
        train, test = bench.split(name)
        inner, valid = holding_out(matrix_of(train), 0.125)

        def score(weighting: str, factors: int | None, training, held_out) -> float:
            return (
                mpirank.SVD(weighting=weighting, factors=factors)
                .fit(training)
                .evaluate(held_out, 100)["ndcg@100"]
            )

        best = [max(choices, key=lambda k: score(way, k, inner, valid)) for way in ("pmi", "none")]
        for label, counts in ("default", (None, None)), ("best on validation: {} and {}".format(*best), best):
            scores = [score(way, k, train, test) for way, k in zip(("pmi", "none"), counts, strict=True)]
            row(name, label, *(f"{value:.4f}" for value in scores), _gain(*scores))


def fold_in(bench: Bench) -> None:
    table("Held-out users of MovieLens-1M, NDCG@10", "method", "trained in", "folded in", "change")
    train, test, history = (bench.work / f"users-{part}.csv" for part in ("train", "test", "history"))
    harness.mpirank(
        "split",
        bench.whole_movielens(),
        "--by",
        "users",
        "--train",
        train,
        "--test",
        test,
        "--history",
        history,
    )
    for kind in mpirank.BPR, mpirank.SVD:
        trained_in = kind().fit([train, history]).evaluate(test)["ndcg@10"]
        folded_in = kind().fit(train).evaluate(test, history=history)["ndcg@10"]
        row(kind.method, f"{trained_in:.4f}", f"{folded_in:.4f}", _gain(folded_in, trained_in))


def warm_start(bench: Bench) -> None:
    """Yesterday's model is scored with today's pairs taken out of its lists, so that only its vectors lag."""
    table(
        "After 5% new pairs, NDCG@10",
        "data",
        "yesterday's model",
        "`--init`",
        "full run",
        "`--init` / full",
        "epochs",
    )
    for name in NAMES:
        (today, test), runs = aligned_split(bench, name), []
        for seed in range(6 if name == NAMES[0] else 1):
            yesterday = today.copy()
            yesterday.data[np.random.default_rng(seed).random(today.nnz) < 0.05] = 0
            old, full = (mpirank.BPR(seed=seed).fit(matrix, ranks=CORES) for matrix in (yesterday, today))
            warm = mpirank.BPR(seed=seed).fit(today, init=old, ranks=CORES)
            runs.append(
                [_ndcg_given(old, today, test), *(model.evaluate(test)["ndcg@10"] for model in (warm, full))]
            )
        scores = np.mean(runs, axis=0)
        epochs = " of ".join(str(model.info()["settings"]["epochs"]) for model in (warm, full))
        row(name, *(f"{value:.4f}" for value in scores), _gain(*scores[1:]), epochs)


def _ndcg_given(model: mpirank.BPR, seen, test) -> float:
    users, items = (np.zeros((size, model.item_factors_.shape[1]), np.float32) for size in seen.shape)
    users[model.user_ids_], items[model.item_ids_] = model.user_factors_, model.item_factors_
    task = Task(read_matrix(alone(), seen), read_matrix(alone(), test), 10)
    return task.of_vectors(users[seen.getnnz(1) > 0], items[seen.getnnz(0) > 0])["ndcg@10"]


if __name__ == "__main__":
    harness.main([ranks, values, singular_values, pmi_against_pure, fold_in, warm_start], __doc__)
