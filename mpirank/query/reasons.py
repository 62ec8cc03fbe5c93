"""Why an item is listed: the user's own items that count most for it, and the parts of its score."""

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs
from mpirank.jit.compiling import kernel
from mpirank.jit.dots import row_dot
from mpirank.jit.heaps import EMPTY, offer, unpack
from mpirank.methods import METHODS
from mpirank.methods.folding import item_rows, runs_of
from mpirank.methods.trainer import SparseTerm
from mpirank.query.scores import graph_part, term_of
from mpirank.query.topk import lengths_of
from mpirank.query.users import UNKNOWN_USER, QueryUsers

_REASONS = 3


def reasons(comm: Comm, model: Model, asked: QueryUsers, listed: Pairs) -> np.ndarray:
    """Collective. For each listed pair, a row of its user's items, the weightiest first and ending in -1.

    An item's share of the sparse term is exact. Its share of the user's vector is the vector that it would
    give alone, scaled so that the sum of those is as long as the user's.
    """
    heaps, method = np.full((len(listed), _REASONS), EMPTY), METHODS[model.settings.method]
    if not method.personal:
        return unpack(heaps)[0]
    seen, emphasis = asked.seen, asked.emphasis()
    emphasis = np.ones(len(seen), np.float32) if emphasis is None else emphasis
    term = term_of(comm, model, seen) or SparseTerm(np.zeros(len(asked), np.float32))
    gains = np.zeros(len(seen), np.float32) if term.own is None else term.own
    slots = np.zeros(len(model.seen.items), np.int32)
    for rows, span, run in runs_of(comm, seen):
        items, places = np.unique(run.items, return_inverse=True)
        each_alone_then_none = Pairs(np.append(np.arange(len(items) + 1), len(items)), items)
        alone = method.trainer.fold_in(comm, model, each_alone_then_none)
        lengths = lengths_of(asked.vectors[rows] - alone[-1])
        graph = tuple(
            np.ascontiguousarray(model.seen.items.share.fetch(comm, one, items)) for one in model.graph
        )
        entries = listed.rows(rows.start, rows.stop)
        _weigh(
            (run.offsets, run.items, places, emphasis[span], gains[span]),
            (lengths, term.scales[rows], alone - alone[-1], *graph),
            (entries.offsets, entries.items, *item_rows(comm, model, model.item_vectors, entries.items)),
            (slots, np.empty(len(entries), np.float32), np.empty(alone.shape[1], np.float32)),
            heaps[listed.offsets[rows.start] : listed.offsets[rows.stop]],
        )
    return unpack(heaps)[0]


@kernel
def _weigh(own: tuple, about: tuple, listed: tuple, room: tuple, heaps: np.ndarray) -> None:
    (offsets, items, places, emphasis, gains), (lengths, scales, pulls, neighbors, weights) = own, about
    (starts, targets, table, target_places), (slots, shares, total) = listed, room
    for user in range(len(lengths)):
        for factor in range(len(total)):
            total[factor] = 0
        for pair in range(offsets[user], offsets[user + 1]):
            for factor in range(len(total)):
                total[factor] += emphasis[pair] * pulls[places[pair], factor]
        stretch = lengths[user] / max(np.sqrt(row_dot(total, total)), 1e-15)
        for entry in range(starts[user], starts[user + 1]):
            slots[targets[entry]] = entry + 1
        for pair in range(offsets[user], offsets[user + 1]):
            place = places[pair]
            for entry in range(starts[user], starts[user + 1]):
                shares[entry] = emphasis[pair] * stretch * row_dot(pulls[place], table[target_places[entry]])
            for column in range(neighbors.shape[1]):
                neighbor = neighbors[place, column]
                if neighbor >= 0 and slots[neighbor]:
                    shares[slots[neighbor] - 1] += emphasis[pair] * scales[user] * weights[place, column]
            if slots[items[pair]]:
                shares[slots[items[pair]] - 1] += gains[pair]
            for entry in range(starts[user], starts[user + 1]):
                if shares[entry] > 0:
                    offer(heaps, entry, shares[entry], items[pair])
        for entry in range(starts[user], starts[user + 1]):
            slots[targets[entry]] = 0


def parts(
    comm: Comm, model: Model, asked: QueryUsers, listed: Pairs, scores: np.ndarray
) -> dict[str, np.ndarray]:
    """Collective. By name, what adds up to the listed pairs' scores. Empty unless the method is a sum of parts."""
    trainer = METHODS[model.settings.method].trainer
    if not trainer.popular_part:
        return {}
    graph = graph_part(comm, model, term_of(comm, model, asked.seen, asked.emphasis()), asked.seen, listed)
    unknown = (asked.sources == UNKNOWN_USER)[listed.users()]
    return {
        name: np.where(unknown, scores * (name == trainer.popular_part), part).astype(np.float32)
        for name, part in trainer.score_parts(comm, model, asked.vectors, asked.seen, listed, graph).items()
    }
