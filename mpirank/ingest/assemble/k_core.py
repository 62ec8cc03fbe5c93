"""The k-core: the largest part of a log in which every user and every item has enough pairs."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from mpirank.arrow import take
from mpirank.comm.base import Comm
from mpirank.data import Ids, Pairs, Share, offsets_of
from mpirank.ingest.assemble.growing import GrowingTexts
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.storage.datasets import DatasetStream, sizes_of

_STEP_IDS = 2**16


def core_of(
    comm: Comm, store: SpillStore, stream: DatasetStream, user_least: int, item_least: int, keeps_users: bool
) -> list[DatasetStream]:
    """Collective. The core, and the pairs outside it. With `keeps_users` the core has a row for every user."""
    users, items = _find_core(comm, stream, user_least, item_least)

    def runs_of(inside: bool) -> Iterator[Pairs]:
        first = 0
        for run in stream.runs():
            yield run.keep(
                (items[run.items] & users[first : first + run.user_count].repeat(run.counts())) == inside
            )
            first += run.user_count

    def part(inside: bool) -> DatasetStream:
        active, totals = [np.zeros(0, bool)], np.zeros(len(items), np.int32)

        def tallied(run: Pairs) -> Pairs:
            active.append((run.counts() > 0) | (keeps_users and inside))
            totals[run.items] = 1
            return run

        with comm.together():
            sizes = sizes_of(map(tallied, runs_of(inside)))
        used = comm.add_up(totals) > 0
        indexes = np.cumsum(used, dtype=np.int32) - 1
        return replace(
            stream,
            users=_kept(comm, store, stream.users, np.concatenate(active)),
            items=_kept(comm, store, stream.items, used[stream.items.share.span]),
            sizes=sizes,
            runs=lambda: (
                run.compacted(mask, indexes) for run, mask in zip(runs_of(inside), active[1:], strict=True)
            ),
        )

    return [part(inside=True), part(inside=False)]


def _kept(comm: Comm, store: SpillStore, ids: Ids, kept: np.ndarray) -> Ids:
    """Collective. As `Ids.keep`, in bounded memory."""
    texts = GrowingTexts(store)
    with comm.together():
        for first in range(0, len(kept), _STEP_IDS):
            texts.append(take(ids.local, first + np.flatnonzero(kept[first : first + _STEP_IDS])))
        local = texts.whole()
    return replace(ids, local=local, share=Share.of(comm, len(local)))


def _find_core(
    comm: Comm, stream: DatasetStream, user_least: int, item_least: int
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. Masks over this rank's users and over all the items.

    Each pass over the runs keeps in memory the users who are near their limit, and follows every chain of losses
    among those to its end. What counts as near doubles with each pass, so there are few.
    """
    items = np.ones(len(stream.items), bool)
    for doublings in count():
        users, near, totals = [np.zeros(0, bool)], [Pairs.none(0)], np.zeros(len(items), np.int32)
        with comm.together():
            for run in stream.runs():
                pairs = Pairs(run.offsets, run.items).keep(items[run.items])
                users.append(pairs.counts() >= user_least)
                totals += pairs.keep_users(users[-1]).item_totals(len(items))
                near.append(pairs.keep_users(users[-1] & (pairs.counts() < user_least + 2**doublings)))
        if not comm.add_up(totals)[totals < item_least].any():
            break
        offsets = offsets_of(np.concatenate([pairs.counts() for pairs in near]))
        items = _peel(
            comm,
            Pairs(offsets, np.concatenate([pairs.items for pairs in near])),
            totals,
            user_least,
            item_least,
        )
    return np.concatenate(users), totals > 0


def _peel(comm: Comm, pairs: Pairs, totals: np.ndarray, user_least: int, item_least: int) -> np.ndarray:
    """Collective. The items that are left once all that fall short are gone, and those of these users with them."""
    by_item = Pairs(offsets_of(pairs.item_totals(len(totals))), pairs.users()[pairs.items.argsort()])
    counts, left = pairs.counts(), totals >= item_least
    items = np.flatnonzero(~left)
    while len(items):
        np.subtract.at(counts, users := _entries(by_item, items), 1)
        users = np.unique(users[counts[users] < user_least])
        counts[users] = 2**62  # so that they go only once
        np.subtract.at(totals, items := np.concatenate(comm.allgather(_entries(pairs, users))), 1)
        items = np.unique(items[left[items] & (totals[items] < item_least)])
        left[items] = False
    return left


def _entries(pairs: Pairs, rows: np.ndarray) -> np.ndarray:
    starts, stops = pairs.offsets[rows], pairs.offsets[rows + 1]
    ends = np.cumsum(stops - starts)
    return pairs.items[np.arange(ends[-1] if len(rows) else 0) + np.repeat(stops - ends, stops - starts)]
