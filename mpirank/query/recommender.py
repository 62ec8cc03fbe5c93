"""The answers as tables with the users' own ids. The command line and the Python API both come here."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers, take, texts_of
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Dataset, Ids, Model, Pairs, batches
from mpirank.errors import InputError
from mpirank.methods import METHODS
from mpirank.query import users as who
from mpirank.query.filters import IdList, eligible
from mpirank.query.ranker import Ranker
from mpirank.query.similar import Nearest, nearest_in
from mpirank.query.topk import Lists
from mpirank.settings import check_number

_SOURCE_NAMES = texts_of(who.SOURCES)


@dataclass(frozen=True)
class Question:
    k: int = 10
    about: IdList | None = None  # everyone, if None
    only: IdList | None = None
    exclude: IdList | None = None
    titles: pa.LargeStringArray | None = None  # for this rank's share of the items


def match_titles(comm: Comm, items: Ids, ids: pa.LargeStringArray, titles: pa.LargeStringArray) -> pa.Array:
    """Collective. A title, or an empty text, for this rank's share of the items, from any rank's rows."""
    indexes = items.match(comm, ids)
    known = np.flatnonzero(indexes >= 0)
    if not comm.total(len(known)):
        raise InputError("the table of titles names none of the model's items")
    route = Route(comm, items.share.owners(indexes[known]))
    arrived, places = route.send(take(titles, known)), np.zeros(items.share.count, np.int64)
    places[route.send(indexes[known]) - items.share.start] = np.arange(1, len(arrived) + 1)
    return take(pa.concat_arrays([texts_of([""]), arrived]), places)


class Recommender:
    """Keeps the unfiltered catalogues of one rank's part of a model, so that a second question is quick."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.ranker = Ranker(model)
        self._nearest: dict[str, Nearest] = {}

    def recommend(
        self, comm: Comm, question: Question, history: Dataset | None = None, keep_seen: bool = False
    ) -> Iterator[pa.Table]:
        """Collective. This rank's rows of the answer, in at least one batch."""
        model, k = self.model, check_number("k", question.k, int, 1)
        users, items = model.seen.users, model.seen.items
        allowed = eligible(comm, items, question.only, question.exclude)
        if question.about:
            asked = who.named(comm, model, question.about.texts, history)
            unknown = asked.sources == who.UNKNOWN_USER
            unknown &= asked.disliked.counts() == 0
            if history:
                unknown &= history.users.match(comm, asked.ids) < 0
            question.about.report(comm, unknown, "given the popularity list")
        else:
            asked = (
                who.named(comm, model, history.users.local, history) if history else who.everyone(comm, model)
            )
        ids = _typed_like(comm, users, asked.ids) if question.about or history else users.typed(asked.ids)

        done, ranker = 0, self.ranker if allowed is None else Ranker(model, allowed)
        for batch, lists in ranker.lists(comm, asked, k, keep_seen):
            rows, listed, columns = _columns(comm, lists, items)
            table = {"user": take(ids, rows + done), "item": columns.pop("id"), **columns}
            if question.about or history:
                table["source"] = take(_SOURCE_NAMES, batch.sources[rows])
            if question.titles is not None:
                table["title"] = items.share.fetch(comm, question.titles, listed)
            done += len(batch)
            yield pa.Table.from_arrays(list(table.values()), list(table))

    def recommend_one(self, comm: Comm, user_id: str, k: int, keep_seen: bool) -> pa.Table | None:
        """On one rank: what `recommend` gives for a known user, in a third of the time. None for an unknown one."""
        model, users, items = self.model, self.model.seen.users, self.model.seen.items
        if (user := int(users.find(comm, texts_of([user_id]))[0])) < 0:
            return None
        vector, seen = model.user_vectors[user : user + 1], model.seen.pairs.rows(user, user + 1)
        barred = Pairs.none(1) if keep_seen else seen
        if model.seen.aside:
            both = np.append(barred.items, who.everyone(comm, model).disliked.rows(user, user + 1).items)
            barred = Pairs(np.array([0, len(both)]), both)
        (indexes,), (scores,) = self.ranker.by_taste(
            comm, vector, seen, barred, min(k, len(items)), keep_seen
        )
        count = len(indexes) if indexes[-1] >= 0 else int(indexes.argmin())
        ranks, sources = _ranks_and_sources(count)
        own = users.names(comm, np.array([user] * count, np.int64))
        columns = [own, items.names(comm, indexes[:count]), ranks, arrow_numbers(scores[:count]), sources]
        return pa.Table.from_arrays(columns, ["user", "item", "rank", "score", "source"])

    def similar(self, comm: Comm, side: str, question: Question) -> Iterator[pa.Table]:
        """Collective. This rank's rows of the nearest "items" or "users", in at least one batch."""
        model = self.model
        ids = model.seen.items if side == "items" else model.seen.users
        k = min(check_number("k", question.k, int, 1), len(ids))
        if not METHODS[model.settings.method].personal:
            comm.warn(f"a {model.settings.method} model knows no tastes, so all its {side} are equally alike")
        allowed = eligible(comm, ids, question.only, question.exclude)
        nearest = (allowed is None and self._nearest.get(side)) or nearest_in(comm, model, side, allowed)
        if allowed is None:
            self._nearest[side] = nearest
        asked = ids.match(comm, question.about.texts) if question.about else ids.share.indexes()
        if question.about:
            question.about.report(comm, asked < 0, "left out")
            asked = asked[asked >= 0]

        for start, stop in batches(comm, len(asked), max(k, model.graph[0].shape[1] // 8)):
            indexes = asked[start:stop]
            rows, listed, columns = _columns(comm, nearest(comm, indexes, k), ids)
            own = take(ids.names(comm, indexes), rows)
            table = {"id": own, "neighbor": columns.pop("id"), **columns}
            if question.titles is not None:
                table["title"] = take(ids.share.fetch(comm, question.titles, indexes), rows)
                table["neighbor_title"] = ids.share.fetch(comm, question.titles, listed)
            yield pa.Table.from_arrays(list(table.values()), list(table))


@lru_cache(maxsize=16)
def _ranks_and_sources(count: int) -> tuple[pa.Array, pa.Array]:
    return arrow_numbers(np.arange(1, count + 1)), take(_SOURCE_NAMES, np.full(count, who.TRAINED))


def _typed_like(comm: Comm, ids: Ids, texts: pa.LargeStringArray) -> pa.Array:
    """Collective. Texts that may name unknown users: as integers only if the ids are, and all of these are too."""
    try:
        typed = ids.typed(texts)
    except pa.ArrowInvalid:
        typed = None
    exact = typed is texts or (typed is not None and typed.cast(texts.type).equals(texts))  # 007 is not 7
    return typed if comm.all(exact) else texts


def _columns(comm: Comm, lists: Lists, ids: Ids) -> tuple[np.ndarray, np.ndarray, dict[str, pa.Array]]:
    """Collective. For each entry of the lists: its query's row, its index, and its id, rank and score."""
    filled = lists.indexes >= 0
    rows, places = filled.nonzero()
    listed = lists.indexes[filled]
    columns = {"rank": arrow_numbers(places + 1), "score": arrow_numbers(lists.scores[filled])}
    return rows, listed, {"id": ids.names(comm, listed), **columns}
