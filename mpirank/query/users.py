"""The users to make lists for: known to the model, folded in from a history, or unknown."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model, Pairs
from mpirank.methods import METHODS
from mpirank.wording import counted

SOURCES = ["model", "history", "popular"]
TRAINED, FOLDED, UNKNOWN_USER = range(3)


@dataclass(frozen=True)
class QueryUsers:
    """The users whom this rank makes lists for. Every field has a row for each."""

    ids: pa.LargeStringArray
    vectors: np.ndarray
    seen: Pairs  # in the model's item indexes
    sources: np.ndarray  # where each vector came from; an UNKNOWN_USER has none, and gets the popularity list

    def __len__(self) -> int:
        return len(self.sources)

    def rows(self, start: int, stop: int) -> "QueryUsers":
        run = slice(start, stop := min(stop, len(self)))
        return QueryUsers(self.ids[run], self.vectors[run], self.seen.rows(start, stop), self.sources[run])


def everyone(model: Model) -> QueryUsers:
    """Not collective. This rank's share of the model's users."""
    users = model.seen.users
    sources = np.full(users.share.count, TRAINED, np.int8)
    return QueryUsers(users.local, model.user_vectors, model.seen.pairs, sources)


def named(comm: Comm, model: Model, ids: pa.LargeStringArray, history: Dataset | None = None) -> QueryUsers:
    """Collective. The users with this rank's ids. A history adds to what they have seen."""
    users = model.seen.users
    indexes = users.match(comm, ids)
    known = indexes >= 0
    vectors = users.share.fetch(comm, model.user_vectors, np.maximum(indexes, 0))
    sources = np.where(known, np.int8(TRAINED), np.int8(UNKNOWN_USER))
    asked = QueryUsers(ids, vectors, model.seen.pairs.fetch(comm, users.share, indexes), sources)
    return asked if history is None else _with_history(comm, model, asked, history)


def _with_history(comm: Comm, model: Model, asked: QueryUsers, history: Dataset) -> QueryUsers:
    item_indexes = model.seen.items.find_all(comm, history.items)
    if unknown := int((item_indexes < 0).sum()):
        comm.warn(f"the history has {counted(unknown, 'unknown item')} of {len(item_indexes):,}, left out")
    told = history.pairs.fetch(comm, history.users.share, history.users.find(comm, asked.ids))
    told = told.renumbered(item_indexes)
    seen = asked.seen.merged(told)
    # Whoever has nothing new keeps the vector that training gave them.
    changed = seen.counts() > asked.seen.counts()
    method = METHODS[model.settings.method]
    if not method.personal:
        return replace(asked, seen=seen)
    if comm.any(changed.any()):
        folded = method.trainer.fold_in(comm, model, seen.keep(changed[seen.users()]))
        asked.vectors[changed] = folded[changed]
    return replace(asked, seen=seen, sources=np.where(changed, np.int8(FOLDED), asked.sources))
