"""Drawing triplets from the two blocks that a rank holds.

A `row` counts through both blocks: the first has the rows from 0, the second those from `second_row`.
Indexes are unsigned where speed matters, because numba then leaves out its check for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from mpirank.data.blocks import NO_MORE_USERS, Block
from mpirank.jit.compiling import inlined, kernel
from mpirank.jit.draws import advance, below
from mpirank.jit.vectors import choose, prefetch_entry

_BATCH_CANDIDATES = 2**12  # so that a batch stays in the nearest caches
_VISITS_AHEAD = 6
_LAST_STAMP = 2**16 - 1

# Most hard-negative candidates come from a pool of recent uniform draws, each of which serves about this
# many triplets. Their vectors are then in cache, where scoring is several times faster.
_POOL_REUSE = 8
_POOL_SIZE = 1024  # 256 cost 1 to 2% of NDCG, and 8192 gained nothing


class Triplets(NamedTuple):
    users: np.ndarray
    positives: np.ndarray
    candidates: np.ndarray  # a row of negatives for each triplet


class Scratch(NamedTuple):
    state: np.ndarray  # the random state, the last stamp, and each pool's newest entry
    stamps: np.ndarray  # for each row, the stamp of the last visit whose user likes it
    pools: np.ndarray  # for each block, a ring of drawn rows; its length is a power of 2
    unliked: np.ndarray  # room for the rows that a user does not like


def make_buffers(block_size: int, most_pairs_of_a_user: int, negatives: int) -> tuple[Triplets, Scratch]:
    room = _BATCH_CANDIDATES + min(most_pairs_of_a_user, 2 * block_size)
    users, positives = np.zeros((2, room), np.uint32)
    pooled = max(min(_POOL_SIZE, 4 * block_size), 4 * negatives) if negatives > 1 else 1
    pools = np.zeros((2, 1 << (pooled - 1).bit_length()), np.uint32)
    stamps, unliked = np.zeros(2 * block_size, np.uint16), np.empty(2 * block_size, np.uint32)
    triplets = Triplets(users, positives, np.zeros((room, negatives), np.uint32))
    return triplets, Scratch(np.zeros(4, np.uint64), stamps, pools, unliked)


@inlined
def fresh_candidates(negatives: int) -> int:
    """How many of a triplet's candidates are new draws. They come first; the rest are from the pool."""
    return (negatives + _POOL_REUSE - 1) // _POOL_REUSE


@kernel
def plan_visits(first: Block, second: Block, second_row: int, scratch: Scratch, visits: np.ndarray) -> Any:
    """Fill the pools, and list in random order the users with a pair in either block. Gives their number.

    A visit is a user, then the start and the count of their pairs in each block.
    """
    state = scratch.state[0]
    for side in range(2):
        for entry in range(scratch.pools.shape[1]):
            state = advance(state)
            scratch.pools[side, entry] = side * second_row + below(state, second.size if side else first.size)
    count, left, right = np.uint32(0), np.uint32(0), np.uint32(0)
    while True:
        user = choose(first.users[left] < second.users[right], first.users[left], second.users[right])
        if user == NO_MORE_USERS:
            break
        next_left = np.uint32(left + (first.users[left] == user))
        next_right = np.uint32(right + (second.users[right] == user))
        state = advance(state)
        place = below(state, count + 1)
        for field in range(5):
            visits[count, field] = visits[place, field]
        visits[place, 0], visits[place, 1], visits[place, 3] = user, first.starts[left], second.starts[right]
        visits[place, 2] = first.starts[next_left] - first.starts[left]
        visits[place, 4] = second.starts[next_right] - second.starts[right]
        count, left, right = np.uint32(count + 1), next_left, next_right
    scratch.state[0] = state
    return count


@inlined
def _next_stamp(stamps: np.ndarray, stamp: Any) -> Any:
    if stamp < _LAST_STAMP:
        return np.uint16(stamp + 1)
    for row in range(len(stamps)):
        stamps[row] = 0
    return np.uint16(1)


@inlined
def _list_unliked(scratch: Scratch, stamp: Any, base: int, size: int) -> None:
    kept = base
    for row in range(base, base + size):
        scratch.unliked[np.uint32(kept)] = row
        kept += scratch.stamps[np.uint32(row)] != stamp


