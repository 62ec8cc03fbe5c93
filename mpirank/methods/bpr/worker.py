"""One rank's arithmetic in DBPR. It knows nothing of how the item blocks reach it."""

import numpy as np

from mpirank.data import Pairs
from mpirank.data.blocks import BlockedPairs
from mpirank.data.item_blocks import ItemBlocks
from mpirank.jit.compiling import kernel
from mpirank.jit.vectors import Lanes, lanes_of
from mpirank.methods.bpr.hardest import Search, begin, harden, make_search
from mpirank.methods.bpr.sampler import (
    EVERYONE,
    SLAB,
    Portion,
    Scratch,
    Stop,
    Triplets,
    draw_triplets,
    make_buffers,
    plan_visits,
    slabs_of,
)
from mpirank.methods.bpr.update import Rates, update


class Worker:
    def __init__(
        self,
        pairs: Pairs,
        item_blocks: ItemBlocks,
        user_vectors: np.ndarray,
        negatives: int,
        weights: np.ndarray | None = None,
    ) -> None:
        """`weights` has a number for each pair, by which its steps are multiplied."""
        self.user_vectors, self._lanes = user_vectors, lanes_of(user_vectors)
        blocked = BlockedPairs(pairs, item_blocks, weights)
        self._blocks = [(blocked[block], blocked.weights(block)) for block in range(item_blocks.blocks)]
        self._visits = np.empty((min(pairs.user_count, SLAB), 5), np.uint32)
        self._triplets, self._scratch = make_buffers(item_blocks.size, pairs.counts().max(initial=0))
        self._search = make_search(
            negatives, item_blocks.size, user_vectors.shape[1], len(self._triplets.users)
        )

    def train(
        self,
        blocks: tuple[int, int],
        held: np.ndarray,
        crosses: bool,
        rates: Rates,
        state: np.uint64,
        portion: Portion = EVERYONE,
    ) -> tuple[float, int, int]:
        """One stop on the ring. `held` has the rows of the first block, then those of the second.

        Gives the summed loss of a sample, the sample's size, and the number of triplets.
        """
        (first, first_weights), (second, second_weights) = self._blocks[blocks[0]], self._blocks[blocks[1]]
        stop = Stop(first, second, first_weights, second_weights, len(held) // 2, crosses, portion)
        self._scratch.state[0] = state
        begin(self._search, stop, state)
        buffers = self._visits, self._scratch, self._triplets, self._search
        by_slab = [
            _train(stop, slab, self.user_vectors, held, self._lanes, rates, *buffers)
            for slab in slabs_of(len(self.user_vectors), state)
        ]
        losses, sampled, trained = zip(*by_slab, strict=True)
        return sum(losses), sum(sampled), sum(trained)


@kernel
def _train(
    stop: Stop,
    slab: np.ndarray,
    user_vectors: np.ndarray,
    held: np.ndarray,
    lanes: Lanes,
    rates: Rates,
    visits: np.ndarray,
    scratch: Scratch,
    triplets: Triplets,
    search: Search,
) -> tuple[float, int, int]:
    visits = visits[: plan_visits(stop, slab, scratch, visits)]
    loss, sampled, trained = 0.0, 0, 0
    while len(visits):
        used, count = draw_triplets(stop, visits, scratch, triplets)
        if search.negatives > 1:
            harden(
                search,
                stop,
                user_vectors,
                held,
                lanes,
                visits[:used],
                triplets.negatives[:count],
                scratch.state,
            )
        batch_loss, batch_sampled = update(user_vectors, held, lanes, triplets, count, rates)
        visits, trained = visits[used:], trained + count
        loss, sampled = loss + batch_loss, sampled + batch_sampled
    return loss, sampled, trained
