"""The k-core: the largest part of a log in which every user and every item has enough pairs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Pairs
from mpirank.ingest.assemble.merging import RUNS
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.options import ReadOptions
from mpirank.storage.datasets import DatasetStream


@dataclass(frozen=True)
class Core:
    users: np.ndarray  # a mask over this rank's users
    items: np.ndarray  # a mask over all items
    pair_count: int  # on this rank

    def cut(self, runs: Iterable[Pairs]) -> Iterator[Pairs]:
        """The runs' pairs that are in the core, with users and items numbered afresh."""
        new_indexes, first = np.cumsum(self.items, dtype=np.int32) - 1, 0
        for run in runs:
            users = self.users[first : first + run.user_count]
            first += run.user_count
            kept = run.keep(self.items[run.items] & np.repeat(users, run.counts()))
            yield replace(kept, offsets=kept.offsets[np.append(True, users)], items=new_indexes[kept.items])


def core_of(comm: Comm, stream: DatasetStream, store: SpillStore, options: ReadOptions) -> DatasetStream:
    """Collective. The core of a stream whose runs are still in the store."""
    least = options.min_user_count or 1, options.min_item_count or 1
    if least == (1, 1):
        return stream
    core = _find_core(comm, store, len(stream.items), *least)
    users = stream.users.keep(comm, core.users)
    items = stream.items.keep(comm, core.items[stream.items.share.span])
    return replace(stream, users=users, items=items, pair_count=core.pair_count, runs=core.cut(stream.runs))


def _find_core(
    comm: Comm, store: SpillStore, item_count: int, min_user_count: int, min_item_count: int
) -> Core:
    """Collective. Each round is one pass over this rank's runs."""
    items = np.ones(item_count, bool)
    while True:
        users, totals = [np.zeros(0, bool)], np.zeros(item_count, np.int64)
        with comm.together():
            for run in store.look(RUNS):
                pairs = Pairs(run["offsets"], run["items"]).keep(items[run["items"]])
                users.append(pairs.counts() >= min_user_count)
                np.add.at(totals, pairs.items[np.repeat(users[-1], pairs.counts())], 1)
        pair_count = int(totals.sum())
        comm.add_up(totals)
        if not totals[totals < min_item_count].any():
            return Core(np.concatenate(users), totals > 0, pair_count)
        items = totals >= min_item_count
