"""A sparse matrix times tall dense ones, in both directions, with the item slices going around the ring."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.ring import collect, show, show_and_collect
from mpirank.comm.threads import alone
from mpirank.data import Pairs
from mpirank.data.blocks import Block, BlockedPairs
from mpirank.data.item_blocks import ItemBlocks
from mpirank.jit.compiling import kernel
from mpirank.jit.draws import fill_normal
from mpirank.jit.vectors import GROUP, lanes_of, padded_zeros
from mpirank.linalg import tall, triangles
from mpirank.linalg.sweeps import gather, scatter, square_scores

WIDEST_PANEL = 96  # columns; wider ones fall out of the caches, and their rows out of the registers
_SLAB = 2**16  # users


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
        self._rooms: dict[str, np.ndarray] = {}

    def item_side(self, columns: int) -> np.ndarray:
        return padded_zeros(self.item_blocks.size, columns, self.dtype)

    def user_side(self, columns: int) -> np.ndarray:
        return padded_zeros(self._rows, columns, self.dtype)

    def _at(self, block: int) -> tuple[Block, np.ndarray]:
        return self._blocked[block], self._blocked.weights(block)

    def _room(self, purpose: str, rows: int, width: int) -> np.ndarray:
        """A padded array of any content. Its memory is kept, since touching fresh pages costs more than a copy."""
        if purpose not in self._rooms or self._rooms[purpose].size < rows * width:
            self._rooms[purpose] = padded_zeros(rows, width, self.dtype).reshape(-1)
        return self._rooms[purpose][: rows * width].reshape(rows, width)

    def _with_spare(self, purpose: str, item_side: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return item_side, self._room(purpose, *item_side.shape)

    def _show(self, item_side: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        return show(self.comm, *self._with_spare("shown", item_side))

    def free_rooms(self) -> None:
        """Not collective. Give back the memory that the products have kept."""
        self._rooms.clear()

    def times(self, item_side: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Collective. out = A @ item_side."""
        out.fill(0)
        for block, shown in self._show(item_side):
            gather(*self._at(block), shown, out, lanes_of(out), None, None)
        return out

    def transposed_times(self, user_side: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Collective. out = A.T @ user_side."""
        for block, totals in collect(self.comm, *self._with_spare("collected", out)):
            totals.fill(0)
            scatter(*self._at(block), user_side, totals, lanes_of(out), None, None)
        return out

    def gram_times(self, item_side: np.ndarray, shift: float) -> None:
        """Collective. item_side = (A.T @ A - shift I) @ item_side, a panel of columns at a time."""
        widths = _panels(item_side.shape[1])
        for start, width in zip(accumulate(widths, initial=0), widths, strict=False):
            panel = self._room("panel", len(item_side), width)
            panel[:] = item_side[:, start : start + width]
            if self.comm.size == 1:
                product = self._gram_by_slabs(panel)
            else:
                image = self.times(panel, self._room("image", self._rows, width))
                product = self.transposed_times(image, panel)
            _subtract_from(product, item_side, start, self.dtype.type(shift))

    def _gram_by_slabs(self, panel: np.ndarray) -> np.ndarray:
        """A lone rank has all the items, so it keeps no whole A @ panel, and reads spilled pairs only once."""
        (block, weights), lanes = self._at(0), lanes_of(panel)
        totals = self._room("collected", *panel.shape)
        totals.fill(0)
        for first in range(0, len(block.users) - 1, _SLAB):
            starts = block.starts[first : first + _SLAB + 1]
            slab = block._replace(users=np.arange(len(starts), dtype=np.uint32), starts=starts)
            image = self._room("image", len(starts), panel.shape[1])
            image.fill(0)
            gather(slab, weights, panel, image, lanes, None, None)
            scatter(slab, weights, image, totals, lanes, None, None)
        return totals

    def user_pulls(self, users: np.ndarray, items: np.ndarray, target: float, out: np.ndarray) -> None:
        """Collective. out = P @ items - users, where P is target * A - (A - 1) * (users @ items.T) on the pairs."""
        np.negative(users, out=out)
        for block, shown in self._show(items):
            gather(*self._at(block), shown, out, lanes_of(out), users, np.float32(target))

    def item_pulls(self, users: np.ndarray, items: np.ndarray, target: float, out: np.ndarray) -> float:
        """Collective. out = P.T @ users - items, likewise. Gives this rank's sum of A * (users @ items.T)."""
        scores, arrays = 0.0, (self._with_spare("shown", items), self._with_spare("collected", out))
        for block, shown, totals in show_and_collect(self.comm, *arrays):
            if block == self.comm.rank:
                np.negative(shown, out=totals)
            else:
                totals.fill(0)
            scores += scatter(*self._at(block), users, totals, lanes_of(out), shown, np.float32(target))
        return scores

    def squared_scores(self, users: np.ndarray, items: np.ndarray, by_item: bool) -> np.ndarray:
        """Collective. For each user, or each item, the sum over its pairs of (A - 1) * (users @ items.T) ** 2."""
        out, lanes = np.zeros(len(items if by_item else users), self.dtype), lanes_of(items)
        if by_item:
            arrays = self._with_spare("shown", items), (out, np.empty_like(out))
            for block, shown, totals in show_and_collect(self.comm, *arrays):
                totals.fill(0)
                square_scores(*self._at(block), users, shown, lanes, totals, by_item)
        else:
            for block, shown in self._show(items):
                square_scores(*self._at(block), users, shown, lanes, out, by_item)
        return out

    def imbalance(self) -> float:
        """Collective. The busiest rank's pairs over the mean, on average over the stops of the ring."""
        by_stop = np.roll(self._blocked.pair_counts(), -self.comm.rank)
        busiest = self.comm.allreduce(by_stop, np.maximum).sum()
        return float(busiest * self.comm.size / max(1, self.comm.total(by_stop.sum())))


def _panels(width: int) -> list[int]:
    """The widths of nearly equal panels that make up a padded width, the widest first."""
    count = -(-width // WIDEST_PANEL)
    groups, wider = divmod(width // GROUP, count)
    return [GROUP * (groups + (panel < wider)) for panel in range(count)]


@kernel
def _subtract_from(panel: np.ndarray, whole: np.ndarray, start: int, multiple: float) -> None:
    """Some columns of `whole` become the panel less a multiple of themselves."""
    for row in range(len(panel)):
        columns = whole[row, start:]
        for column in range(panel.shape[1]):
            columns[column] = panel[row, column] - multiple * columns[column]


def exercise_kernels(columns: int) -> None:
    """Run every kernel that an SVD of this width uses, on one pair, so that they are compiled or loaded."""
    one = np.ones(1, np.int32)
    matrix = RingMatrix(alone(), Pairs(np.arange(2), one - 1), one.astype(np.float32), one)
    for width in (columns, GROUP):
        fill_normal(basis := matrix.item_side(width), width, np.zeros(1, np.int64))
        matrix.times(basis, matrix.user_side(width))
        matrix.gram_times(basis, 0)
    tall.extremes(basis)
    triangles.multiply(basis[:, :1], triangles.inverse(np.ones((1, 1))))  # loads BLAS and LAPACK
