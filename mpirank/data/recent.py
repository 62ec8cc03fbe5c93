"""What is popular now, for the users whom a model does not know."""

from collections.abc import Iterator

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Pairs, Share
from mpirank.data.events import lasts_and_counts

_NEWEST_PART, _NEWEST_PAIRS = 0.05, 1000  # the half-life is the age of the larger of these
_STRAY_PART, _STRAY_PAIRS = 0.002, 5  # so many of the latest times may be wrong, and count as the present
_FLOOR = 0.02  # what a user of long ago still counts
_SAMPLE, _PAIRS_A_RUN = 2**16, 2**18
# Weights are multiples of 2**-12, so that their sums are exact in any order.
_STEPS_A_HALVING = 16
_WEIGHTS = np.rint((_FLOOR + (1 - _FLOOR) * 0.5 ** np.arange(0, 14, 1 / _STEPS_A_HALVING)) * 2**12) / 2**12


def recent_users(comm: Comm, dataset: Dataset) -> np.ndarray | None:
    """Collective. For this rank's share of the items, their users, each decayed from their last event.

    The data must have been read with its events. None if it has no times, or they hardly differ, or it is
    part of a split that is not by time: the users held out of that are of all times.
    """
    if dataset.pairs.times is None or dataset.origin.get("split", {}).get("by", "time") != "time":
        return None
    share = Share.of(comm, len(dataset.pairs))
    stride = -(-share.total // _SAMPLE)
    sample = [lasts[-(share.start + first) % stride :: stride].copy() for first, _, lasts in _runs(dataset)]
    times = np.sort(np.concatenate(comm.allgather(np.concatenate(sample))))[::-1]
    times = times[max(int(_STRAY_PART * len(times)), _STRAY_PAIRS // stride) :].astype(float)
    if not len(ages := times[:1] - times[times < times[:1]]):
        return None
    newest = max(int(_NEWEST_PART * len(times)), _NEWEST_PAIRS // stride) - (len(times) - len(ages))
    step = ages[np.clip(newest, 0, len(ages) - 1)] / _STEPS_A_HALVING

    totals = np.zeros(len(dataset.items))
    for _, run, lasts in _runs(dataset):
        steps = ((times[0] - lasts) / step).clip(0, len(_WEIGHTS) - 1).astype(np.int32)
        totals += run.item_totals(len(totals), _WEIGHTS[steps])
    return comm.add_up(totals)[dataset.items.share.span].astype(np.float32)


def _runs(dataset: Dataset) -> Iterator[tuple[int, Pairs, np.ndarray]]:
    """Not collective. At least one bounded run of users: its first pair's place, its pairs and their latest times."""
    for places, run in dataset.pairs.runs(max(_PAIRS_A_RUN, len(dataset.items))):
        yield places.start, run, lasts_and_counts(run)[0]
