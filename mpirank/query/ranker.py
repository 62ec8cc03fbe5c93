"""Lists of indexes from a model, a bounded batch at a time."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data import Ids, Model, Pairs, Share, batches
from mpirank.memory.budget import room_for_arrays
from mpirank.query.scores import popularity_of, scores_for, term_of
from mpirank.query.topk import Catalogue, Lists
from mpirank.query.users import UNKNOWN_USER, QueryUsers

_MOST_COPIED_BYTES = 2**26
_FACTORS_AN_ENTRY = 16  # for the size of a batch, whose vectors may be copied


def _gathered(comm: Comm, share: Share, rows: np.ndarray) -> np.ndarray:
    """Collective. All the rows, from each rank's share of them."""
    whole, rows = np.empty((share.total, *rows.shape[1:]), rows.dtype), np.ascontiguousarray(rows)
    places = [(rank, whole[low:high]) for rank, (low, high) in enumerate(pairwise(share.bounds))]
    comm.exchange([(rank, rows) for rank in range(comm.size)], places)
    return whole


class Ranker:
    """Ranks a model's items, or those of this rank's share that the mask `eligible` allows."""

    def __init__(self, model: Model, eligible: np.ndarray | None = None) -> None:
        self._model, self._eligible = model, eligible
        self._with_sparse_term: Any = None
        self._of_all_items: Ranker | None = None

    @cached_property
    def _by_dot_product(self) -> Catalogue:
        model = self._model
        return Catalogue(model.seen.items.share, model.item_vectors, self._eligible, model.user_vectors)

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

            self._with_sparse_term = SparseCatalogue(
                comm, model, model.item_vectors, self._eligible, model.user_vectors
            )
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

    def _copy_items_if_few(self, comm: Comm, asked: QueryUsers) -> None:
        """Collective. Give each rank all the items, if they take less room than its users do.

        Then nothing goes around the ring, and every query meets the best items first, which ends it sooner.
        """
        if comm.size == 1 or self._of_all_items or asked.candidates is not None:
            return
        model, items = self._model, self._model.seen.items
        size = comm.total(sum(rows.nbytes for rows in model.item_arrays.values()) + items.local.nbytes)
        if size <= min(
            _MOST_COPIED_BYTES, room_for_arrays() / 8, comm.total(asked.vectors.nbytes) / comm.size
        ):
            share, whole = items.share, Share.even(alone(), len(items))
            items = replace(items, local=share.fetch(comm, items.local, whole.indexes()), share=whole)
            arrays = {name: _gathered(comm, share, rows) for name, rows in sorted(model.item_arrays.items())}
            self._of_all_items = Ranker(
                replace(model, seen=replace(model.seen, items=items), item_arrays=arrays),
                None if self._eligible is None else _gathered(comm, share, self._eligible),
            )

    def _nearest(self, comm: Comm) -> tuple[Comm, "Ranker"]:
        return (alone(comm.threads), self._of_all_items) if self._of_all_items else (comm, self)

    def items(self, comm: Comm) -> tuple[Comm, Ids]:
        """Not collective. The items' ids with the group that shares them, which is this rank if it has them all."""
        comm, ranker = self._nearest(comm)
        return comm, ranker._model.seen.items

    def _among_all(self, comm: Comm, batch: QueryUsers, k: int, keep_seen: bool) -> Lists:
        """Collective."""
        known, barred, emphasis = batch.sources != UNKNOWN_USER, batch.barred(keep_seen), batch.emphasis()
        if comm.all(known.all()):
            return self.by_taste(comm, batch.vectors, batch.seen, barred, k, keep_seen, emphasis)
        lists = Lists(np.empty((len(batch), k), np.int32), np.empty((len(batch), k), np.float32))
        rows = batch.vectors[known], batch.seen.keep_users(known), barred.keep_users(known)
        emphasis = None if emphasis is None else emphasis[known[batch.seen.users()]]
        lists.indexes[known], lists.scores[known] = self.by_taste(comm, *rows, k, keep_seen, emphasis)
        ones = np.ones((len(batch) - known.sum(), 1), np.float32)
        lists.indexes[~known], lists.scores[~known] = self._by_popularity.top_k(
            comm, ones, barred.keep_users(~known), k
        )
        return lists

    def lists(
        self, comm: Comm, asked: QueryUsers, k: int, keep_seen: bool = False
    ) -> Iterator[tuple[QueryUsers, Lists]]:
        """Collective. Each batch of this rank's users with their lists."""
        k = min(k, len(self._model.seen.items))
        self._copy_items_if_few(comm, asked)
        group, ranker = self._nearest(comm)
        for start, stop in batches(comm, len(asked), max(k, asked.vectors.shape[1] // _FACTORS_AN_ENTRY)):
            batch = asked if stop - start == len(asked) else asked.rows(start, stop)
            if batch.candidates is None:
                yield batch, ranker._among_all(group, batch, k, keep_seen)
            else:
                wanted = batch.candidates.without(batch.barred(keep_seen))
                yield batch, self._among_candidates(comm, batch, wanted, k)
