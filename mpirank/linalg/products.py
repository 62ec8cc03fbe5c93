"""A sparse matrix times tall dense ones, in both directions, with the item slices going around the ring."""

from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.ring import collect, visit
from mpirank.comm.threads import alone
from mpirank.data import Pairs
from mpirank.data.blocks import Block, BlockedPairs
from mpirank.data.item_blocks import ItemBlocks
from mpirank.jit.compiling import kernel
from mpirank.jit.draws import fill_normal
from mpirank.jit.vectors import GROUP, Lanes, lanes_of, load, padded_zeros, prefetch_row, store

_AHEAD = 12


class RingMatrix:
    """A users-by-items matrix. A rank holds its users' rows of it, and of dense matrices on the user side.

    Of a dense matrix on the item side it holds the dealt block that has its number, whose rows belong to
    `items`. Dense matrices are padded (`padded_zeros`), so that block may end in a row of zeros.
    """

    def __init__(self, comm: Comm, pairs: Pairs, weights: np.ndarray, item_counts: np.ndarray) -> None:
        self.comm, self.dtype = comm, weights.dtype
        self.item_blocks = ItemBlocks(item_counts, comm.size)
        self.items = self.item_blocks.items_in(comm.rank)
        self.item_count, self._rows = len(item_counts), pairs.user_count
        self._blocked = BlockedPairs(pairs, self.item_blocks, weights)

    def item_side(self, columns: int) -> np.ndarray:
        return padded_zeros(self.item_blocks.size, columns, self.dtype)

    def user_side(self, columns: int) -> np.ndarray:
        return padded_zeros(self._rows, columns, self.dtype)

    def times(self, item_side: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Collective. out = A @ item_side."""
        out.fill(0)
        for block in visit(self.comm, item_side):
            _gather(self._blocked[block], self._blocked.weights(block), item_side, out, lanes_of(out))
        return out

    def transposed_times(self, user_side: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Collective. out = A.T @ user_side."""
        out.fill(0)
        for block in collect(self.comm, out):
            _scatter(self._blocked[block], self._blocked.weights(block), out, user_side, lanes_of(out))
        return out

    def imbalance(self) -> float:
        """Collective. The busiest rank's pairs over the mean, on average over the stops of the ring."""
        by_stop = np.roll(self._blocked.pair_counts(), -self.comm.rank)
        busiest = self.comm.allreduce(by_stop, np.maximum).sum()
        return float(busiest * self.comm.size / max(1, self.comm.total(by_stop.sum())))


@kernel
def _gather(
    block: Block, weights: np.ndarray, item_side: np.ndarray, user_side: np.ndarray, lanes: Lanes
) -> None:
    users, starts, positions, _ = block
    last = len(positions) - 1
    for entry in range(len(users) - 1):
        total: Any = load(user_side, users[entry], lanes)
        for pair in range(starts[entry], starts[entry + 1]):
            prefetch_row(item_side, positions[np.uint32(min(pair + _AHEAD, last))], lanes)
            total = total + weights[pair] * load(item_side, positions[pair], lanes)
        store(user_side, users[entry], total)


@kernel
def _scatter(
    block: Block, weights: np.ndarray, item_side: np.ndarray, user_side: np.ndarray, lanes: Lanes
) -> None:
    users, starts, positions, _ = block
    last = len(positions) - 1
    for entry in range(len(users) - 1):
        user = load(user_side, users[entry], lanes)
        for pair in range(starts[entry], starts[entry + 1]):
            prefetch_row(item_side, positions[np.uint32(min(pair + _AHEAD, last))], lanes)
            store(item_side, positions[pair], load(item_side, positions[pair], lanes) + weights[pair] * user)


def exercise_kernels(columns: int) -> None:
    """Run every kernel that an SVD of this width uses, on one pair, so that they are compiled or loaded."""
    one = np.ones(1, np.int32)
    matrix = RingMatrix(alone(), Pairs(np.arange(2), one - 1), one.astype(np.float32), one)
    for width in (columns, GROUP):
        fill_normal(basis := matrix.item_side(width), width, np.zeros(1, np.int64))
        matrix.transposed_times(matrix.times(basis, matrix.user_side(width)), basis)
