"""Weights that put held-out items first among each user's candidates: Newton's method on a softmax loss."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import offsets_of

_RIDGE = (
    10.0  # in users, on signals of spread 1; without it, signals that are alike get huge opposite weights
)
# Of the loss over all users. A signal that costs queries nothing stays on less evidence.
_LEAST_GAIN, _LEAST_GAIN_AT_A_COST = 0.3, 2.0
_SAY = 0.5  # a user counts by their wanted items to this power
_SETTLED, _MOST_STEPS = 1e-5, 30


class _Slope(NamedTuple):
    """Sums over users."""

    loss: float
    gradient: np.ndarray
    hessian: np.ndarray


def _slope(signals: np.ndarray, targets: np.ndarray, counts: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """This rank's _Slope, flattened. `signals` has a row for each signal; a user's targets add up to their say."""
    starts, scores = offsets_of(counts)[:-1], weights.astype(np.float32) @ signals
    scores -= np.maximum.reduceat(scores, starts).repeat(counts)
    chances = np.exp(scores)
    totals, says = np.add.reduceat(chances, starts), np.add.reduceat(targets, starts)
    weighted = signals * (chances * (says / totals).repeat(counts))
    sums = np.add.reduceat(weighted, starts, axis=1).astype(np.float64)
    loss = (says * np.log(totals)).sum(dtype=np.float64) - (targets * scores).sum(dtype=np.float64)
    hessian = weighted @ signals.T - sums / says @ sums.T
    return np.concatenate([[loss], sums.sum(axis=1) - signals @ targets, hessian.ravel()])


class Softmax:
    """Collective throughout. Each rank brings some users' candidates, of which each user has a wanted one."""

    def __init__(
        self, comm: Comm, signals: Mapping[str, np.ndarray], wanted: np.ndarray, counts: np.ndarray
    ) -> None:
        self._comm, self._names, self._counts = comm, list(signals), counts
        starts, rows = offsets_of(counts)[:-1], np.array(list(signals.values()), np.float32)
        hits = np.add.reduceat(wanted, starts, dtype=np.float32)
        self._targets = wanted * (hits ** (_SAY - 1)).repeat(counts)
        rows -= (np.add.reduceat(rows, starts, axis=1) / counts).astype(np.float32).repeat(counts, axis=1)
        squares = comm.add_up(np.einsum("ij,ij->i", rows, rows, dtype=np.float64))
        self._spreads = np.maximum(np.sqrt(squares / comm.total(len(wanted))), 1e-6)
        self._signals = rows / self._spreads.astype(np.float32)[:, None]
        self._users = comm.total(float(self._targets.sum()))

    def _at(self, weights: np.ndarray) -> _Slope:
        size = len(weights)
        sums = self._comm.add_up(_slope(self._signals, self._targets, self._counts, weights))
        hessian = sums[1 + size :].reshape(size, size) + _RIDGE * np.eye(size)
        return _Slope(
            sums[0] + _RIDGE * weights @ weights / 2, sums[1 : 1 + size] + _RIDGE * weights, hessian
        )

    def _descend(self, weights: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The best weights of the free signals, and about how much the loss would rise without each."""
        here, step = self._at(weights), np.zeros_like(weights)
        for _ in range(_MOST_STEPS):
            inverse = np.linalg.inv(here.hessian[np.ix_(free, free)])
            step[free] = inverse @ here.gradient[free]
            while (
                step @ here.gradient > _SETTLED * self._users
                and (there := self._at(weights - step)).loss > here.loss
            ):
                step /= 2
            weights = weights - step
            if step @ here.gradient <= _SETTLED * self._users:
                break
            here = there
        gains = np.full(len(weights), np.inf)
        gains[free] = weights[free] ** 2 / (2 * inverse.diagonal())
        return weights, gains

    def fit(
        self,
        start: Mapping[str, float],
        costs: Mapping[str, float],
        positive: Collection[str],
        rivals: Collection[str] = (),
    ) -> dict[str, float]:
        """One at a time, drops the signals that gain less for a user than they cost, or that should be positive.

        Of the `rivals`, only the one that gains most may stay.
        """
        weights = np.array([start.get(name, 0) for name in self._names]) * self._spreads
        prices = self._users * np.array([costs.get(name, 0) for name in self._names])
        bars = np.where(prices > 0, _LEAST_GAIN_AT_A_COST + prices, _LEAST_GAIN)
        free, signed = np.ones(len(weights), bool), np.isin(self._names, list(positive))
        while free.any():
            weights, gains = self._descend(weights, free)
            worth = np.where(signed & (weights < 0), -1, gains / bars)
            if (competing := free & np.isin(self._names, list(rivals))).sum() > 1:
                worth[~competing] = np.inf
            elif worth.min() >= 1:
                break
            free[worth.argmin()], weights[worth.argmin()] = False, 0
        return {
            name: float(f"{weight:.4g}")
            for name, weight in zip(self._names, weights / self._spreads, strict=True)
        }
