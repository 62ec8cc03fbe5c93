"""A model's graph, sliced by the block that its entries lead to, so that it travels with that block's vectors."""

from functools import partial

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.ring import visit
from mpirank.comm.route import Route
from mpirank.data import Model, Pairs, Share, offsets_of
from mpirank.jit.heaps import EMPTY, unpack
from mpirank.jit.vectors import padded_zeros
from mpirank.methods.trainer import SparseTerm
from mpirank.query.sparse_scan import GraphBlock, Rows, rescore, sums_at
from mpirank.query.topk import Catalogue, Lists, in_runs, lengths_of

_ROUNDING = 1e-5  # of a dot product, as a part of its vectors' lengths
_PRODUCTS_AN_ENTRY = 50  # that take as long as one entry of the graph


def graph_of(comm: Comm, model: Model) -> GraphBlock:
    """Collective. The entries that lead to this rank's share of the items, at the same size on every rank."""
    if "graph" not in model.cache:
        share, (neighbors, weights) = model.seen.items.share, model.graph
        filled = (neighbors >= 0) & (weights > 0)  # the kernels take a sum of 0 for an item not yet touched
        counts, targets, weights = filled.sum(axis=1), neighbors[filled], weights[filled]
        if comm.size > 1:
            route, sources = (
                Route(comm, share.owners(targets)),
                share.indexes().astype(np.int32).repeat(counts),
            )
            counts = np.bincount(route.send(sources), minlength=share.total)  # they arrive in order
            targets, weights = route.send(targets) - np.int32(share.start), route.send(weights)
            spare = comm.largest(len(targets)) - len(targets)
            targets, weights = np.pad(targets, (0, spare)), np.pad(weights, (0, spare))
        model.cache["graph"] = GraphBlock(offsets_of(counts), targets.view(np.uint32), weights)
    return model.cache["graph"]


def _rows(pairs: Pairs, start: int = 0, stop: int | None = None) -> Rows:
    return Rows(pairs.offsets[start : None if stop is None else stop + 1], pairs.items)


def _room(share: Share) -> tuple[np.ndarray, np.ndarray]:
    size = int(np.diff(share.bounds).max())
    return np.zeros(size, np.float32), np.empty(size + 1, np.uint32)


def graph_scores(comm: Comm, model: Model, seen: Pairs, wanted: Pairs) -> np.ndarray:
    """Collective. For each wanted pair, the sum of its user's rows of the graph at its item."""
    graph, share, found = graph_of(comm, model), model.seen.items.share, np.zeros(len(wanted), np.float32)
    for owner in visit(comm, *graph):
        sums_at(_rows(seen), _rows(wanted), share.bounds[owner], graph, _room(share), found)
    return found


class SparseCatalogue:
    """Like a Catalogue, for scores that are a dot product plus a sparse term. Making one is collective."""

    def __init__(
        self, comm: Comm, model: Model, vectors: np.ndarray, eligible: np.ndarray | None = None
    ) -> None:
        self._share, self._graph = model.seen.items.share, graph_of(comm, model)
        self._dense, size = Catalogue(self._share, vectors, eligible), len(_room(self._share)[0])
        self._vectors, self._eligible = padded_zeros(size, vectors.shape[1]), np.zeros(size, bool)
        self._vectors[: len(vectors), : vectors.shape[1]] = vectors
        self._eligible[: len(vectors)] = True if eligible is None else eligible
        self._longest = comm.largest(float(lengths_of(vectors).max(initial=0)))
        self._entries_an_item = len(self._graph.targets) // self._share.total + 1

    def top_k(
        self, comm: Comm, queries: np.ndarray, barred: Pairs, k: int, seen: Pairs, term: SparseTerm
    ) -> Lists:
        """Collective. The best k for each of this rank's queries. With `term.own`, no seen item may be barred."""
        own = Pairs.none(len(queries)) if term.own is None else Pairs(seen.offsets, seen.items, term.own)
        best = self._dense.top_k(comm, queries, barred.merged(Pairs(own.offsets, own.items)), k)
        sure, gains = _together(best.indexes, own)
        slack = _ROUNDING * self._longest * lengths_of(queries)
        bounds = np.where(best.indexes[:, -1] >= 0, best.scores[:, -1] + slack, -np.inf).astype(np.float32)
        vectors, heaps = padded_zeros(*queries.shape), np.full((len(queries), k), EMPTY)
        vectors[:, : queries.shape[1]] = queries

        def rescore_run(first: int, start: int, stop: int) -> None:
            run, block = slice(start, stop), (first, self._vectors, self._eligible, self._graph)
            rows = _rows(seen, start, stop), _rows(barred, start, stop), (_rows(sure, start, stop), gains)
            about = vectors[run], term.scales[run], bounds[run]
            rescore(about, *rows, block, _room(self._share), heaps[run])

        products = _PRODUCTS_AN_ENTRY * self._entries_an_item * len(seen) // max(1, len(queries))
        for owner in visit(comm, self._vectors, self._eligible, *self._graph):
            in_runs(comm, len(queries), products, partial(rescore_run, self._share.bounds[owner]))
        return Lists(*unpack(heaps))


def _together(best: np.ndarray, own: Pairs) -> tuple[Pairs, np.ndarray]:
    """Each query's best items followed by its own, in no order, and what each gains."""
    offsets = own.offsets + best.shape[1] * np.arange(len(own.offsets))
    items, gains = np.empty(offsets[-1], np.int32), np.zeros(offsets[-1], np.float32)
    items[offsets[:-1, None] + np.arange(best.shape[1])] = best
    places = np.arange(len(own)) + best.shape[1] * (own.users().astype(np.int64) + 1)
    items[places], gains[places] = own.items, own.values_or_ones()
    return Pairs(offsets, items), gains
