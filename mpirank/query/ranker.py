"""Lists of indexes from a model, a bounded batch at a time."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs, batches
from mpirank.methods import METHODS
from mpirank.query.topk import Catalogue, Lists
from mpirank.query.users import UNKNOWN_USER, QueryUsers


class Ranker:
    """Ranks a model's items, or those of this rank's share that the mask `eligible` allows."""

    def __init__(self, model: Model, eligible: np.ndarray | None = None) -> None:
        self._model, self._eligible = model, eligible
        self._method = METHODS[model.settings.method]
        self._with_sparse_term: Any = None

    @cached_property
    def _by_dot_product(self) -> Catalogue:
        return Catalogue(self._model.seen.items.share, self._model.item_vectors, self._eligible)

    @cached_property
    def _by_popularity(self) -> Catalogue:
        arrays = self._model.item_arrays
        users = arrays.get("recent", arrays["counts"]).astype(np.float32)[:, None]
        return Catalogue(self._model.seen.items.share, users, self._eligible)

    def by_taste(
        self, comm: Comm, vectors: np.ndarray, seen: Pairs, barred: Pairs, k: int, keep_seen: bool
    ) -> Lists:
        """Collective. Lists for users who have a vector. Unless they are kept, their seen items are in `barred`."""
        model, method = self._model, self._method
        if not (method.sparse and (term := method.trainer.sparse_term(comm, model, seen))):
            return self._by_dot_product.top_k(comm, vectors, barred, k)
        from mpirank.query.graph import SparseCatalogue

        catalogue = self._with_sparse_term or SparseCatalogue(comm, model, model.item_vectors, self._eligible)
        self._with_sparse_term = catalogue
        return catalogue.top_k(comm, vectors, barred, k, seen, term if keep_seen else term._replace(own=None))

    def lists(
        self, comm: Comm, asked: QueryUsers, k: int, keep_seen: bool = False
    ) -> Iterator[tuple[QueryUsers, Lists]]:
        """Collective. Each batch of this rank's users with their lists."""
        k = min(k, len(self._model.seen.items))
        for start, stop in batches(comm, len(asked), k):
            batch = asked if stop - start == len(asked) else asked.rows(start, stop)
            known, barred = batch.sources != UNKNOWN_USER, batch.barred(keep_seen)
            if comm.all(known.all()):
                yield batch, self.by_taste(comm, batch.vectors, batch.seen, barred, k, keep_seen)
                continue
            lists = Lists(np.empty((len(batch), k), np.int32), np.empty((len(batch), k), np.float32))
            rows = batch.vectors[known], batch.seen.keep_users(known), barred.keep_users(known)
            lists.indexes[known], lists.scores[known] = self.by_taste(comm, *rows, k, keep_seen)
            ones = np.ones((len(batch) - known.sum(), 1), np.float32)
            lists.indexes[~known], lists.scores[~known] = self._by_popularity.top_k(
                comm, ones, barred.keep_users(~known), k
            )
            yield batch, lists
