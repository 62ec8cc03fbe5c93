"""ItemBlocks the items into equal blocks that are alike in load and in taste."""

from collections.abc import Sequence

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data.share import Share
from mpirank.jit.vectors import padded_zeros

_ITEMS_AT_A_TIME = 2**16
_BYTES_AT_A_TIME = 2**22


def _snake(places: np.ndarray, blocks: int) -> tuple[np.ndarray, np.ndarray]:
    """The block and the position in it of each place in the popularity order."""
    positions, turns = np.divmod(places, blocks)
    return np.where(positions % 2, blocks - 1 - turns, turns), positions


class ItemBlocks:
    """The same on every rank. A block's most popular items come first, which keeps them close in cache."""

    def __init__(self, item_counts: np.ndarray, blocks: int) -> None:
        items = len(item_counts)
        self.blocks = blocks
        self.size = max(1, -(-items // blocks))  # of the fullest block; others may have one item less
        self.sizes = np.zeros(blocks, np.int64)
        self.slots = np.empty(items, np.uint32)  # for each item, block * size + position
        # Built in parts and sorted in place, to stay within 16 bytes an item.
        parts = [np.s_[at : min(at + _ITEMS_AT_A_TIME, items)] for at in range(0, items, _ITEMS_AT_A_TIME)]
        order = np.arange(items, dtype=np.int64)
        for part in parts:
            order[part] -= item_counts[part].astype(np.int64) << 32
        order.sort()
        for part in parts:
            block, position = _snake(np.arange(part.start, part.stop), blocks)
            self.slots[order[part].astype(np.uint32)] = block * self.size + position
            self.sizes += np.bincount(block, minlength=blocks)

    def items_in(self, block: int) -> np.ndarray:
        """The global indexes of a block's items, in the block's order."""
        first = int(block) * self.size
        items = np.flatnonzero((self.slots >= first) & (self.slots < first + self.size))
        return items[np.argsort(self.slots[items])]

    def _parts(self, blocks: Sequence[int], row_bytes: int) -> list[tuple[slice, np.ndarray]]:
        """Runs of held rows with their items. Every rank gets the same number of runs."""
        step = max(1, _BYTES_AT_A_TIME // row_bytes)
        parts = []
        for place, block in enumerate(blocks):
            items = self.items_in(block)
            for start in range(0, self.size, step):
                run, first = items[start : start + step], place * self.size + start
                parts.append((slice(first, first + len(run)), run))
        return parts

    def to_blocks(self, comm: Comm, blocks: Sequence[int], share: Share, vectors: np.ndarray) -> np.ndarray:
        """Collective. The padded rows of the blocks that this rank is to hold, from its share of the items."""
        held = padded_zeros(len(blocks) * self.size, vectors.shape[1], vectors.dtype)
        for rows, items in self._parts(blocks, held[0].nbytes):
            held[rows, : vectors.shape[1]] = share.fetch(comm, vectors, items)
        return held

    def to_shares(self, comm: Comm, blocks: Sequence[int], share: Share, held: np.ndarray) -> np.ndarray:
        """Collective. This rank's share of the items, from the rows of the blocks that it holds."""
        vectors = np.empty((share.count, held.shape[1]), held.dtype)
        for rows, items in self._parts(blocks, held[0].nbytes):
            route = Route(comm, share.owners(items))
            vectors[route.send(items) - share.start] = route.send(held[rows])
        return vectors
