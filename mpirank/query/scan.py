"""Scoring queries against one block of a catalogue and keeping the best, in one pass.

Scores stay in registers and are compared there with each query's threshold. Every score is summed in the same
order, so a list does not depend on the rank count or the batch, and equal vectors tie exactly.
"""

import numpy as np

from mpirank.jit.compiling import allocating_kernel, inlined
from mpirank.jit.cpu import target
from mpirank.jit.heaps import offer, threshold
from mpirank.jit.vectors import GROUP, Lanes, at_least, load, lowest_bit, store, zeros

# Six queries by one tile of items must fit in the vector registers.
TILE = GROUP * (4 if "avx512f" in target()[1] else 1)
_QUERIES_AT_A_TIME = 192

_ROUNDING = np.float32(1.001)


@inlined
def _score_one(
    queries: np.ndarray, a: int, tiles: np.ndarray, tile: int, lanes: Lanes, scores: np.ndarray
) -> None:
    factors, total = queries.shape[1], zeros(tiles, lanes)
    for factor in range(factors):
        total = total + queries[a, factor] * load(tiles, tile * factors + factor, lanes)
    store(scores, 0, total)


@inlined
def _score_six(
    queries: np.ndarray, rows: np.ndarray, tiles: np.ndarray, tile: int, lanes: Lanes, scores: np.ndarray
) -> None:
    """Each load of the tile serves six queries, which is what it takes to keep the multipliers busy."""
    a, b, c, d, e, f = rows[0], rows[1], rows[2], rows[3], rows[4], rows[5]
    factors = queries.shape[1]
    sum_a = sum_b = sum_c = sum_d = sum_e = sum_f = zeros(tiles, lanes)
    for factor in range(factors):
        items = load(tiles, tile * factors + factor, lanes)
        sum_a = sum_a + queries[a, factor] * items
        sum_b = sum_b + queries[b, factor] * items
        sum_c = sum_c + queries[c, factor] * items
        sum_d = sum_d + queries[d, factor] * items
        sum_e = sum_e + queries[e, factor] * items
        sum_f = sum_f + queries[f, factor] * items
    store(scores, 0, sum_a)
    store(scores, 1, sum_b)
    store(scores, 2, sum_c)
    store(scores, 3, sum_d)
    store(scores, 4, sum_e)
    store(scores, 5, sum_f)


@allocating_kernel
def scan(
    queries: np.ndarray,
    barred: tuple[np.ndarray, np.ndarray],
    first_index: int,
    block: tuple[np.ndarray, ...],
    lanes: Lanes,
    heaps: np.ndarray,
) -> None:
    """Offer a block's items to each query's heap, but for those in the query's row of `barred`."""
    barred_offsets, barred_items = barred
    tiles, reaches, indexes, places, scales = block
    factors = queries.shape[1]
    batch = min(len(queries), _QUERIES_AT_A_TIME)
    masks = np.zeros((batch, len(reaches)), np.int64)  # a bit for each barred item
    thresholds, lengths = np.empty(batch, np.float32), np.empty(batch, np.float32)
    active = np.zeros(batch + 6, np.uint32)
    scores = np.empty((6, TILE), np.float32)

    for start in range(0, len(queries), _QUERIES_AT_A_TIME):
        count = min(batch, len(queries) - start)
        own = queries[start:]
        for slot in range(count):
            squares = 0.0
            for factor in range(factors):
                squares += (own[slot, factor] * scales[factor]) ** 2
            active[slot], lengths[slot] = slot, np.sqrt(squares) * _ROUNDING
            thresholds[slot] = threshold(heaps[start + slot, 0])
        _toggle(masks, barred_offsets[start : start + count + 1], barred_items, first_index, places)

        remaining = count
        for tile in range(len(reaches)):
            # Tiles come longest vectors first, so a query that this one cannot reach is finished.
            kept = 0
            for slot in active[:remaining]:
                active[kept] = slot
                kept += lengths[slot] * reaches[tile] >= thresholds[slot]
            remaining = kept
            if remaining == 0 or reaches[tile] < 0:
                break
            for group in range(0, remaining, 6):
                members = min(6, remaining - group)
                if members == 1:
                    _score_one(own, active[group], tiles, tile, lanes, scores)
                else:
                    _score_six(own, active[group:], tiles, tile, lanes, scores)
                for member in range(members):
                    slot = active[group + member]
                    passed = at_least(load(scores, member, lanes), thresholds[slot])
                    if passed:
                        passed &= ~masks[slot, tile]
                    while passed:
                        lane = lowest_bit(passed)
                        if indexes[tile * TILE + lane] >= 0:
                            offer(heaps, start + slot, scores[member, lane], indexes[tile * TILE + lane])
                            thresholds[slot] = threshold(heaps[start + slot, 0])
                        passed &= passed - 1 & at_least(load(scores, member, lanes), thresholds[slot])
        _toggle(masks, barred_offsets[start : start + count + 1], barred_items, first_index, places)
        for slot in range(len(active)):
            active[slot] = 0  # a short group reads past `remaining`, and the next batch may be smaller


@inlined
def _toggle(
    masks: np.ndarray, offsets: np.ndarray, items: np.ndarray, first_index: int, places: np.ndarray
) -> None:
    for slot in range(len(offsets) - 1):
        for pair in range(offsets[slot], offsets[slot + 1]):
            local = np.uint64(items[np.uint64(pair)] - first_index)
            if local < np.uint64(len(places)) and places[local] >= 0:
                place = np.uint32(places[local])
                masks[slot, place // TILE] ^= 1 << place % TILE
