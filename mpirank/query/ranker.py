"""Lists of indexes from a model, a bounded batch at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs, batches
from mpirank.query.scores import popularity_of, scores_for, term_of
from mpirank.query.topk import Catalogue, Lists
from mpirank.query.users import UNKNOWN_USER, QueryUsers


class Ranker:
    """Ranks a model's items, or those of this rank's share that the mask `eligible` allows."""

    def __init__(self, model: Model, eligible: np.ndarray | None = None) -> None:
        self._model, self._eligible = model, eligible
        self._with_sparse_term: Any = None

    @cached_property
    def _by_dot_product(self) -> Catalogue:
        return Catalogue(self._model.seen.items.share, self._model.item_vectors, self._eligible)

    @cached_property
    def _by_popularity(self) -> Catalogue:
        users = popularity_of(self._model).astype(np.float32)[:, None]
        return Catalogue(self._model.seen.items.share, users, self._eligible)

    def by_taste(
        self,
        comm: Comm,
        vectors: np.ndarray,
        seen: Pairs,
        barred: Pairs,
        k: int,
        keep_seen: bool,
        emphasis: np.ndarray | None = None,
    ) -> Lists:
        """Collective. Lists for users who have a vector. Unless they are kept, their seen items are in `barred`."""
        model = self._model
        if not (term := term_of(comm, model, seen, emphasis)):
            return self._by_dot_product.top_k(comm, vectors, barred, k)
        if self._with_sparse_term is None:
            from mpirank.query.graph import SparseCatalogue

            self._with_sparse_term = SparseCatalogue(comm, model, model.item_vectors, self._eligible)
        term = term if keep_seen or term.own is None else term._replace(own=None)
        return self._with_sparse_term.top_k(comm, vectors, barred, k, seen, term)

    def _among_candidates(self, comm: Comm, asked: QueryUsers, wanted: Pairs, k: int) -> Lists:
        """Collective."""
        if self._eligible is not None:
            wanted = wanted.keep(self._model.seen.items.share.fetch(comm, self._eligible, wanted.items))
        scores, rows = scores_for(comm, self._model, asked, wanted), wanted.users()
        places = np.arange(len(wanted)) - wanted.offsets[rows]
        best, at = np.lexsort((-scores, rows))[places < k], (rows[places < k], places[places < k])
        lists = Lists(np.full((len(asked), k), -1, np.int32), np.zeros((len(asked), k), np.float32))
        lists.indexes[at], lists.scores[at] = wanted.items[best], scores[best]
        return lists

    def lists(
        self, comm: Comm, asked: QueryUsers, k: int, keep_seen: bool = False
    ) -> Iterator[tuple[QueryUsers, Lists]]:
        """Collective. Each batch of this rank's users with their lists."""
        k = min(k, len(self._model.seen.items))
        for start, stop in batches(comm, len(asked), k):
            batch = asked if stop - start == len(asked) else asked.rows(start, stop)
            known, barred = batch.sources != UNKNOWN_USER, batch.barred(keep_seen)
            if batch.candidates is not None:
                yield batch, self._among_candidates(comm, batch, batch.candidates.without(barred), k)
                continue
            emphasis = batch.emphasis()
            if comm.all(known.all()):
                yield batch, self.by_taste(comm, batch.vectors, batch.seen, barred, k, keep_seen, emphasis)
                continue
            lists = Lists(np.empty((len(batch), k), np.int32), np.empty((len(batch), k), np.float32))
            rows = batch.vectors[known], batch.seen.keep_users(known), barred.keep_users(known)
            emphasis = None if emphasis is None else emphasis[known[batch.seen.users()]]
            lists.indexes[known], lists.scores[known] = self.by_taste(comm, *rows, k, keep_seen, emphasis)
            ones = np.ones((len(batch) - known.sum(), 1), np.float32)
            lists.indexes[~known], lists.scores[~known] = self._by_popularity.top_k(
                comm, ones, barred.keep_users(~known), k
            )
            yield batch, lists
