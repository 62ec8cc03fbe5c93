"""One user's list or one basket's, on one rank. It is what `Recommender.recommend` gives, in far fewer steps."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers, take, texts_of
from mpirank.comm.base import Comm
from mpirank.data import Pairs
from mpirank.methods import METHODS
from mpirank.query import users as who
from mpirank.query.columns import SOURCE_NAMES
from mpirank.query.filters import IdList
from mpirank.query.recommender import Recommender

_OF_A_BASKET = ["item", "rank", "score", "source"]
_OF_A_USER = ["user", *_OF_A_BASKET]
_NOTHING = Pairs.none(1)


class Wanted(NamedTuple):
    k: int
    keep_seen: bool
    only: IdList | None
    exclude: IdList | None


def for_user(comm: Comm, recommender: Recommender, user_id: str, wanted: Wanted) -> pa.Table | None:
    """None unless the model knows the user by this very spelling."""
    model, users = recommender.model, recommender.model.seen.users
    if (user := users.find_here([user_id]).item()) < 0:
        return None
    disliked = who.everyone(comm, model).disliked.items_of(user) if model.seen.aside else _NOTHING.items
    vector, seen = model.user_vectors[user : user + 1], model.seen.pairs.row(user)
    columns = _columns(comm, recommender, vector, seen, disliked, who.TRAINED, wanted)
    return pa.Table.from_arrays([pa.repeat(users.typed_local[user], len(columns[0])), *columns], _OF_A_USER)


def for_basket(comm: Comm, recommender: Recommender, ids: Sequence[str], wanted: Wanted) -> pa.Table | None:
    """None where the list is the popular one."""
    model = recommender.model
    if not METHODS[model.settings.method].personal:
        return None
    known = set(model.seen.items.find_here(ids).tolist())
    if not known - {-1}:
        return None
    if -1 in known:  # to be named in a warning, or found in another spelling
        items = IdList(texts_of(ids), "`items`").indexes(comm, model.seen.items, "left out")
    else:
        items = np.array(sorted(known), np.int32)
    seen = who.seen_now(model, Pairs.one_row(items))
    vector = METHODS[model.settings.method].trainer.fold_in(comm, model, seen)
    columns = _columns(comm, recommender, vector, seen, _NOTHING.items, who.FOLDED, wanted)
    return pa.Table.from_arrays(columns, _OF_A_BASKET)


def _columns(
    comm: Comm,
    recommender: Recommender,
    vector: np.ndarray,
    seen: Pairs,
    disliked: np.ndarray,
    source: int,
    wanted: Wanted,
) -> list[pa.Array]:
    (k, keep_seen, only, exclude), items = wanted, recommender.model.seen.items
    ranker, skipped = recommender.rankers.under(comm, only, exclude, 1)
    barred = _NOTHING if keep_seen else seen
    for more in disliked, skipped:
        if more is not None and len(more):
            barred = Pairs.one_row(np.union1d(barred.items, more))
    lists = ranker.by_taste(comm, vector, seen, barred, min(k, len(items)), keep_seen)
    indexes, scores = lists.indexes[0], lists.scores[0]
    if indexes[-1] < 0:
        indexes, scores = indexes[indexes >= 0], scores[indexes >= 0]
    ranks, sources = _ranks_and_sources(len(indexes), source)
    return [items.few_names(indexes), ranks, arrow_numbers(scores), sources]


@lru_cache(maxsize=32)
def _ranks_and_sources(count: int, source: int) -> tuple[pa.Array, pa.Array]:
    return arrow_numbers(np.arange(1, count + 1)), take(SOURCE_NAMES, np.full(count, source))
