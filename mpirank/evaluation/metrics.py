"""Ranking metrics as trec_eval defines them, with binary relevance."""

import re
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from mpirank.comm.base import Comm
from mpirank.errors import InputError
from mpirank.wording import listed

METRICS = ("precision", "recall", "f1", "ndcg", "map", "mrr", "hit_rate")


def cutoff_of(metric: str) -> int:
    """The k of a metric's name, such as ndcg@10."""
    if not (match := re.fullmatch(rf"(?:{'|'.join(METRICS)})@([1-9][0-9]{{0,5}})", metric)):
        raise InputError(f"unknown metric {metric!r}: name {listed(METRICS)}, and a cutoff, as in ndcg@10")
    return int(match[1])


def per_user(hits: np.ndarray, relevant: np.ndarray, ks: Sequence[int]) -> dict[str, np.ndarray]:
    """Each metric for each user, from which places of their list are hits and how many test items they have."""
    figures: dict[str, np.ndarray] = {}
    for k in ks:
        top, most = hits[:, :k], np.minimum(relevant, k)
        found, places = top.sum(axis=1), np.arange(1, top.shape[1] + 1)
        discounts = 1 / np.log2(np.arange(2, max(len(places), most.max(initial=1)) + 2))
        figures |= {
            f"precision@{k}": found / k,
            f"recall@{k}": found / relevant,
            f"f1@{k}": 2 * found / (k + relevant),
            f"ndcg@{k}": top @ discounts[: len(places)] / discounts.cumsum()[most - 1],
            f"map@{k}": top * top.cumsum(axis=1) @ (1 / places) / relevant,
            f"mrr@{k}": (found > 0) / places[top.argmax(axis=1)],
            f"hit_rate@{k}": (found > 0) * 1.0,
        }
    return figures


class Means:
    """Running means, over users, of named figures."""

    def __init__(self) -> None:
        self._sums: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))

    def add(self, figures: dict[str, np.ndarray]) -> None:
        """Not collective, but every rank must add the same names in the same order."""
        for name, values in figures.items():
            self._sums[name] += len(values), values.sum(), values @ values

    def finish(self, comm: Comm) -> dict[str, tuple[float, float]]:
        """Collective. For each figure that has any user, its mean and half its 95% confidence interval."""
        results = {}
        totals = comm.add_up(np.array(list(self._sums.values())))
        for name, (count, total, squares) in zip(self._sums, totals, strict=True):
            if count:
                variance = max(0, squares - total**2 / count) / max(count - 1, 1)
                results[name] = float(total / count), float(1.96 * np.sqrt(variance / count))
        return results
