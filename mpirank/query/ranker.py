"""Lists of indexes from a model, a bounded batch at a time.

Every list is scored here, from the users' vectors and their seen items, which is all that a sparse term needs.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, batches
from mpirank.query.topk import Catalogue, Lists
from mpirank.query.users import UNKNOWN_USER, QueryUsers


class Ranker:
    """Ranks a model's items, or those of this rank's share that the mask `eligible` allows."""

    def __init__(self, model: Model, eligible: np.ndarray | None = None) -> None:
        self._model, self._eligible = model, eligible

    @cached_property
    def by_taste(self) -> Catalogue:
        return Catalogue(self._model.seen.items.share, self._model.item_vectors, self._eligible)

    @cached_property
    def by_popularity(self) -> Catalogue:
        counts = self._model.item_arrays["counts"].astype(np.float32)[:, None]
        return Catalogue(self._model.seen.items.share, counts, self._eligible)

    def lists(self, comm: Comm, asked: QueryUsers, k: int) -> Iterator[tuple[QueryUsers, Lists]]:
        """Collective. Each batch of this rank's users with their lists of unseen items."""
        k = min(k, len(self._model.seen.items))
        for start, stop in batches(comm, len(asked), k):
            batch = asked if stop - start == len(asked) else asked.rows(start, stop)
            unknown, barred = batch.sources == UNKNOWN_USER, batch.barred
            if not comm.any(unknown.any()):
                yield batch, self.by_taste.top_k(comm, batch.vectors, barred, k)
                continue
            lists = Lists(np.empty((len(batch), k), np.int32), np.empty((len(batch), k), np.float32))
            for catalogue, vectors, chosen in (
                (self.by_taste, batch.vectors, ~unknown),
                (self.by_popularity, np.ones((len(batch), 1), np.float32), unknown),
            ):
                found = catalogue.top_k(comm, vectors[chosen], barred.keep_users(chosen), k)
                lists.indexes[chosen], lists.scores[chosen] = found
            yield batch, lists
