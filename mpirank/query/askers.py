"""The users to make lists for: known to the model, folded in from a history, or strangers."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset
from mpirank.data.model import Model
from mpirank.data.pairs import Pairs

SOURCES = ["model", "history", "popular"]
TRAINED, FOLDED, STRANGER = range(3)


@dataclass(frozen=True)
class Askers:
    """This rank's part of them; every field has a row for each."""

    ids: pa.LargeStringArray
    vectors: np.ndarray
    seen: Pairs  # in the model's item indexes
    sources: np.ndarray  # where each vector came from; a STRANGER has none, and gets the popularity list

    def __len__(self) -> int:
        return len(self.sources)

    def rows(self, start: int, stop: int) -> "Askers":
        run = slice(start, stop := min(stop, len(self)))
        return Askers(self.ids[run], self.vectors[run], self.seen.rows(start, stop), self.sources[run])


def everyone(model: Model) -> Askers:
    """Not collective. This rank's share of the model's users."""
    users = model.seen.users
    return Askers(
        users.local, model.user_vectors, model.seen.pairs, np.full(users.share.count, TRAINED, np.int8)
    )


def named(comm: Comm, model: Model, ids: pa.LargeStringArray, history: Dataset | None = None) -> Askers:
    """Collective. The users with this rank's ids. A history adds to what they have seen."""
    users = model.seen.users
    indexes = users.match(comm, ids)
    known = indexes >= 0
    askers = Askers(
        ids,
        users.share.fetch(comm, model.user_vectors, np.maximum(indexes, 0)),
        model.seen.pairs.fetch(comm, users.share, indexes),
        np.where(known, np.int8(TRAINED), np.int8(STRANGER)),
    )
    return askers if history is None else _with_history(comm, model, askers, history)


def _with_history(comm: Comm, model: Model, askers: Askers, history: Dataset) -> Askers:
    item_indexes = model.seen.items.find_all(comm, history.items)
    if unknown := int((item_indexes < 0).sum()):
        comm.warn(
            f"{unknown:,} of the history's {len(item_indexes):,} items are not in the model, and are left out"
        )
    told = history.pairs.fetch(comm, history.users.share, history.users.find(comm, askers.ids))
    told = told.renumbered(item_indexes)
    seen = askers.seen.merged(told)
    # Whoever has nothing new keeps the vector that training gave them.
    changed = seen.counts() > askers.seen.counts()
    if model.settings.method == "popular":
        return replace(askers, seen=seen)
    if any(comm.allgather(bool(changed.any()))):
        askers.vectors[changed] = _fold_in(comm, model, seen.keep(changed[seen.users()]))[changed]
    return replace(askers, seen=seen, sources=np.where(changed, np.int8(FOLDED), askers.sources))


def _fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
    if model.settings.method == "bpr":
        from mpirank.bpr.trainer import fold_in
    else:
        from mpirank.svd.trainer import fold_in
    return fold_in(comm, model, pairs)
