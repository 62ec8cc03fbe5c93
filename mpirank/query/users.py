"""The users to make lists for: known to the model, folded in from a history, or unknown."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from mpirank.arrow import take
from mpirank.comm.base import Comm
from mpirank.data import Dataset, Ids, Model, Pairs
from mpirank.data.dataset import DISLIKES
from mpirank.data.events import tallied
from mpirank.methods import METHODS
from mpirank.query.topk import lengths_of
from mpirank.wording import counted

SOURCES = ["model", "history", "popular"]
TRAINED, FOLDED, UNKNOWN_USER = range(3)

_NOW = np.iinfo(np.int64).max
_NEW_PART = 0.5  # of a known user's taste, which the items that they add come to have at most


@dataclass(frozen=True)
class QueryUsers:
    """The users whom this rank makes lists for. Every field has a row for each."""

    ids: pa.LargeStringArray
    vectors: np.ndarray
    seen: Pairs  # in the model's item indexes
    disliked: Pairs  # likewise; none of them is in `seen`
    sources: np.ndarray  # where each vector came from; an UNKNOWN_USER has none, and gets the popularity list
    added: Pairs | None = None  # what a history adds to the seen items of users who had some
    excluded: Pairs | None = None
    candidates: Pairs | None = None  # all the items, if None

    def __len__(self) -> int:
        return len(self.sources)

    def rows(self, start: int, stop: int) -> "QueryUsers":
        run = slice(start, stop := min(stop, len(self)))
        seen, disliked = self.seen.rows(start, stop), self.disliked.rows(start, stop)
        more = (
            None if one is None else one.rows(start, stop)
            for one in (self.added, self.excluded, self.candidates)
        )
        return QueryUsers(self.ids[run], self.vectors[run], seen, disliked, self.sources[run], *more)

    def barred(self, keep_seen: bool) -> Pairs:
        """What is not to be listed."""
        barred = self.disliked.merged(self.excluded) if self.excluded else self.disliked
        return barred if keep_seen else Pairs(self.seen.offsets, self.seen.items).merged(barred)

    def emphasis(self) -> np.ndarray | None:
        """How often each seen pair counts in a sum over its user's items. None if all count once."""
        if not self.added:
            return None
        counts, users = self.added.counts(), self.seen.users()
        part, stretch = _new_part(counts), self.seen.counts() / np.maximum(counts, 1)
        is_added = self.added.holds(self.seen.keys())
        return ((1 - part)[users] + is_added * (part * stretch)[users]).astype(np.float32)


def _new_part(counts: np.ndarray) -> np.ndarray:
    return _NEW_PART * counts / (counts + 1)


def rows_for(comm: Comm, dataset: Dataset, ids: pa.LargeStringArray) -> Pairs:
    """Collective. The pairs of the users with this rank's ids. An unknown user has none."""
    return dataset.pairs.fetch(comm, dataset.users.share, dataset.users.match(comm, ids))


def dislikes_in(comm: Comm, dataset: Dataset, items: Ids) -> Dataset | None:
    """Collective. A data set's dislikes of these items, by their indexes."""
    if (dislikes := dataset.aside.get(DISLIKES)) is None:
        return None
    return replace(
        dislikes, items=items, pairs=dislikes.pairs.renumbered(items.find_all(comm, dislikes.items))
    )


def _disliked(comm: Comm, model: Model, ids: pa.LargeStringArray, seen: Pairs, known: np.ndarray) -> Pairs:
    """Collective. What the users with this rank's ids dislike. A like of the same item wins.

    Where the mask `known` is true, the id is spelled as the model does.
    """
    if (dislikes := model.seen.aside.get(DISLIKES)) is None:
        return Pairs.none(len(ids))
    if "dislikes" not in model.cache:  # they come from the model's own log, so items are spelled alike
        indexes = model.seen.items.find(comm, dislikes.items.local).astype(np.int32)
        model.cache["dislikes"] = dislikes.pairs.renumbered(dislikes.items.share.whole(comm, indexes))
    rows, others = dislikes.users.find(comm, ids), np.flatnonzero(~known)
    if comm.any(len(others)):
        rows[others] = dislikes.users.match(comm, take(ids, others), quiet=True)
    return model.cache["dislikes"].fetch(comm, dislikes.users.share, rows).without(seen)


