"""A block's candidates for hard negatives, rounded to 8 bits and laid out to be scored as a matrix product.

A candidate has a *slot*. A *tile* is the words of TILE candidates, transposed: a row for each word and a column for
each candidate. Their scores then come out side by side, with no sum across a register.
"""

from typing import Any, NamedTuple

import numpy as np

from mpirank.jit.compiling import inlined
from mpirank.jit.draws import advance, below
from mpirank.jit.rough import LABELS, LEVELS, WORD, add_products, store_rounded, store_scores
from mpirank.jit.vectors import GROUP, Lanes, load, padded_zeros, prefetch_row

TILE = 2 * GROUP
TOGETHER = 4  # users scored at a time: each load of a tile must serve several to keep the multipliers busy
MOST_SLOTS = LABELS - TILE  # in a smaller pool, a user with many pairs meets the same few negatives
NO_ITEM = np.uint32(2**32 - 1)

_TILE_LANES = (0,) * (TILE // GROUP)
_USER_ZERO = (
    LEVELS + 1
)  # the instructions want one side without a sign, so users' numbers are shifted by this
_AHEAD = 6


class Pool(NamedTuple):
    tiles: np.ndarray  # each has a row for each word, and then one of sums that undo the users' shift
    units: np.ndarray  # what a step of each candidate stands for; a row for each tile
    positions: np.ndarray  # in the block, of each slot's item. The last slot is never filled, and has NO_ITEM
    slots: np.ndarray  # of each position; the last slot for an item that is not in the pool
    words: np.ndarray  # room for one vector


def make_pool(block_size: int, width: int) -> Pool:
    tiles = -(-min(block_size, MOST_SLOTS) // TILE)
    return Pool(
        padded_zeros(tiles * (width // WORD + 1), TILE, np.int32),
        padded_zeros(tiles, TILE),
        np.full(tiles * TILE + 1, NO_ITEM),
        np.full(block_size, tiles * TILE, np.uint16),
        np.zeros(width // WORD, np.int32),
    )


@inlined
def fill(
    pool: Pool, vectors: np.ndarray, lanes: Lanes, first: int, stride: int, state: Any
) -> tuple[int, Any]:
    """Take in the block's vectors at `first::stride`, in random order. Gives their number and the random state."""
    tiles, units, positions, slots, words = pool
    count, word_count = 0, len(lanes) * GROUP // WORD
    for position in positions:
        if position != NO_ITEM:
            slots[position] = len(positions) - 1
    for position in range(first, len(vectors), stride):
        state = advance(state)
        place = below(state, count + 1)
        positions[count] = positions[place]
        positions[place] = position
        count += 1
    for slot in range(count):
        prefetch_row(vectors, positions[min(slot + _AHEAD, count - 1)], lanes)
        slots[positions[slot]] = slot
        tile, column = np.uint32(slot // TILE), np.uint32(slot % TILE)
        units[tile, column], total = store_rounded(words, 0, load(vectors, positions[slot], lanes), 0)
        top = np.uint32(tile * (word_count + 1))
        for word in range(word_count):
            tiles[np.uint32(top + word), column] = words[word]
        tiles[np.uint32(top + word_count), column] = -_USER_ZERO * total
    return count, state


@inlined
def round_user(words: np.ndarray, row: int, vector: Any) -> None:
    """Its unit is left out, since that scales all of a user's scores alike."""
    store_rounded(words, row * words.shape[1], vector, _USER_ZERO)


@inlined
def score_tile(
    pool: Pool, tile: int, words: np.ndarray, rows: np.ndarray, lanes: Lanes, scores: np.ndarray
) -> None:
    """Score the users at TOGETHER rows of `words`, each into a row of `scores`, with slots for labels."""
    a, b, c, d = rows[0], rows[1], rows[2], rows[3]
    word_count = len(lanes) * GROUP // WORD
    top, slot, length = tile * (word_count + 1), tile * TILE, scores.shape[1]
    sum_a = sum_b = sum_c = sum_d = load(pool.tiles, top + word_count, _TILE_LANES)
    for word in range(word_count):
        items = load(pool.tiles, top + word, _TILE_LANES)
        sum_a = add_products(sum_a, words[a, word], items)
        sum_b = add_products(sum_b, words[b, word], items)
        sum_c = add_products(sum_c, words[c, word], items)
        sum_d = add_products(sum_d, words[d, word], items)
    units = load(pool.units, tile, _TILE_LANES)
    store_scores(scores, slot, sum_a, units, slot)
    store_scores(scores, length + slot, sum_b, units, slot)
    store_scores(scores, 2 * length + slot, sum_c, units, slot)
    store_scores(scores, 3 * length + slot, sum_d, units, slot)
