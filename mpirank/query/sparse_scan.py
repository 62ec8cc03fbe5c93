"""Adding a sparse term to the scores of one block of items, so that the best k stay exact.

An item outside a query's best k by dot product can only enter its list if the term takes it from the k-th dot
product to the list's threshold. Unless negative weights have pulled that threshold down, few are left to score.
"""

from typing import Any, NamedTuple

import numpy as np

from mpirank.jit.compiling import inlined, kernel
from mpirank.jit.dots import row_dot
from mpirank.jit.heaps import offer, threshold

# Which items a pass looks at for a query: those with a sum above 0, all or none.
LIFTED, EVERY, NONE = range(3)
_NEARLY_ZERO = np.finfo(np.float32).tiny  # for a sum that cancels out, since 0 is for an item not yet touched
_DONE = np.float32(-np.inf)  # in place of an item's sum: it is scored already, or barred
_FIRST_PART = np.float32(0.25)  # of the highest sum; scoring those above it first raises the threshold soon


class Rows(NamedTuple):
    """A list of items for each query."""

    offsets: np.ndarray
    items: np.ndarray
    weights: np.ndarray  # of the items; empty where all weigh 1


class GraphBlock(NamedTuple):
    """The entries of the graph that lead to one block, by their source."""

    starts: np.ndarray  # for each of all the items
    targets: np.ndarray  # within the block
    weights: np.ndarray


@inlined
def _add_rows(sources: Rows, query: int, graph: GraphBlock, sums: np.ndarray, touched: np.ndarray) -> Any:
    """Gives how many items were touched. The order of the sums is that of the sources, on any ranks."""
    count = np.uint32(0)
    for pair in range(sources.offsets[query], sources.offsets[query + 1]):
        source, weight = sources.items[pair], sources.weights[pair] if len(sources.weights) else np.float32(1)
        for entry in range(graph.starts[np.uint32(source)], graph.starts[np.uint32(source + 1)]):
            item = graph.targets[np.uint64(entry)]
            touched[count] = item
            count = np.uint32(count + (sums[item] == 0))
            total = sums[item] + weight * graph.weights[np.uint64(entry)]
            sums[item] = total if total != 0 else _NEARLY_ZERO
    return count


@inlined
def _mark(rows: Rows, query: int, first: int, sums: np.ndarray, value: Any) -> None:
    for item in rows.items[rows.offsets[query] : rows.offsets[query + 1]]:
        if np.uint64(item - first) < np.uint64(len(sums)):
            sums[np.uint32(item - first)] = value


@kernel
def rescore(
    queries: tuple,
    sources: Rows,
    barred: Rows,
    sure: Rows,
    best: np.ndarray,
    block: tuple,
    room: tuple,
    heaps: np.ndarray,
) -> None:
    """Offer a block's items to each query's heap.

    `queries` has their vectors, their scales, the last dot product of `best`, which items to look at, and a
    dot product's error for a unit query.
    The items in `sure` are scored in any case: its rows with their weights as gains, and the query's `best`.
    """
    vectors, scales, lasts, looks, slack = queries
    (first, item_vectors, eligible, graph), (sums, touched) = block, room
    for query in range(len(heaps)):
        if looks[query] == NONE:
            continue
        vector, scale, lowest = vectors[query], scales[query], np.float32(0)
        count = _add_rows(sources, query, graph, sums, touched)
        if looks[query] == EVERY:
            count, lowest = np.uint32(len(sums)), _DONE
            for place in range(len(sums)):
                touched[place] = place
        for entry in range(sure.offsets[query], sure.offsets[query + 1]):
            item = np.uint64(sure.items[entry] - first)
            if item < np.uint64(len(sums)) and eligible[item]:
                score = row_dot(vector, item_vectors[item]) + scale * sums[item] + sure.weights[entry]
                offer(heaps, query, score, sure.items[entry])
        for index in best[query]:
            item = np.uint64(index - first)
            if item < np.uint64(len(sums)) and eligible[item]:
                offer(heaps, query, row_dot(vector, item_vectors[item]) + scale * sums[item], index)
                sums[item] = _DONE
        _mark(sure, query, first, sums, _DONE)
        _mark(barred, query, first, sums, _DONE)

        bound = np.float32(lasts[query] + slack * np.sqrt(np.float64(row_dot(vector, vector))))
        bound = bound if best[query, -1] >= 0 else np.float32(-np.inf)
        highest, least = np.float32(0), threshold(heaps[query, 0])
        for place in touched[:count]:
            highest = max(highest, sums[place])
        for floor in (_FIRST_PART * highest, lowest):
            for place in touched[:count]:
                total = sums[place]
                if total > floor and bound + scale * total >= least and eligible[place]:
                    score = row_dot(vector, item_vectors[place]) + scale * total
                    offer(heaps, query, score, first + np.int64(place))
                    least, sums[place] = threshold(heaps[query, 0]), _DONE
        for place in touched[:count]:
            sums[place] = 0
        for index in best[query]:
            if np.uint64(index - first) < np.uint64(len(sums)):
                sums[index - first] = 0
        _mark(sure, query, first, sums, np.float32(0))
        _mark(barred, query, first, sums, np.float32(0))


@kernel
def sums_at(
    sources: Rows, wanted: Rows, first: int, graph: GraphBlock, room: tuple, found: np.ndarray
) -> None:
    """For the wanted items that are in this block, add the sum of the query's rows of the graph to `found`."""
    sums, touched = room
    for query in range(len(sources.offsets) - 1):
        count = _add_rows(sources, query, graph, sums, touched)
        for entry in range(wanted.offsets[query], wanted.offsets[query + 1]):
            if np.uint64(wanted.items[entry] - first) < np.uint64(len(sums)):
                found[entry] += sums[wanted.items[entry] - first]  # `sums` may reach into the next block
        for place in touched[:count]:
            sums[place] = 0
