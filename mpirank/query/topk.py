"""Exact top-k of dot products, with the catalogue going around the ring."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.ring import visit
from mpirank.comm.threads import on_threads
from mpirank.data import Pairs, Share
from mpirank.jit.heaps import EMPTY, unpack
from mpirank.jit.vectors import lanes_of, padded_zeros
from mpirank.query.scan import TILE, scan
from mpirank.query.scan_one import scan_one

_TILES_AT_A_TIME = 64
_SAMPLED, _LEAST_SQUARE = 1024, 1e-4
_PRODUCTS_A_THREAD = 2**24  # less work than this is done before a thread could start


class Lists(NamedTuple):
    """A row for each query, best first. A short list ends in indexes of -1."""

    indexes: np.ndarray
    scores: np.ndarray


def lengths_of(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors, dtype=np.float64))


def _balance(vectors: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """A scale for each factor, which queries are multiplied by and vectors divided by, to measure their lengths.

    The product of those lengths bounds a score whatever the scales are. These make it tight where some factors
    are large in the vectors and others in the queries, as in a blend.
    """

    def shape(rows: np.ndarray) -> np.ndarray:
        squares = np.square(rows[:: len(rows) // _SAMPLED + 1], dtype=np.float64).sum(axis=0)
        return squares / (squares.mean() or 1) + _LEAST_SQUARE

    return (shape(vectors) / shape(queries)) ** 0.25 if len(queries) else np.ones(vectors.shape[1])


class Catalogue:
    """The things to rank: this rank's share of them, laid out for `scan` at the same size on every rank."""

    def __init__(
        self,
        share: Share,
        vectors: np.ndarray,
        eligible: np.ndarray | None = None,
        typical: np.ndarray | None = None,
    ) -> None:
        """Not collective. `vectors` and the mask `eligible` have a row for each index of the share.

        Queries that are like the rows of `typical` are answered sooner, with the same lists.
        """
        self._share, factors = share, vectors.shape[1]
        scales = _balance(vectors, vectors[:0] if typical is None else typical)
        lengths = np.sqrt(np.einsum("ij,ij,j->i", vectors, vectors, scales**-2, dtype=np.float64))
        order = np.argsort(-lengths)
        order = order if eligible is None else order[eligible[order]]
        room = int(np.diff(share.bounds).max())
        tile_count = -(-room // TILE)

        tiles = padded_zeros(tile_count * factors, TILE)
        by_item = tiles.reshape(tile_count, factors, TILE).transpose(0, 2, 1)
        for first in range(0, tile_count, _TILES_AT_A_TIME):
            part = by_item[first : first + _TILES_AT_A_TIME]
            rows = order[first * TILE :][: _TILES_AT_A_TIME * TILE]
            part[:] = np.pad(vectors[rows], [(0, len(part) * TILE - len(rows)), (0, 0)]).reshape(part.shape)
        reaches = np.full(tile_count, -1, np.float32)  # each tile's longest vector; -1 where it has none
        reaches[: len(order[::TILE])] = lengths[order[::TILE]]
        indexes = np.full(tile_count * TILE, -1, np.int32)
        indexes[: len(order)] = order + share.start
        places = np.full(room, -1, np.int32)
        places[order] = np.arange(len(order))
        self._block = (tiles, reaches, indexes, places, scales)

    def top_k(self, comm: Comm, queries: np.ndarray, barred: Pairs, k: int) -> Lists:
        """Collective. The best k for each of this rank's queries, without those in its row of `barred`.

        Equal scores rank by index.
        """
        queries, lanes = np.ascontiguousarray(queries), lanes_of(self._block[0])
        if comm.size == len(queries) == 1:
            lists = Lists(np.empty((1, k), np.int32), np.empty((1, k), np.float32))
            scan_one(queries, barred.items, self._block, lanes, *lists)
            return lists
        heaps = np.full((len(queries), k), EMPTY)

        def scan_run(first_index: int, start: int, stop: int) -> None:
            rows = barred.offsets[start : stop + 1], barred.items
            scan(queries[start:stop], rows, first_index, self._block, lanes, heaps[start:stop])

        for owner in visit(comm, *self._block):
            in_runs(comm, len(queries), self._block[0].size, partial(scan_run, self._share.bounds[owner]))
        return Lists(*unpack(heaps))


def in_runs(comm: Comm, count: int, products_each: int, work: Callable[[int, int], None]) -> None:
    """Not collective. Share so many queries among this rank's threads, if they are worth it."""
    if (threads := min(comm.threads, count * products_each // _PRODUCTS_A_THREAD)) < 2:
        work(0, count)
    else:
        on_threads(
            threads, lambda part: work(count * part.rank // threads, count * (part.rank + 1) // threads)
        )
