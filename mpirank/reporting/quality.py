"""A model's quality on test data: overall, and by bands of item popularity and of user activity."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.evaluation.metrics import Means, per_user
from mpirank.evaluation.scoring import Figures, Judged, judge, summarise
from mpirank.query import users as who
from mpirank.reporting.baselines import with_own_first

_BANDS = 5

ByBand = list[tuple[float, float] | None]  # a mean and half its confidence interval; None for an empty band


@dataclass(frozen=True)
class Bands:
    """Ranges of counts."""

    tops: list[int]  # the highest count of each band but the last

    @classmethod
    def of_equal_weight(cls, comm: Comm, counts: np.ndarray, weights: np.ndarray | None = None) -> "Bands":
        """Collective. From this rank's share of the counts. Ties can make fewer bands."""
        highest = comm.largest(int(counts.max(initial=0)))
        below = comm.add_up(np.bincount(counts, weights, highest + 1).astype(np.float64)).cumsum()
        tops = below.searchsorted(below[-1] * np.arange(1, _BANDS) / _BANDS)
        return cls(sorted(set(tops.tolist()) - {highest}))

    def __len__(self) -> int:
        return len(self.tops) + 1

    def of(self, counts: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.tops, counts)

    def labels(self) -> list[str]:
        if not self.tops:
            return ["all"]
        inner = [f"{low + 1:,}–{top:,}" if top > low + 1 else f"{top:,}" for low, top in pairwise(self.tops)]
        return [f"≤ {self.tops[0]:,}", *inner, f"> {self.tops[-1]:,}"]


@dataclass(frozen=True)
class Quality:
    figures: Figures  # as `evaluate` gives them
    ndcg_by_activity: ByBand
    recall_by_popularity: ByBand
    listed_by_popularity: ByBand  # the part of a list that comes from each band
    per_user: dict[str, np.ndarray]  # by metric, for this rank's test users; NaN for one who is not scored


@dataclass(frozen=True)
class ScoringSetup:
    """What all the models are scored by."""

    test: Dataset
    history: Dataset | None
    k: int
    repeats: bool
    activity: Bands
    popularity: Bands

    @classmethod
    def for_model(
        cls, comm: Comm, model: Model, test: Dataset, history: Dataset | None, k: int, repeats: bool
    ) -> "ScoringSetup":
        """Collective. Each band has about as many of this model's users, or of its pairs."""
        activity = Bands.of_equal_weight(comm, (history or model.seen).pairs.counts())
        counts = model.seen.item_totals(comm)[model.seen.items.share.span]
        return cls(test, history, k, repeats, activity, Bands.of_equal_weight(comm, counts, counts))

    def score(self, comm: Comm, model: Model, own_first: bool = False) -> Quality:
        """Collective. With `own_first`, a user's own items go before those of a popularity model."""
        means, item_bands = Means(), self.popularity.of(model.seen.item_totals(comm))
        judged, of_users = (
            judge(comm, model, self.test, self.k, self.history, self.repeats),
            defaultdict(list),
        )
        if own_first:
            own = who.named(comm, model, self.test.users.local, self.history).seen
            judged = with_own_first(judged, own, model.seen.items.share.whole(comm, model.item_vectors[:, 0]))

        def tallied() -> Iterator[Judged]:
            for batch in judged:
                metrics = per_user(batch.hits(), np.maximum(batch.relevant, 1), [self.k])
                for name, values in metrics.items():
                    of_users[name].append(np.where(batch.relevant > 0, values, np.nan).astype(np.float32))
                means.add(self._by_band(batch, item_bands, metrics[f"ndcg@{self.k}"]))
                yield batch

        figures = summarise(comm, tallied(), [self.k], len(model.seen.items))
        found = means.finish(comm)
        sizes = {"ndcg": self.activity, "recall": self.popularity, "listed": self.popularity}
        ndcg, recall, listed = (
            [found.get(f"{name} {band}") for band in range(len(bands))] for name, bands in sizes.items()
        )
        return Quality(
            figures, ndcg, recall, listed, {name: np.concatenate(runs) for name, runs in of_users.items()}
        )

    def _by_band(self, batch: Judged, item_bands: np.ndarray, ndcg: np.ndarray) -> dict[str, np.ndarray]:
        hits, scored, filled = batch.hits(), batch.relevant > 0, batch.listed >= 0
        user_bands = self.activity.of(batch.seen)
        figures = {f"ndcg {band}": ndcg[scored & (user_bands == band)] for band in range(len(self.activity))}
        has_list = filled.any(axis=1)
        for band in range(len(self.popularity)):
            listed = filled & (item_bands[batch.listed] == band)
            wanted = batch.new.keep(item_bands[batch.new.items] == band).counts()
            figures[f"recall {band}"] = (hits & listed).sum(axis=1)[wanted > 0] / wanted[wanted > 0]
            figures[f"listed {band}"] = listed.sum(axis=1)[has_list] / filled.sum(axis=1)[has_list]
        return figures
