"""A rank's pairs sorted by item block, listing only the users present in each. Both methods work on this."""

from typing import NamedTuple

import numpy as np

from mpirank.data.item_blocks import ItemBlocks
from mpirank.data.pairs import Pairs, offsets_of
from mpirank.errors import InputError
from mpirank.jit.compiling import kernel

NO_MORE_USERS = np.uint32(2**32 - 1)


class Block(NamedTuple):
    """`users[i]` has the items at `positions[starts[i]:starts[i + 1]]` of one block."""

    users: np.ndarray  # ascending local indexes, then NO_MORE_USERS
    starts: np.ndarray
    positions: np.ndarray
    size: int  # how many items the block has


class BlockedPairs:
    def __init__(self, pairs: Pairs, item_blocks: ItemBlocks, weights: np.ndarray | None = None) -> None:
        """Not collective. `weights` has a number for each pair, to be sorted along."""
        size, items = np.uint32(item_blocks.size), pairs.items.view(np.uint32)
        user_counts, pair_counts = np.ones((2, item_blocks.blocks), np.int64) * [[1], [0]]
        last_users = np.full(item_blocks.blocks, -1)
        _count(pairs.offsets, items, item_blocks.slots, size, user_counts, pair_counts, last_users)
        if pair_counts.max() >= 2**32:
            raise InputError("a rank has over 4 billion pairs in one block; use more ranks")
        self._sizes = item_blocks.sizes
        self._user_bounds, self._pair_bounds = offsets_of(user_counts), offsets_of(pair_counts)
        self._users = np.full(self._user_bounds[-1], NO_MORE_USERS)
        self._starts = np.empty_like(self._users)
        self._positions = np.empty(len(pairs), np.uint32)
        weights = np.empty(0, np.float32) if weights is None else weights
        self._weights = np.empty_like(weights)
        last_users.fill(-1)
        _fill(
            (pairs.offsets, items, weights),
            item_blocks.slots,
            size,
            (self._user_bounds.copy(), self._pair_bounds.copy(), self._pair_bounds, last_users),
            (self._users, self._starts, self._positions, self._weights),
        )
        self._starts[self._user_bounds[1:] - 1] = pair_counts

    def _pairs_of(self, block: int) -> slice:
        return slice(self._pair_bounds[block], self._pair_bounds[block + 1])

    def __getitem__(self, block: int) -> Block:
        users = slice(self._user_bounds[block], self._user_bounds[block + 1])
        positions = self._positions[self._pairs_of(block)]
        return Block(self._users[users], self._starts[users], positions, int(self._sizes[block]))

    def weights(self, block: int) -> np.ndarray:
        return self._weights[self._pairs_of(block)]

    def pair_counts(self) -> np.ndarray:
        return np.diff(self._pair_bounds)


@kernel
def _count(
    offsets: np.ndarray,
    items: np.ndarray,
    slots: np.ndarray,
    size: np.uint32,
    user_counts: np.ndarray,
    pair_counts: np.ndarray,
    last_users: np.ndarray,
) -> None:
    for user in range(len(offsets) - 1):
        for pair in range(offsets[user], offsets[user + 1]):
            block = slots[items[pair]] // size
            user_counts[block] += last_users[block] != user
            pair_counts[block] += 1
            last_users[block] = user


@kernel
def _fill(source: tuple, slots: np.ndarray, size: np.uint32, cursors: tuple, target: tuple) -> None:
    offsets, items, weights = source
    next_users, next_pairs, first_pairs, last_users = cursors
    users, starts, positions, sorted_weights = target
    for user in range(len(offsets) - 1):
        for pair in range(offsets[user], offsets[user + 1]):
            slot = slots[items[pair]]
            block = slot // size
            place = next_pairs[block]
            next_pairs[block] = place + 1
            positions[place] = slot - block * size
            if len(weights):
                sorted_weights[place] = weights[pair]
            if last_users[block] != user:
                last_users[block] = user
                users[next_users[block]] = user
                starts[next_users[block]] = place - first_pairs[block]
                next_users[block] += 1
