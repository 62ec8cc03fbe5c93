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
from mpirank.query.sparse_scan import EVERY, LIFTED, NONE, GraphBlock, Rows, rescore, sums_at
from mpirank.query.topk import Catalogue, Lists, in_runs, lengths_of

_ROUNDING = 1e-5  # of a dot product, as a part of its vectors' lengths
_PRODUCTS_AN_ENTRY = 50  # that take as long as one entry of the graph
_ALL, _UNWEIGHTED = slice(None), np.empty(0, np.float32)


def graph_of(comm: Comm, model: Model) -> GraphBlock:
    """Collective. The entries that lead to this rank's share of the items, at the same size on every rank."""
    if "graph" not in model.cache:
        share, (neighbors, weights) = model.seen.items.share, model.graph
        filled = neighbors >= 0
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


def _rows(pairs: Pairs, run: slice = _ALL, weights: np.ndarray | None = None) -> Rows:
    offsets = pairs.offsets[run.start : None if run.stop is None else run.stop + 1]
    return Rows(offsets, pairs.items, _UNWEIGHTED if weights is None else weights)


def _room(share: Share) -> tuple[np.ndarray, np.ndarray]:
    size = int(np.diff(share.bounds).max())
    return np.zeros(size, np.float32), np.empty(size + 1, np.uint32)


def graph_scores(
    comm: Comm, model: Model, seen: Pairs, wanted: Pairs, emphasis: np.ndarray | None = None
) -> np.ndarray:
    """Collective. For each wanted pair, the sum of its user's rows of the graph at its item."""
    graph, share, found = graph_of(comm, model), model.seen.items.share, np.zeros(len(wanted), np.float32)
    for owner in visit(comm, *graph):
        sums_at(_rows(seen, weights=emphasis), _rows(wanted), share.bounds[owner], graph, _room(share), found)
    return found


class SparseCatalogue:
    """Like a Catalogue, for scores that are a dot product plus a sparse term. Making one is collective."""

    def __init__(
        self,
        comm: Comm,
        model: Model,
        vectors: np.ndarray,
        eligible: np.ndarray | None = None,
        typical: np.ndarray | None = None,
    ) -> None:
        self._share, self._graph = model.seen.items.share, graph_of(comm, model)
        self._dense, size = Catalogue(self._share, vectors, eligible, typical), len(_room(self._share)[0])
        self._vectors, self._eligible = padded_zeros(size, vectors.shape[1]), np.zeros(size, bool)
        self._rooms: list[tuple[np.ndarray, np.ndarray]] = []  # that no thread is using
        self._vectors[: len(vectors), : vectors.shape[1]] = vectors
        self._eligible[: len(vectors)] = True if eligible is None else eligible
        self._longest = comm.largest(float(lengths_of(vectors).max(initial=0)))
        self._has_negatives = comm.any(self._graph.weights.min(initial=0) < 0)
        self._entries_an_item = len(self._graph.targets) // self._share.total + 1

    def top_k(
        self, comm: Comm, queries: np.ndarray, barred: Pairs, k: int, seen: Pairs, term: SparseTerm
    ) -> Lists:
        """Collective. The best k for each of this rank's queries."""
        own = Pairs.none(len(queries)) if term.own is None else Pairs(seen.offsets, seen.items, term.own)
        own = own.without(barred)
        not_by_dot = barred.merged(Pairs(own.offsets, own.items)) if len(barred) else own
        best = self._dense.top_k(comm, queries, not_by_dot, k)
        vectors = np.zeros((len(queries), self._vectors.shape[1]), np.float32)
        vectors[:, : queries.shape[1]] = queries
        heaps, lasts = np.full((len(queries), k), EMPTY), best.scores[:, -1].copy()
        looks = np.full(len(queries), LIFTED, np.int8)

        def rescore_run(first: int, start: int, stop: int) -> None:
            run, block = slice(start, stop), (first, self._vectors, self._eligible, self._graph)
            rows = _rows(seen, run, term.emphasis), _rows(barred, run), _rows(own, run, own.values)
            about = vectors[run], term.scales[run], lasts[run], looks[run], _ROUNDING * self._longest
            try:
                room = self._rooms.pop()
            except IndexError:
                room = _room(self._share)
            rescore(about, *rows, best.indexes[run], block, room, heaps[run])
            self._rooms.append(room)

        def pass_around() -> Lists:
            products = _PRODUCTS_AN_ENTRY * self._entries_an_item * len(seen) // max(1, len(queries))
            for owner in visit(comm, self._vectors, self._eligible, *self._graph):
                in_runs(comm, len(queries), products, partial(rescore_run, self._share.bounds[owner]))
            return Lists(*unpack(heaps))

        lists = pass_around()
        if not self._has_negatives:
            return lists
        # A list that ends below the k-th dot product may lack an item that the term did not lift.
        if not comm.any((sunk := (best.indexes[:, -1] >= 0) & (lists.scores[:, -1] < lasts)).any()):
            return lists
        looks[:], heaps[sunk] = np.where(sunk, EVERY, NONE), EMPTY
        return pass_around()
