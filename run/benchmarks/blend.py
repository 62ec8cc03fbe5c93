"""What race.py does not show of the default blend: more ranks, its lists' cost, and the shop month by month."""

import itertools
import logging
import statistics
from functools import partial

import implicit
import numpy as np
import pyarrow as pa
import scipy.sparse
from contest import DAY
from harness import CORES, REAL, SHOP_COLUMNS, Bench, main, matrix_of, row, seconds, table, times
from peers import ImplicitALS
from threadpoolctl import threadpool_limits

import mpirank
from mpirank.data.events import tallied
from mpirank.data.times import parse_time

MONTHS = ["2011-07-09", "2011-08-09", "2011-09-09", "2011-10-09", "2011-11-09", "2011-12-10"]
HALF_LIVES = (3, 7, 14, 30, 60, 120, 10**4)  # days


def ranks(bench: Bench) -> None:
    table("The blend's Recall@20 / NDCG@20", "data", f"{CORES} ranks", "8 ranks")
    for name in REAL:
        training, test = bench.split(name)
        row(name, *(_scores(mpirank.Blend().fit(training, ranks=count), test) for count in (CORES, 8)))


def by_time(bench: Bench) -> None:
    kinds = mpirank.Blend, mpirank.BPR, mpirank.SVD, mpirank.Neighbors, mpirank.EASE
    table("MovieLens-1M split by time, Recall@20 / NDCG@20", *(kind.method for kind in kinds))
    training, test = mpirank.split(bench.whole_movielens(), "time")
    row(*(_scores(kind().fit(training, ranks=CORES), test) for kind in kinds))


def _scores(model, test) -> str:
    figures = model.evaluate(test, 20)
    return f"{figures['known_recall@20']:.4f} / {figures['known_ndcg@20']:.4f}"


def speed(bench: Bench) -> None:
    table("Seconds", "data", "training", "implicit", "ratio", "top-10 for all", "implicit", "lead")
    ratios = []
    for name in REAL[1:]:
        matrix, ours = matrix_of(bench.prepared(name)), mpirank.Blend()
        data = mpirank.prepare(bench.prepared(name))
        ours.fit(data, ranks=CORES).recommend(ours.user_ids_[:2])  # so that compiling is not timed
        with threadpool_limits(1, "blas"):
            peer = implicit.cpu.als.AlternatingLeastSquares(128, iterations=15, num_threads=CORES)

        def fit_peer(peer=peer, matrix=matrix):
            with threadpool_limits(1, "blas"):  # as implicit asks
                peer.fit(matrix, show_progress=False)

        work = {
            "fit": partial(ours.fit, data, ranks=CORES),
            "peer's fit": fit_peer,
            "lists": partial(ours.recommend, ranks=CORES),
            "peer's lists": partial(peer.recommend, np.arange(matrix.shape[0]), matrix, 10),
        }
        fit, peer_fit, lists, peer_lists = bench.medians(
            {key: partial(seconds, work[key]) for key in work}
        ).values()
        ratios.append((fit / peer_fit, peer_lists / lists))
        row(name, fit, peer_fit, times(ratios[-1][0]), lists, peer_lists, times(ratios[-1][1]))
    training, listing = map(statistics.geometric_mean, zip(*ratios, strict=True))
    row("geometric mean", "", "", times(training), "", "", times(listing))


class Month:
    """The shop before a date, the month after it, and baselines as users-by-items scores."""

    def __init__(self, shop, start: str, end: str):
        before_the_end = shop if end == MONTHS[-1] else mpirank.split(shop, at=end)[0]
        self.training, self.test = mpirank.split(before_the_end, at=start, repeats=True)
        self._data = self.training._dataset
        self._pairs = tallied(self._data.pairs)
        self._ages = (parse_time(start) - self._pairs.times) / DAY

    def _matrix(self, values):
        return scipy.sparse.csr_matrix((values.astype(np.float32), self._pairs.items, self._pairs.offsets))

    def best_sellers(self, half_life):
        sums = self._matrix(0.5 ** (self._ages / half_life)).sum(axis=0).A
        return sums.repeat(self._pairs.user_count, axis=0)

    def buy_again(self, half_life, power):
        """A user's own items, and then the best-sellers."""
        own = self._matrix(self._pairs.values**power * 0.5 ** (self._ages / half_life)).toarray()
        others = self.best_sellers(14)
        return own + (own > 0) + 1e-3 * others / others.max()

    def decayed_als(self, half_life, factors, confidence, regularization):
        weights = self._matrix(self._pairs.values * 0.5 ** (self._ages / half_life))
        peer = ImplicitALS(weights, factors, 1 + confidence, regularization=regularization)
        peer.advance(15)
        users, items = peer.vectors()
        return users @ items.T

    def ndcg(self, scores, repeats: bool) -> float:
        """Of known customers. As for our own models, no list holds what its customer has only returned."""
        users, items = (side.local for side in (self._data.users, self._data.items))
        scores = scores.copy()
        returns = self._data.aside["dislikes"]
        rows, columns = (
            pa.compute.index_in(theirs.local, ours).fill_null(-1).to_numpy()[indexes]
            for theirs, ours, indexes in (
                (returns.users, users, returns.pairs.users()),
                (returns.items, items, returns.pairs.items),
            )
        )
        own = self._pairs.users(), self._pairs.items
        of_own, both = scores[own], (rows >= 0) & (columns >= 0)
        scores[rows[both], columns[both]] = -np.inf
        scores[own] = of_own if repeats else -np.inf
        best = np.argpartition(-scores, 10)[:, :10]
        rows = np.arange(len(best)).repeat(10)
        lists = {
            "user": users.take(rows),
            "item": items.take(best.ravel()),
            "score": scores[rows, best.ravel()],
        }
        figures = mpirank.evaluate(pa.table(lists), self.test, history=self.training, repeats=repeats)
        return figures["known_ndcg@10"]


BASELINES = {
    "recent best-sellers": (Month.best_sellers, [HALF_LIVES]),
    "buy again": (Month.buy_again, [HALF_LIVES[2:], (0.5, 1, 2)]),
    "decayed ALS": (Month.decayed_als, [(14, 45, 120), (32, 128), (3, 15, 60), (30, 100, 300)]),
}


def shop(bench: Bench) -> None:
    """Each baseline is tuned on the month before, apart for new items and with repeats."""
    events = mpirank.prepare(bench.shop_logs(), **SHOP_COLUMNS)
    months = [Month(events, start, end) for start, end in itertools.pairwise(MONTHS)]
    table("The shop's known customers, NDCG@10: new items / with repeats", "from", "blend", *BASELINES)
    for date, (before, month) in zip(MONTHS[1:], itertools.pairwise(months), strict=False):
        ours = [
            mpirank.Blend(repeats=repeats)
            .fit(month.training)
            .evaluate(month.test, repeats=repeats)["known_ndcg@10"]
            for repeats in (False, True)
        ]
        cells = [ours]
        for scores_of, ranges in BASELINES.values():
            grid = list(itertools.product(*ranges))
            tried = [
                [before.ndcg(scores, repeats) for repeats in (False, True)]
                for scores in (scores_of(before, *one) for one in grid)
            ]
            best = np.argmax(tried, axis=0)
            cells.append(
                [
                    month.ndcg(scores_of(month, *grid[best[int(repeats)]]), repeats)
                    for repeats in (False, True)
                ]
            )
        row(date, *(f"{new:.3f} / {again:.3f}" for new, again in cells))


if __name__ == "__main__":
    logging.getLogger("mpirank").setLevel(logging.ERROR)
    main([ranks, by_time, speed, shop], __doc__)
