"""Drawing triplets from the two blocks that a rank holds.

A `row` counts through both blocks: the first has the rows from 0, the second those from `second_row`.
"""

from typing import NamedTuple

import numpy as np

from mpirank.data.blocks import NO_MORE_USERS, Block
from mpirank.jit.compiling import kernel
from mpirank.jit.draws import advance, below
from mpirank.jit.vectors import choose, prefetch_entry

_BATCH_CANDIDATES = 2**12  # so that a batch stays in the nearest caches
_VISITS_AHEAD = 6
_LAST_STAMP = 2**16 - 1
# Hard negatives come from a small pool of uniform draws, each of which serves about this many triplets
# before it is replaced. Their vectors are then in cache, where scoring is several times faster.
POOL_REUSE = 8


class Triplets(NamedTuple):
    users: np.ndarray
    positives: np.ndarray
    candidates: np.ndarray  # a row of negatives for each triplet


class Scratch(NamedTuple):
    state: np.ndarray  # the random state, the last stamp, and each pool's oldest entry
    stamps: np.ndarray  # for each row, the stamp of the last visit whose user likes it
    pools: np.ndarray  # for each block, a ring of drawn rows
    unliked: np.ndarray  # room for the rows that a user does not like


def make_buffers(block_size: int, most_pairs_of_a_user: int, negatives: int) -> tuple[Triplets, Scratch]:
    room = _BATCH_CANDIDATES + min(most_pairs_of_a_user, 2 * block_size)
    triplets = Triplets(
        np.zeros(room, np.uint32), np.zeros(room, np.uint32), np.zeros((room, negatives), np.uint32)
    )
    pools = np.zeros((2, max(256, 4 << (negatives - 1).bit_length())), np.uint32)
    rows = 2 * block_size
    return triplets, Scratch(
        np.zeros(4, np.uint64), np.zeros(rows, np.uint16), pools, np.empty(rows, np.uint32)
    )


@kernel
def plan_visits(first: Block, second: Block, second_row: int, scratch: Scratch, visits: np.ndarray) -> int:
    """List, in random order, the users with a pair in either block. Gives their number.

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
        visits[place, 0] = user
        visits[place, 1], visits[place, 2] = first.starts[left], first.starts[next_left] - first.starts[left]
        visits[place, 3], visits[place, 4] = (
            second.starts[right],
            second.starts[next_right] - second.starts[right],
        )
        count, left, right = np.uint32(count + 1), next_left, next_right
    scratch.state[0] = state
    return count  # type: ignore[return-value]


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
    stamps, pools, unliked = scratch.stamps, scratch.pools, scratch.unliked
    state, stamp = scratch.state[0], np.uint16(scratch.state[1])
    negatives, pool_mask = candidates.shape[1], np.uint32(pools.shape[1] - 1)
    goal = max(_BATCH_CANDIDATES // negatives, 256)
    drawn = visit = 0
    while visit < len(visits) and drawn < goal:
        ahead = min(visit + _VISITS_AHEAD, len(visits) - 1)
        prefetch_entry(first.positions, visits[ahead, 1])
        prefetch_entry(second.positions, visits[ahead, 3])
        user, first_start, first_count = visits[visit, 0], visits[visit, 1], visits[visit, 2]
        second_start, second_count = visits[visit, 3], visits[visit, 4]
        visit += 1
        if stamp == _LAST_STAMP:
            for row in range(len(stamps)):
                stamps[row] = 0
            stamp = np.uint16(0)
        stamp = np.uint16(stamp + 1)

        # Shuffle the positives of both blocks together as they are copied.
        count = first_count + second_count
        for pair in range(count):
            if pair < first_count:
                row = first.positions[np.uint32(first_start + pair)]
            else:
                row = np.uint32(second_row + second.positions[np.uint32(second_start + pair - first_count)])
            stamps[row] = stamp
            state = advance(state)
            place = np.uint32(drawn + below(state, pair + 1))
            positives[np.uint32(drawn + pair)] = positives[place]
            positives[place] = row

        # Rejection would be slow, or endless, for a user who likes most of a block.
        crowded = 2 * first_count >= first.size or 2 * second_count >= second.size
        if crowded:
            for side in range(2):
                kept = side * second_row
                for row in range(kept, kept + (second.size if side else first.size)):
                    unliked[kept] = row
                    kept += stamps[row] != stamp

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
                    candidates[triplet, candidate] = unliked[base + below(state, size)]
            elif negatives == 1:
                while True:
                    state = advance(state)
                    row = np.uint32(base + below(state, size))
                    if stamps[row] != stamp:
                        break
                candidates[triplet, 0] = row
            else:
                side = np.uint32(in_second)
                entry = np.uint32(scratch.state[2 + side])
                for _ in range(-(-negatives // POOL_REUSE)):
                    state = advance(state)
                    entry = np.uint32(entry + 1)
                    pools[side, entry & pool_mask] = base + below(state, size)
                scratch.state[2 + side] = entry
                state = advance(state)
                entry, found = below(state, pool_mask + 1), np.uint32(0)
                while found < negatives:
                    row = pools[side, entry & pool_mask]
                    candidates[triplet, found] = row
                    entry = np.uint32(entry + 1)
                    if stamps[row] != stamp:
                        found = np.uint32(found + 1)
            users[triplet], positives[triplet] = user, positive
            drawn += 1
    scratch.state[0], scratch.state[1] = state, stamp
    return visit, drawn
