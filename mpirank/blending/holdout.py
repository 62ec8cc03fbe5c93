"""Which pairs fit the weights, and the clock that trends go by. Every function is collective."""

from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset
from mpirank.data.events import lasts_and_counts
from mpirank.errors import InputError
from mpirank.evaluation.splits import Split, cuts_in_time, parts_of
from mpirank.methods.blend import BlendSettings
from mpirank.settings import SplitRule

_FRACTION, _MOST_FRACTION = 0.1, 0.4
_STRAYS = 0.02, 0.001  # of the pairs: so many times may lie far in the future, and so many a little
_LEAST_KNOWN = 0.15  # of the latest pairs, whose users came before
_ENOUGH_USERS = 150  # who came before, whatever their part of those pairs
_FEWEST_PAIRS = 3000


class Clock(NamedTuple):
    """In microseconds."""

    now: int
    window: int  # how long the latest tenth of the data took

    def decayed(self, times: np.ndarray, windows: float) -> np.ndarray:
        """1 for now or later, and half for every so many windows before."""
        ages = self.now - np.minimum(times, self.now)
        return np.exp2(ages.astype(np.float32) * np.float32(-1 / (windows * self.window)))

    def rewound(self) -> "Clock":
        return self._replace(now=self.now - self.window)


def clock_of(comm: Comm, dataset: Dataset, repeats: bool) -> Clock:
    cut, late, latest = cuts_in_time(comm, dataset, repeats, _FRACTION, *_STRAYS)
    now = min(latest, late + (late - cut)) if late > cut else latest
    return Clock(now, max(1, now - cut))


def way_to_validate(comm: Comm, dataset: Dataset, repeats: bool) -> str:
    """As the data was split, if it was. By time only where the latest pairs tell of users who came before."""
    pairs, split_by = dataset.pairs, dataset.origin.get("split", {}).get("by", "time")
    if pairs.times is None or split_by != "time":
        return "last" if split_by == "last" and pairs.times is not None else "random"
    (cut,) = cuts_in_time(comm, dataset, repeats, _FRACTION)
    early, late = pairs.times < cut, (lasts_and_counts(pairs)[0] if repeats else pairs.times) >= cut
    known = np.logical_or.reduceat(early, pairs.offsets[:-1]).repeat(pairs.counts())  # no row is empty
    returning = np.count_nonzero(np.logical_or.reduceat(late & known, pairs.offsets[:-1]))
    counts = len(pairs), early.sum(), late.sum(), (late & known).sum(), returning
    all_pairs, before, after, useful, users = comm.add_up(np.array(counts, np.int64))
    enough = useful >= _LEAST_KNOWN * after or users >= _ENOUGH_USERS
    return "time" if enough and before >= (1 - _MOST_FRACTION) * all_pairs else "random"


def hold_out(comm: Comm, dataset: Dataset, settings: BlendSettings) -> Split | None:
    """None if there is too little to hold out."""
    if comm.total(len(dataset.pairs)) < _FEWEST_PAIRS:
        return None
    fraction = None if settings.validate_by == "last" else _FRACTION
    rule = SplitRule(
        by=settings.validate_by, fraction=fraction, repeats=settings.repeats, seed=settings.seed ^ 1
    )
    try:
        return parts_of(comm, dataset, rule)
    except InputError:  # one side is empty
        return None