def everyone(comm: Comm, model: Model) -> QueryUsers:
    """Collective. This rank's share of the model's users."""
    if "everyone" not in model.cache:
        ids, seen = model.seen.users.local, model.seen.pairs
        sources = np.full(len(ids), TRAINED, np.int8)
        disliked = _disliked(comm, model, ids, seen, sources == TRAINED)
        model.cache["everyone"] = QueryUsers(ids, model.user_vectors, seen, disliked, sources)
    return model.cache["everyone"]


def named(comm: Comm, model: Model, ids: pa.LargeStringArray, history: Dataset | None = None) -> QueryUsers:
    """Collective. The users with this rank's ids. A history adds to what they have seen."""
    users = model.seen.users
    indexes = users.match(comm, ids)
    vectors = users.share.fetch(comm, model.user_vectors, np.maximum(indexes, 0))
    sources = np.where(indexes >= 0, np.int8(TRAINED), np.int8(UNKNOWN_USER))
    seen = model.seen.pairs.fetch(comm, users.share, indexes)
    is_exact = users.find(comm, ids) >= 0 if model.seen.aside else indexes >= 0
    asked = QueryUsers(ids, vectors, seen, _disliked(comm, model, ids, seen, is_exact), sources)
    return asked if history is None else _with_history(comm, model, asked, history)


def seen_now(model: Model, seen: Pairs) -> Pairs:
    """With the latest of all times, if the model's own pairs have times."""
    if model.seen.pairs.times is None:
        return seen
    return Pairs(seen.offsets, seen.items, times=np.full(len(seen), _NOW))


def visitors(comm: Comm, model: Model, seen: Pairs) -> QueryUsers:
    """Collective. Users without ids, who have seen these rows of items just now."""
    seen, count, method = seen_now(model, seen), seen.user_count, METHODS[model.settings.method]
    vectors = (
        method.trainer.fold_in(comm, model, seen)
        if method.personal
        else np.zeros((count, model.item_vectors.shape[1]), np.float32)
    )
    sources = np.where((seen.counts() > 0) & method.personal, np.int8(FOLDED), np.int8(UNKNOWN_USER))
    return QueryUsers(pa.nulls(count, pa.large_string()), vectors, seen, Pairs.none(count), sources)


def _lean(comm: Comm, model: Model, vectors: np.ndarray, added: Pairs) -> None:
    """Collective. Move vectors toward those of the added items alone, which a long past would drown."""
    counts, tastes = added.counts(), slice(model.facts.get("taste_factors"))
    rows = counts > 0
    old, new = (
        vectors[rows],
        METHODS[model.settings.method].trainer.fold_in(comm, model, added.keep_users(rows)),
    )
    new[:, tastes] *= (lengths_of(old[:, tastes]) / np.maximum(lengths_of(new[:, tastes]), 1e-15))[:, None]
    vectors[rows] = old + _new_part(counts[rows])[:, None] * (new - old)


def _with_history(comm: Comm, model: Model, asked: QueryUsers, history: Dataset) -> QueryUsers:
    history = replace(history, pairs=tallied(history.pairs)) if model.has_repeats else history
    item_indexes = model.seen.items.find_all(comm, history.items)
    if unknown := int((item_indexes < 0).sum()):
        comm.warn(f"the history has {counted(unknown, 'unknown item')} of {len(item_indexes):,}, left out")
    seen, disliked = (
        asked.seen.merged(rows_for(comm, history, asked.ids).renumbered(item_indexes)),
        asked.disliked,
    )
    if dislikes := dislikes_in(comm, history, model.seen.items):
        disliked = disliked.merged(rows_for(comm, dislikes, asked.ids))
    # Whoever has nothing new keeps the vector that training gave them.
    method = METHODS[model.settings.method]
    changed = (seen.counts() > asked.seen.counts()) & method.personal
    if comm.any(changed.any()):
        folded = method.trainer.fold_in(comm, model, seen.keep(changed[seen.users()]))
        asked.vectors[changed] = folded[changed]
    added = seen.without(asked.seen)
    added = added.keep((changed & (asked.sources == TRAINED))[added.users()])
    if comm.any(len(added)):
        _lean(comm, model, asked.vectors, added)
    sources = np.where(changed, np.int8(FOLDED), asked.sources)
    return replace(asked, seen=seen, disliked=disliked.without(seen), sources=sources, added=added)
