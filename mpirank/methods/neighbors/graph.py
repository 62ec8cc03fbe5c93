"""Building the graph. An item's owner fetches the rows of its users, a batch of items at a time."""

from itertools import pairwise
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Dataset, Pairs
from mpirank.data.hashing import random_fractions, stream
from mpirank.jit.compiling import kernel
from mpirank.jit.heaps import EMPTY, offer, threshold, unpack
from mpirank.memory.budget import room_for_arrays

# The work is the sum of the squares of the users' counts, so beyond these a seeded sample stands for all.
MOST_ITEMS_A_USER, MOST_USERS_AN_ITEM = 500, 5000
_ENTRIES_A_BATCH = 2**20, 2**25  # at least and at most


def build_graph(
    comm: Comm, dataset: Dataset, item_counts: np.ndarray, settings: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Collective. The neighbours and weights of this rank's share of the items: the same bits on any ranks."""
    pairs, share = Pairs(dataset.pairs.offsets, dataset.pairs.items), dataset.users.share
    user_counts, own_counts = pairs.counts(), item_counts[dataset.items.share.span]
    user_rates = np.minimum(1, MOST_ITEMS_A_USER / user_counts)
    item_rates = np.minimum(1, MOST_USERS_AN_ITEM / item_counts)
    rows = _sampled(pairs, share.start, np.repeat(user_rates, user_counts), stream(settings.seed, 5))
    users_of = _by_item(
        comm, dataset, _sampled(pairs, share.start, item_rates[pairs.items], stream(settings.seed, 6))
    )

    user_weights = (user_counts ** -float(settings.user_exponent) / user_rates).astype(np.float32)
    target_scales = (item_counts ** -float(settings.target_exponent)).astype(np.float32)
    heaps = np.full((len(own_counts), min(settings.neighbors, max(1, len(item_counts) - 1))), EMPTY)
    room = np.zeros(len(item_counts), np.float32), np.empty(len(item_counts) + 1, np.uint32)
    is_here = (
        comm.size == 1 and rows.items.nbytes < room_for_arrays() / 4
    )  # spilled rows must be read in order
    for start, stop in comm.in_step(_batches(users_of, comm.total(len(rows)) / share.total), (0, 0)):
        batch, theirs, weights = users_of.rows(start, stop), rows, user_weights
        if not is_here:
            users, places = np.unique(batch.items, return_inverse=True)
            theirs, weights = rows.fetch(comm, share, users), share.fetch(comm, user_weights, users)
            batch = Pairs(batch.offsets, places.astype(np.int32))
        lists = batch.offsets, batch.items.view(np.uint32), theirs.offsets, theirs.items.view(np.uint32)
        _nearest(lists, weights, target_scales, dataset.items.share.start + start, room, heaps[start:stop])
    neighbors, sums = unpack(heaps)
    source_scales = own_counts ** -float(settings.source_exponent) / item_rates[dataset.items.share.span]
    return neighbors, np.where(neighbors >= 0, sums, 0) * source_scales.astype(np.float32)[:, None]


def _sampled(pairs: Pairs, first_user: int, rates: np.ndarray, state: np.uint64) -> Pairs:
    """Each pair with its own chance, by a draw that depends on its global indexes alone."""
    if not len(doubtful := np.flatnonzero(rates < 1)):
        return pairs
    kept = np.ones(len(pairs), bool)
    kept[doubtful] = random_fractions(pairs.keys()[doubtful] + (first_user << 32), state) < rates[doubtful]
    return pairs.keep(kept)


def _by_item(comm: Comm, dataset: Dataset, pairs: Pairs) -> Pairs:
    """Collective. A row for each of this rank's items, with the global indexes of its users."""
    share = dataset.items.share
    keys = pairs.items.astype(np.int64) << 32 | pairs.users() + dataset.users.share.start
    keys = Route(comm, share.owners(pairs.items)).send(keys) if comm.size > 1 else keys
    keys.sort()
    return Pairs(keys.searchsorted(np.arange(share.start, share.stop + 1) << 32), keys.astype(np.int32))


def _batches(users_of: Pairs, items_a_user: float) -> Any:
    step = int(np.clip(room_for_arrays() / 32, *_ENTRIES_A_BATCH) / items_a_user)
    return pairwise(
        [0, *users_of.offsets.searchsorted(np.arange(step, len(users_of), step)), users_of.user_count]
    )


@kernel
def _nearest(
    lists: tuple, weights: np.ndarray, scales: np.ndarray, first_item: int, room: tuple, heaps: np.ndarray
) -> None:
    user_offsets, users, item_offsets, items = lists
    sums, touched = room
    for row in range(len(heaps)):
        count = np.uint32(0)
        for user in users[user_offsets[row] : user_offsets[row + 1]]:
            weight = weights[user]
            for item in items[item_offsets[user] : item_offsets[user + np.uint32(1)]]:
                touched[count] = item
                count = np.uint32(count + (sums[item] == 0))
                sums[item] += weight
        least = threshold(heaps[row, 0])
        for item in touched[:count]:
            score, sums[item] = sums[item] * scales[item], 0
            if score >= least and item != first_item + row:
                offer(heaps, row, score, item)
                least = threshold(heaps[row, 0])
