"""Adding a sparse term to the scores of one block of items, so that the best k stay exact.

The term is never negative, but for a user's own items. So an item outside a query's best k by dot product can
only enter its list if the term lifts it from the k-th dot product to the list's threshold. Few are left to score.
"""

from typing import Any, NamedTuple

import numpy as np

from mpirank.jit.compiling import inlined, kernel
from mpirank.jit.dots import row_dot
from mpirank.jit.heaps import offer, threshold

_DONE = np.float32(-1)  # in place of an item's sum: it is scored already, or barred
_FIRST_PART = np.float32(0.25)  # of the highest sum; scoring those above it first raises the threshold soon


class Rows(NamedTuple):
    """A list of items for each query."""

    offsets: np.ndarray
    items: np.ndarray


class GraphBlock(NamedTuple):
    """The entries of the graph that lead to one block, by their source."""

    starts: np.ndarray  # for each of all the items
    targets: np.ndarray  # within the block
    weights: np.ndarray


@inlined
def _add_rows(sources: Rows, query: int, graph: GraphBlock, sums: np.ndarray, touched: np.ndarray) -> Any:
    """Gives how many items were touched. The order of the sums is that of the sources, on any ranks."""
    count = np.uint32(0)
    for source in sources.items[sources.offsets[query] : sources.offsets[query + 1]]:
        for entry in range(graph.starts[np.uint32(source)], graph.starts[np.uint32(source + 1)]):
            item = graph.targets[np.uint64(entry)]
            touched[count] = item
            count = np.uint32(count + (sums[item] == 0))
            sums[item] += graph.weights[np.uint64(entry)]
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
    sure: tuple,
    block: tuple,
    room: tuple,
    heaps: np.ndarray,
) -> None:
    """Offer a block's items to each query's heap.

    `queries` has their vectors, their scales, and a bound on the dot product of any item that is not `sure`.
    `sure` has items that are scored in any case, with what each gains besides. They may also be barred.
    """
    vectors, scales, bounds = queries
    (sure_rows, gains), (first, item_vectors, eligible, graph), (sums, touched) = sure, block, room
    for query in range(len(heaps)):
        count, vector, scale = (
            _add_rows(sources, query, graph, sums, touched),
            vectors[query],
            scales[query],
        )
        for entry in range(sure_rows.offsets[query], sure_rows.offsets[query + 1]):
            item = np.uint64(sure_rows.items[entry] - first)
            if item < np.uint64(len(sums)) and eligible[item]:
                score = row_dot(vector, item_vectors[item]) + scale * sums[item] + gains[entry]
                offer(heaps, query, score, sure_rows.items[entry])
        _mark(sure_rows, query, first, sums, _DONE)
        _mark(barred, query, first, sums, _DONE)

        highest, least = np.float32(0), threshold(heaps[query, 0])
        for place in touched[:count]:
            highest = max(highest, sums[place])
        for floor in (_FIRST_PART * highest, np.float32(0)):
            for place in touched[:count]:
                total = sums[place]
                if total > floor and bounds[query] + scale * total >= least and eligible[place]:
                    score = row_dot(vector, item_vectors[place]) + scale * total
                    offer(heaps, query, score, first + np.int64(place))
                    least, sums[place] = threshold(heaps[query, 0]), _DONE
        for place in touched[:count]:
            sums[place] = 0
        _mark(sure_rows, query, first, sums, np.float32(0))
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
