"""Drawing triplets from the two blocks that a rank holds.

A `row` counts through both blocks: the first has the rows from 0, the second those from `second_row`.
Indexes are unsigned where speed matters, because numba then leaves out its check for negative ones.
"""

from typing import Any, NamedTuple

import numpy as np

from mpirank.data.blocks import Block
from mpirank.jit.compiling import inlined, kernel
from mpirank.jit.draws import advance, below, mixed
from mpirank.jit.vectors import choose, prefetch_entry

_BATCH = 2**12  # triplets, so that a batch stays in the nearest caches
_VISITS_AHEAD = 6
_LAST_STAMP = 2**16 - 1
_RUN, _RUNS_A_SLAB = 2**13, 16
SLAB = _RUN * _RUNS_A_SLAB  # users


class Portion(NamedTuple):
    """One of some random parts of the users. Those with one key make up all the users."""

    part: int
    parts: int
    key: np.uint64


EVERYONE = Portion(0, 1, np.uint64(0))


class Stop(NamedTuple):
    """A rank's pairs in the two blocks that it holds at a stop on the ring."""

    first: Block
    second: Block
    first_weights: np.ndarray  # of the block's pairs; empty where all weigh 1
    second_weights: np.ndarray
    second_row: int
    crosses: bool  # whether a negative comes from the other block than its positive
    portion: Portion = EVERYONE


class Triplets(NamedTuple):
    users: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray
    weights: np.ndarray


class Scratch(NamedTuple):
    state: np.ndarray  # the random state and the last stamp
    stamps: np.ndarray  # for each row, the stamp of the last visit whose user likes it
    unliked: np.ndarray  # room for the rows that a user does not like


def make_buffers(block_size: int, most_pairs_of_a_user: int) -> tuple[Triplets, Scratch]:
    room = _BATCH + min(most_pairs_of_a_user, 2 * block_size)
    users, positives, negatives = np.zeros((3, room), np.uint32)
    stamps, unliked = np.zeros(2 * block_size, np.uint16), np.empty(2 * block_size, np.uint32)
    triplets = Triplets(users, positives, negatives, np.ones(room, np.float32))
    return triplets, Scratch(np.zeros(2, np.uint64), stamps, unliked)


def slabs_of(user_count: int, state: np.uint64) -> list[np.ndarray]:
    """Deal runs of users at random into slabs. A slab has a row for each run: its first user, and its end.

    Users are shuffled within a slab only, so that few vectors and pairs are in use at a time, and spilled ones
    are read in long pieces.
    """
    if user_count <= SLAB:
        return [np.array([[0, user_count]], np.uint32)]
    firsts = np.random.default_rng(state).permutation(np.arange(0, user_count, _RUN, dtype=np.uint32))
    slabs = map(np.sort, np.array_split(firsts, -(-len(firsts) // _RUNS_A_SLAB)))
    return [np.column_stack([slab, slab + _RUN]) for slab in slabs]


@kernel
def plan_visits(stop: Stop, slab: np.ndarray, scratch: Scratch, visits: np.ndarray) -> Any:
    """List in random order the users of the slab and the portion that have a pair in either block.

    Gives their number. A visit is a user, then the start and the count of their pairs in each block.
    """
    first, second, state = stop.first, stop.second, scratch.state[0]
    part, parts, key = stop.portion
    count = np.uint32(0)
    for run in range(len(slab)):
        left = np.uint32(np.searchsorted(first.users, slab[run, 0]))
        right = np.uint32(np.searchsorted(second.users, slab[run, 0]))
        while True:
            user = choose(first.users[left] < second.users[right], first.users[left], second.users[right])
            if user >= slab[run, 1]:
                break
            next_left = np.uint32(left + (first.users[left] == user))
            next_right = np.uint32(right + (second.users[right] == user))
            if parts > 1 and below(mixed(key + user), parts) != part:
                left, right = next_left, next_right
                continue
            state = advance(state)
            place = below(state, count + 1)
            for field in range(5):
                visits[count, field] = visits[place, field]
            visits[place, 0] = user
            visits[place, 1], visits[place, 3] = first.starts[left], second.starts[right]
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
    while True:
        state = advance(state)
        row = np.uint32(base + below(state, size))
        if stamps[row] != stamp:
            return row, state


@kernel
def draw_triplets(stop: Stop, visits: np.ndarray, scratch: Scratch, triplets: Triplets) -> tuple[int, int]:
    """Fill a batch from the first visits, with uniform negatives. Gives the visits used and the triplets drawn.

    Each pair is a positive once, unless its user likes the whole block that the negative must come from.
    """
    first, second, first_weights, second_weights, second_row, crosses, _ = stop
    users, positives, negatives, weights = triplets
    state, stamp = scratch.state[0], np.uint16(scratch.state[1])
    weighted = len(first_weights) + len(second_weights) > 0
    drawn = visit = 0
    while visit < len(visits) and drawn < _BATCH:
        ahead = min(visit + _VISITS_AHEAD, len(visits) - 1)
        prefetch_entry(first.positions, visits[ahead, 1])
        prefetch_entry(second.positions, visits[ahead, 3])
        user, first_start, first_count = visits[visit, 0], visits[visit, 1], visits[visit, 2]
        second_start, second_count = visits[visit, 3], visits[visit, 4]
        visit, stamp = visit + 1, _next_stamp(scratch.stamps, stamp)

        # Shuffle the positives of both blocks together as they are copied.
        count = first_count + second_count
        for pair in range(count):
            in_first = pair < first_count
            at = np.uint32(first_start + pair if in_first else second_start + pair - first_count)
            row = first.positions[at] if in_first else np.uint32(second_row + second.positions[at])
            scratch.stamps[row] = stamp
            state = advance(state)
            last, place = np.uint32(drawn + pair), np.uint32(drawn + below(state, pair + 1))
            positives[last] = positives[place]
            positives[place] = row
            if weighted:
                weights[last] = weights[place]
                weights[place] = first_weights[at] if in_first else second_weights[at]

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
                state = advance(state)
                negatives[triplet] = scratch.unliked[base + below(state, size)]
                positives[triplet], weights[triplet] = positive, weights[np.uint32(pair)]
            else:
                negatives[triplet], state = _draw_unliked(scratch.stamps, stamp, base, size, state)
            users[triplet] = user
            drawn += 1
    scratch.state[0], scratch.state[1] = state, stamp
    return visit, drawn
