import itertools

import numpy as np
import pytest

from mpirank.data.item_blocks import ItemBlocks
from mpirank.methods.bpr.strata import Schedule


@pytest.mark.parametrize("n", range(1, 33))
def test_a_cycle_has_every_pair_block_once_for_each_rank(n):
    schedule = Schedule(n)
    first = 2 * n * (n % 3)  # later cycles begin at other places on the ring
    stops = list(itertools.product(range(first, first + schedule.cycle), range(n)))
    strata = [stratum for stop in stops for stratum in schedule.strata(*stop)]
    assert len(strata) == n * (2 * n + 1)
    for stratum in strata:
        held = [block for pair in stratum for block in set(pair)]
        assert len(held) == len(set(held))
    every_pair_block = list(itertools.combinations_with_replacement(range(2 * n), 2))
    for rank in range(n):
        assert sorted(tuple(sorted(stratum[rank])) for stratum in strata) == every_pair_block
    for stop, rank in itertools.product(stops, range(n)):
        assert [schedule.holder(*stop, block) for block in schedule.blocks(*stop, rank)] == [rank, rank]


@pytest.mark.parametrize("n", [3, 4, 9])
def test_blocks_move_only_between_neighbours(n):
    schedule, stops = Schedule(n), itertools.product(range(4 * n + 1), range(n))
    for (before, after), block in itertools.product(itertools.pairwise(stops), range(2 * n)):
        assert (schedule.holder(*after, block) - schedule.holder(*before, block)) % n in (0, 1, n - 1)


def test_the_share_visited_counts_strata():
    schedule = Schedule(5)
    strata = sum(len(schedule.strata(epoch, stop)) for epoch in range(4) for stop in range(5))
    assert schedule.share_visited(4) == pytest.approx(strata / 55)
    assert schedule.share_visited(99) == 1


def test_dsgd_never_pairs_two_blocks():
    schedule = Schedule(3, same_block_only=True)
    pairs = {
        pair
        for epoch in range(9)
        for stop in range(3)
        for stratum in schedule.strata(epoch, stop)
        for pair in stratum
    }
    assert pairs == {(block, block) for block in range(6)}


@pytest.mark.parametrize(("items", "blocks"), [(1000, 6), (70_001, 16), (3, 8)])
def test_dealt_blocks_are_alike_in_size_and_load(items, blocks):
    counts = np.random.default_rng(0).geometric(0.02, items).astype(np.int32)
    item_blocks = ItemBlocks(counts, blocks)
    dealt = [item_blocks.items_in(block) for block in range(blocks)]
    assert sorted(np.concatenate(dealt)) == list(range(items))
    assert [len(block) for block in dealt] == item_blocks.sizes.tolist()
    assert np.ptp(item_blocks.sizes) <= 1
    assert np.ptp([counts[block].sum() for block in dealt]) <= counts.max()
