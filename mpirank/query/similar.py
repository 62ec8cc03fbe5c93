"""The nearest items or users: by the vectors' cosine, by the graph, or by both."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs
from mpirank.errors import InputError
from mpirank.methods.trainer import SparseTerm
from mpirank.query.topk import Catalogue, Lists, lengths_of

# Collective. The k nearest to each of this rank's global indexes.
Nearest = Callable[[Comm, np.ndarray, int], Lists]

_HALF_TRUSTED = 20  # users, with which an item's likeness to others counts half
_GRAPH_PART = 0.5  # of the score of an item's best neighbour in the graph


def nearest_in(model: Model, side: str, comm: Comm, allowed: np.ndarray | None) -> Nearest:
    """Collective. Among the "items" or "users" that a mask over this rank's share allows."""
    model, tastes = model.for_similar_items(), model.facts.get("taste_factors")
    if tastes == 0 and side == "items" and model.has_graph:
        return partial(_by_graph, model, allowed)
    if tastes == 0:
        raise InputError(f"this {model.settings.method} model has no vectors by which to compare {side}")

    share = (model.seen.items if side == "items" else model.seen.users).share
    vectors = (model.item_vectors if side == "items" else model.user_vectors)[:, :tastes]
    listed = _unit(vectors)
    if side == "items" and (tastes or model.has_graph):
        listed *= _trust(model.item_arrays["counts"])[:, None]
    with_graph = side == "items" and model.has_graph
    top_k = (
        _with_graph(comm, model, listed, allowed) if with_graph else Catalogue(share, listed, allowed).top_k
    )

    def nearest(comm: Comm, indexes: np.ndarray, k: int) -> Lists:
        themselves = Pairs(np.arange(len(indexes) + 1), indexes.astype(np.int32))
        lists = top_k(comm, _unit(share.fetch(comm, vectors, indexes)), themselves, k)
        return lists._replace(scores=lists.scores.clip(-1, 1))

    return nearest


def _with_graph(comm: Comm, model: Model, listed: np.ndarray, allowed: np.ndarray | None) -> Callable:
    """Collective. A `Catalogue.top_k` for items, each barred from its own list, that mixes in their graph rows."""
    from mpirank.query.graph import SparseCatalogue

    if "shrunk" not in model.cache:
        neighbors, weights = model.graph
        weights = weights * _trust(model.all_item_counts(comm))[neighbors]
        model.cache["shrunk"] = replace(model, item_arrays=model.item_arrays | {"weights": weights})
    catalogue = SparseCatalogue(comm, model.cache["shrunk"], listed * (1 - _GRAPH_PART), allowed)
    best = model.cache["shrunk"].graph[1].max(axis=1)
    scales = np.divide(_GRAPH_PART, best, out=np.zeros_like(best), where=best >= np.finfo(np.float32).tiny)

    def top_k(comm: Comm, queries: np.ndarray, themselves: Pairs, k: int) -> Lists:
        term = SparseTerm(model.seen.items.share.fetch(comm, scales, themselves.items))
        return catalogue.top_k(comm, queries, themselves, k, themselves, term)

    return top_k


def _by_graph(model: Model, allowed: np.ndarray | None, comm: Comm, indexes: np.ndarray, k: int) -> Lists:
    """Collective. The start of each item's row, so a list holds only items that it has a positive weight for."""
    share, columns = model.seen.items.share, slice(k if allowed is None else None)
    neighbors, weights = (share.fetch(comm, rows[:, columns], indexes) for rows in model.graph)
    neighbors = np.where(weights > 0, neighbors, -1)
    if allowed is None:
        return Lists(neighbors, weights)
    passed = share.fetch(comm, allowed, neighbors.clip(0).ravel())
    return _closed_up(np.where(passed.reshape(neighbors.shape), neighbors, -1), weights, k)


def nearest_but(nearest: Nearest, skipped: np.ndarray, comm: Comm, indexes: np.ndarray, k: int) -> Lists:
    """Collective. Longer lists, less a few indexes."""
    found, scores = nearest(comm, indexes, k + len(skipped))
    return _closed_up(np.where(np.isin(found, skipped), -1, found), scores, k)


def _closed_up(indexes: np.ndarray, scores: np.ndarray, k: int) -> Lists:
    """The first k entries of each row that are not -1."""
    order = np.argsort(indexes < 0, axis=1, kind="stable")[:, :k]
    return Lists(*(np.take_along_axis(rows, order, axis=1) for rows in (indexes, scores)))


def _trust(counts: np.ndarray) -> np.ndarray:
    """An item with few users may be near another by chance."""
    return (counts / (counts + _HALF_TRUSTED)).astype(np.float32)


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors of length 1. One of length 0 stays so, and is like nothing."""
    return vectors / np.maximum(lengths_of(vectors), np.finfo(np.float32).tiny).astype(np.float32)[:, None]
