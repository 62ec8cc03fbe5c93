"""Hard negatives: for each triplet, the highest-scoring of some candidates from its negative's block.

A user with m triplets and n candidates for each is scored against m n slots of the block's pool, which are
dealt out among the triplets. That window slides slowly through the pool, so users close in time share its
tiles. When it has gone all the way, the pool is filled anew.
"""

from typing import Any, NamedTuple

import numpy as np

from mpirank.jit.compiling import inlined
from mpirank.jit.rough import WORD, keep_higher, lowest_scores, store_labels
from mpirank.jit.vectors import GROUP, Lanes, choose, load, padded_zeros, prefetch_row, store
from mpirank.methods.bpr.pool import (
    MOST_SLOTS,
    NO_ITEM,
    TILE,
    TOGETHER,
    Pool,
    fill,
    make_pool,
    round_user,
    score_tile,
)
from mpirank.methods.bpr.sampler import Stop

_PICKS = 4  # of a candidate before it is rounded anew; with 30, stale scores cost 1.5% of NDCG
_LEAST_REUSE = 32  # a stop with little work gets a pool whose slots are each scored this often,
_FEWEST_SLOTS = 2048  # but no smaller than this while it has use for them
_SORTED = 32  # visits at a time, so that users scored together have windows of like length
_AHEAD = 4

# A side's progress: its pool's slots; the scores that they are to give, and have given; which items they hold;
# the scores that the whole stop needs; and the batch's picks so far.
_SLOTS, _LIFE, _SPENT, _STRIDE, _FIRST, _DEMAND, _PICKED = range(7)


class Search(NamedTuple):
    """What the search keeps between batches, and its room to work in."""

    negatives: int  # candidates for each triplet
    pools: tuple[Pool, Pool]
    progress: np.ndarray  # a row for each block
    words: np.ndarray  # of the visits in hand
    turns: np.ndarray  # for those: how many picks each wants, where they go, and the visits' order
    scores: np.ndarray
    leaders: np.ndarray
    labels: np.ndarray
    picks: np.ndarray  # for each block, the positions picked for a batch's triplets


