"""One rank's arithmetic in DBPR. It knows nothing of how the item blocks reach it."""

import numpy as np

from mpirank.data import Pairs
from mpirank.data.blocks import Block, BlockedPairs
from mpirank.data.item_blocks import ItemBlocks
from mpirank.jit.compiling import kernel
from mpirank.jit.vectors import Lanes, lanes_of
from mpirank.methods.bpr.sampler import Scratch, Triplets, draw_triplets, make_buffers, plan_visits
from mpirank.methods.bpr.update import Rates, put_hardest_first, update


class Worker:
    def __init__(
        self, pairs: Pairs, item_blocks: ItemBlocks, user_vectors: np.ndarray, negatives: int
    ) -> None:
        self.user_vectors = user_vectors
        blocked = BlockedPairs(pairs, item_blocks)
        self._blocks = [blocked[block] for block in range(item_blocks.blocks)]
        self._lanes = lanes_of(user_vectors)
        self._visits = np.empty((pairs.user_count, 5), np.uint32)
        most_pairs = pairs.counts().max(initial=0)
        self._triplets, self._scratch = make_buffers(item_blocks.size, most_pairs, negatives)

    def train(
        self, blocks: tuple[int, int], held: np.ndarray, crosses: bool, rates: Rates, state: np.uint64
    ) -> tuple[float, int, int]:
        """One stop on the ring. `held` has the rows of the first block, then those of the second.

        Gives the summed loss of a sample, the sample's size, and the number of triplets.
        """
        self._scratch.state[0], self._scratch.state[2:] = state, 0
        first, second = self._blocks[blocks[0]], self._blocks[blocks[1]]
        buffers = self._visits, self._scratch, self._triplets
        return _train(first, second, crosses, self.user_vectors, held, self._lanes, rates, *buffers)


@kernel
def _train(
    first: Block,
    second: Block,
    crosses: bool,
    user_vectors: np.ndarray,
    held: np.ndarray,
    lanes: Lanes,
    rates: Rates,
    visits: np.ndarray,
    scratch: Scratch,
    triplets: Triplets,
) -> tuple[float, int, int]:
    second_row = len(held) // 2
    visits = visits[: plan_visits(first, second, second_row, scratch, visits)]
    loss, sampled, trained = 0.0, 0, 0
    while len(visits):
        used, count = draw_triplets(first, second, second_row, crosses, visits, scratch, triplets)
        if triplets.candidates.shape[1] > 1:
            put_hardest_first(user_vectors, held, lanes, triplets, count)
        batch_loss, batch_sampled = update(user_vectors, held, lanes, triplets, count, rates)
        visits, trained = visits[used:], trained + count
        loss, sampled = loss + batch_loss, sampled + batch_sampled
    return loss, sampled, trained