@inlined
def _draw_unliked(stamps: np.ndarray, stamp: Any, base: int, size: int, state: Any) -> tuple[Any, Any]:
    """Starts with the draw that `state` stands for."""
    row = np.uint32(base + below(state, size))
    while stamps[row] == stamp:
        state = advance(state)
        row = np.uint32(base + below(state, size))
    return row, state


@inlined
def _draw_pooled(
    scratch: Scratch, stamp: Any, base: int, size: int, state: Any, candidates: np.ndarray
) -> Any:
    side, mask = np.uint32(base > 0), np.uint32(scratch.pools.shape[1] - 1)
    fresh, newest = fresh_candidates(len(candidates)), np.uint32(scratch.state[2 + side])
    for candidate in range(fresh):
        state, newest = advance(state), np.uint32(newest + 1)
        # The pool gets the draw even if this user rejects it, or it would be short of popular items.
        scratch.pools[side, newest & mask] = base + below(state, size)
        candidates[candidate], state = _draw_unliked(scratch.stamps, stamp, base, size, state)
    scratch.state[2 + side], state, stand_in = newest, advance(state), candidates[0]
    entry = below(state, mask + 1)
    for candidate in range(fresh, len(candidates)):
        pooled = scratch.pools[side, np.uint32(entry + candidate) & mask]
        candidates[np.uint32(candidate)] = choose(scratch.stamps[pooled] == stamp, stand_in, pooled)
    return state


@kernel
def draw_triplets(
    first: Block,
    second: Block,
    second_row: int,
    crosses: bool,
    visits: np.ndarray,
    scratch: Scratch,
    triplets: Triplets,
) -> tuple[int, int]:
    """Fill a batch from the first visits. Gives the visits used and the triplets drawn.

    Each pair is a positive once, unless its user likes the whole block that the negative must come from.
    """
    users, positives, candidates = triplets
    state, stamp, negatives = scratch.state[0], np.uint16(scratch.state[1]), candidates.shape[1]
    drawn = visit = 0
    while visit < len(visits) and drawn < max(_BATCH_CANDIDATES // negatives, 256):
        ahead = min(visit + _VISITS_AHEAD, len(visits) - 1)
        prefetch_entry(first.positions, visits[ahead, 1])
        prefetch_entry(second.positions, visits[ahead, 3])
        user, first_start, first_count = visits[visit, 0], visits[visit, 1], visits[visit, 2]
        second_start, second_count = visits[visit, 3], visits[visit, 4]
        visit, stamp = visit + 1, _next_stamp(scratch.stamps, stamp)

        # Shuffle the positives of both blocks together as they are copied.
        count = first_count + second_count
        for pair in range(count):
            if pair < first_count:
                row = first.positions[np.uint32(first_start + pair)]
            else:
                row = np.uint32(second_row + second.positions[np.uint32(second_start + pair - first_count)])
            scratch.stamps[row] = stamp
            state = advance(state)
            place = np.uint32(drawn + below(state, pair + 1))
            positives[np.uint32(drawn + pair)] = positives[place]
            positives[place] = row

        # Rejection would be slow, or endless, for a user who likes most of a block.
        crowded = 2 * first_count >= first.size or 2 * second_count >= second.size
        if crowded:
            _list_unliked(scratch, stamp, 0, first.size)
            _list_unliked(scratch, stamp, second_row, second.size)

        for pair in range(drawn, drawn + count):
            positive, triplet = positives[np.uint32(pair)], np.uint32(drawn)
            in_second = (positive >= second_row) != crosses
            base, size = choose(in_second, second_row, 0), choose(in_second, second.size, first.size)
            if crowded:
                size -= second_count if in_second else first_count
                if size == 0:
                    continue
                for candidate in range(negatives):
                    state = advance(state)
                    candidates[triplet, candidate] = scratch.unliked[base + below(state, size)]
            elif negatives == 1:
                state = advance(state)
                candidates[triplet, 0], state = _draw_unliked(scratch.stamps, stamp, base, size, state)
            else:
                state = _draw_pooled(scratch, stamp, base, size, state, candidates[triplet])
            users[triplet], positives[triplet] = user, positive
            drawn += 1
    scratch.state[0], scratch.state[1] = state, stamp
    return visit, drawn