def make_search(negatives: int, block_size: int, width: int, triplets: int) -> Search:
    pools = make_pool(block_size, width), make_pool(block_size, width)
    return Search(
        negatives,
        pools,
        np.zeros((2, 7), np.int64),
        padded_zeros(_SORTED, width // WORD, np.int32),
        np.zeros((3, _SORTED), np.uint32),
        padded_zeros(TOGETHER, len(pools[0].positions) + GROUP),
        padded_zeros(1, 2 * GROUP),
        np.zeros(GROUP, np.uint32),
        np.zeros((2, triplets), np.uint32),
    )


def begin(search: Search, stop: Stop, state: np.uint64) -> None:
    """Forget the last stop's pools, and size this one's."""
    blocks = stop.first, stop.second
    for side, block in enumerate(blocks):
        demand = search.negatives * len(blocks[side ^ stop.crosses].positions) // stop.portion.parts + 1
        slots = min(max(demand // _LEAST_REUSE, min(demand, _FEWEST_SLOTS), TILE), MOST_SLOTS)
        search.progress[side] = 0, 0, 0, -(-block.size // slots), int(state) >> 32, demand, 0


@inlined
def _refill(
    pool: Pool, progress: np.ndarray, negatives: int, vectors: np.ndarray, lanes: Lanes, state: Any
) -> Any:
    """Blocks are in order of popularity, so every n-th item makes a fair sample; the samples take turns."""
    progress[_FIRST] = (progress[_FIRST] + 1) % progress[_STRIDE]
    progress[_SLOTS], state = fill(pool, vectors, lanes, progress[_FIRST], progress[_STRIDE], state)
    progress[_LIFE], progress[_SPENT] = min(_PICKS * negatives * progress[_SLOTS], progress[_DEMAND]), 0
    return state


@inlined
def _sort_by_need(wanted: np.ndarray, order: np.ndarray) -> None:
    """Most first. Counting has no branches to mispredict."""
    for visit in range(_SORTED):
        place = np.uint32(0)
        for other in range(_SORTED):
            place += np.uint32(wanted[other] + np.uint32(other < visit)) > wanted[visit]
        order[place] = visit


@inlined
def _highest(
    scores: np.ndarray, slots: int, start: int, step: int, groups: int, best: Any
) -> tuple[Any, int]:
    """Lane by lane, of `best` and some groups of scores that go round the slots. Also gives where they end."""
    for _ in range(groups):
        best = keep_higher(scores, start, best)
        start += step
        if start >= slots:
            start -= slots
    return best, start


@inlined
def _pick(search: Search, pool: Pool, scores: np.ndarray, slots: int, start: int, picks: np.ndarray) -> None:
    """Deal the scores from `start` on, going round the slots, to a group of triplets at a time."""
    negatives, labels, empty = search.negatives, search.labels, np.uint32(len(pool.positions) - 1)
    if start + len(picks) * negatives > slots:
        for slot in range(GROUP):
            scores[np.uint32(slots + slot)] = scores[slot]
    for done in range(0, len(picks), GROUP):
        count, best = min(GROUP, len(picks) - done), lowest_scores()
        step, left = count if count < slots else 1, negatives
        if 2 * count <= GROUP < min(slots, negatives):
            # Few triplets would leave most lanes idle, so each takes several, and then the best of those.
            shares = GROUP // count
            best, start = _highest(scores, slots, start, shares * count, negatives // shares, best)
            store(search.leaders, 0, best)
            best, left = _highest(search.leaders[0], GROUP, 0, count, shares, best)[0], negatives % shares
        best, start = _highest(scores, slots, start, step, left, best)
        store_labels(labels, 0, best)
        for lane in range(count):
            picks[np.uint32(done + lane)] = pool.positions[min(labels[lane], empty)]


@inlined
def _search_block(
    search: Search, stop: Stop, side: int, held: np.ndarray, lanes: Lanes, visits: np.ndarray, state: Any
) -> Any:
    """Append the picks of up to _SORTED visits, whose users are rounded. Gives the next random state."""
    block, crosses = stop.second if side else stop.first, stop.crosses
    vectors = held[side * stop.second_row :][: block.size]
    pool, progress, negatives = search.pools[side], search.progress[side], search.negatives
    picked, wanted, places, order = progress[_PICKED], search.turns[0], search.turns[1], search.turns[2]
    for visit in range(_SORTED):
        can_draw = visit < len(visits) and visits[visit, 2 + 2 * side] < block.size
        wanted[visit], places[visit] = visits[visit, 2 + 2 * (side ^ crosses)] if can_draw else 0, picked
        picked += wanted[visit]
    progress[_PICKED] = picked
    _sort_by_need(wanted, order)

    for group in range(0, _SORTED, TOGETHER):
        members = order[group:]
        if wanted[members[0]] == 0:
            break
        if progress[_SPENT] >= progress[_LIFE]:
            state = _refill(pool, progress, negatives, vectors, lanes, state)
        slots = progress[_SLOTS]
        tiles = -(-slots // TILE)
        tile = progress[_SPENT] * tiles // progress[_LIFE]
        start, needed = tile * TILE, wanted[members[0]] * negatives
        if start + needed > slots:
            needed += tiles * TILE - slots  # the last tile is not full
        for _ in range(min(tiles, -(-needed // TILE))):
            score_tile(pool, tile, search.words, members, lanes, search.scores)
            tile = tile + 1 if tile + 1 < tiles else 0

        for member in range(TOGETHER):
            visit, scores = members[member], search.scores[member]
            if wanted[visit] == 0:
                break
            first_like = visits[visit, 1 + 2 * side]
            for like in range(first_like, first_like + visits[visit, 2 + 2 * side]):
                scores[pool.slots[block.positions[like]]] = np.nan
            _pick(search, pool, scores, slots, start, search.picks[side, places[visit] :][: wanted[visit]])
            progress[_SPENT] += min(slots, wanted[visit] * negatives)
    return state


@inlined
def harden(
    search: Search,
    stop: Stop,
    user_vectors: np.ndarray,
    held: np.ndarray,
    lanes: Lanes,
    visits: np.ndarray,
    negatives: np.ndarray,
    states: np.ndarray,
) -> None:
    """Replace the uniform negatives that were drawn for these visits. `states[0]` is the random state.

    A candidate that the user likes is passed over; where all of a triplet's are, it keeps its negative.
    """
    second_row = stop.second_row
    search.progress[0, _PICKED] = search.progress[1, _PICKED] = 0
    for start in range(0, len(visits), _SORTED):
        some = visits[start : start + _SORTED]
        for visit in range(len(some)):
            prefetch_row(user_vectors, visits[min(start + visit + _AHEAD, len(visits) - 1), 0], lanes)
            round_user(search.words, visit, load(user_vectors, some[visit, 0], lanes))
        for side in range(len(search.progress)):
            states[0] = _search_block(search, stop, side, held, lanes, some, states[0])

    left = right = 0
    for triplet in range(len(negatives)):
        in_second = negatives[triplet] >= second_row
        pick = search.picks[np.uint32(in_second), np.uint32(choose(in_second, right, left))]
        left, right = left + 1 - in_second, right + in_second
        if pick != NO_ITEM:
            negatives[triplet] = pick + in_second * second_row
