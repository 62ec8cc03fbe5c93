"""The k-core: what is left once users and items with too few pairs are gone, and those that then have."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data.pairs import Pairs
from mpirank.ingest.merging import RUNS
from mpirank.ingest.shelf import Shelf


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


def find_core(comm: Comm, shelf: Shelf, item_count: int, min_user_count: int, min_item_count: int) -> Core:
    """Collective. Each round is one pass over this rank's runs."""
    items = np.ones(item_count, bool)
    while True:
        users, totals = [np.zeros(0, bool)], np.zeros(item_count, np.int64)
        with comm.together():
            for run in shelf.look(RUNS):
                pairs = Pairs(run["offsets"], run["items"]).keep(items[run["items"]])
                users.append(pairs.counts() >= min_user_count)
                np.add.at(totals, pairs.items[np.repeat(users[-1], pairs.counts())], 1)
        pair_count = int(totals.sum())
        comm.add_up(totals)
        if not totals[totals < min_item_count].any():
            return Core(np.concatenate(users), totals > 0, pair_count)
        items = totals >= min_item_count
