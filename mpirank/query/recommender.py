"""The answers as tables with the users' own ids. The command line and the Python API both come here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers, take, texts_of
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Dataset, Ids, Model, Pairs, batches, offsets_of
from mpirank.errors import InputError
from mpirank.methods import METHODS
from mpirank.query import users as who
from mpirank.query.filters import FEW, REMEMBERED, IdList, eligible
from mpirank.query.ranker import Ranker
from mpirank.query.scores import scores_for
from mpirank.query.similar import Nearest, nearest_in
from mpirank.query.topk import Lists
from mpirank.settings import check_number

if TYPE_CHECKING:
    from mpirank.query.given_pairs import GivenPairs

_SOURCE_NAMES = texts_of(who.SOURCES)
_OF_A_VISIT = ["item", "rank", "score", "source"]


@dataclass(frozen=True)
class Question:
    k: int = 10
    about: IdList | None = None  # everyone, if None
    only: IdList | None = None
    exclude: IdList | None = None
    titles: pa.LargeStringArray | None = None  # for this rank's share of the items
    candidates: "GivenPairs | None" = None
    exclude_pairs: "GivenPairs | None" = None
    basket: IdList | None = None  # the items of one visit, in place of users
    explain: bool = False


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
    """Keeps the catalogues of one rank's part of a model, so that a second question is quick."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.ranker = Ranker(model)
        self._filtered: list[tuple[IdList | None, IdList | None, Ranker]] = []  # the newest first
        self._nearest: dict[str, Nearest] = {}

    def _ranker_for(self, comm: Comm, only: IdList | None, exclude: IdList | None) -> Ranker:
        """Collective."""
        if only is None and exclude is None:
            return self.ranker
        found = next((kept[2] for kept in self._filtered if kept[0] is only and kept[1] is exclude), None)
        if comm.all(found is not None) and found:
            return found
        ranker = Ranker(self.model, eligible(comm, self.model.seen.items, only, exclude))
        self._filtered = [(only, exclude, ranker), *self._filtered[: REMEMBERED - 1]]
        return ranker

    def _item_indexes(self, comm: Comm, ids: IdList, fate: str) -> np.ndarray:
        """Collective. Those of the known items, ascending."""
        indexes = self.model.seen.items.match(comm, ids.texts)
        known = set(indexes.tolist())
        if ids.strict or comm.any(-1 in known):
            ids.report(comm, indexes < 0, fate, may_be_empty=True)
        return np.array(sorted(known - {-1}), np.int32)

    def _asked(self, comm: Comm, question: Question, history: Dataset | None) -> who.QueryUsers:
        """Collective."""
        model, about = self.model, question.about
        if question.basket:
            items = self._item_indexes(comm, question.basket, "left out")
            has_visit = comm.rank == 0 or not question.basket.strict  # a file is one visit, held by rank 0
            return who.visitors(comm, model, _one_row(items) if has_visit else Pairs.none(0))
        if about is None and question.candidates:
            about = question.candidates.distinct_users(comm, model)
        if about is None:
            return (
                who.named(comm, model, history.users.local, history) if history else who.everyone(comm, model)
            )
        asked = who.named(comm, model, about.texts, history)
        unknown = (asked.sources == who.UNKNOWN_USER) & (asked.disliked.counts() == 0)
        if history:
            unknown &= history.users.match(comm, asked.ids) < 0
        about.report(comm, unknown, "given the popularity list")
        return asked

    def recommend(
        self, comm: Comm, question: Question, history: Dataset | None = None, keep_seen: bool = False
    ) -> Iterator[pa.Table]:
        """Collective. This rank's rows of the answer, in at least one batch."""
        model, k = self.model, check_number("k", question.k, int, 1)
        users, items = model.seen.users, model.seen.items
        asked, exclude = self._asked(comm, question, history), question.exclude
        if question.candidates:
            asked = replace(asked, candidates=question.candidates.rows_for(comm, model, asked.ids))
        if question.exclude_pairs:
            asked = replace(asked, excluded=question.exclude_pairs.rows_for(comm, model, asked.ids))
        elif exclude and comm.size == 1 and len(asked) == 1 and len(exclude.texts) <= FEW:
            asked, exclude = (
                replace(asked, excluded=_one_row(self._item_indexes(comm, exclude, "ignored"))),
                None,
            )
        ranker = self._ranker_for(comm, question.only, exclude)
        is_named = question.about or history or question.candidates
        ids = _typed_like(comm, users, asked.ids) if is_named else asked.ids

        done = 0
        for batch, lists in ranker.lists(comm, asked, k, keep_seen):
            rows, listed, columns = _columns(*ranker.items(comm), lists)
            own = ids[done : done + len(batch)] if is_named else users.typed(batch.ids)
            table = {} if question.basket else {"user": take(own, rows)}
            table |= {"item": columns.pop("id"), **columns}
            if is_named or question.basket:
                table["source"] = take(_SOURCE_NAMES, batch.sources[rows])
            if question.titles is not None:
                table["title"] = items.share.fetch(comm, question.titles, listed)
            if question.explain:
                table |= _explanations(comm, model, batch, lists, question.titles)
            done += len(batch)
            yield pa.Table.from_arrays(list(table.values()), list(table))

    def _one_list(
        self,
        comm: Comm,
        vector: np.ndarray,
        seen: Pairs,
        disliked: Pairs | None,
        k: int,
        keep_seen: bool,
        only: IdList | None,
        exclude: IdList | None,
    ) -> list[pa.Array]:
        """On one rank: the columns item, rank and score."""
        barred, items = Pairs.none(1) if keep_seen else seen, self.model.seen.items
        if disliked:
            barred = _one_row(np.union1d(barred.items, disliked.items))
        if exclude and len(exclude.texts) <= FEW:
            barred = _one_row(np.union1d(barred.items, self._item_indexes(comm, exclude, "ignored")))
            exclude = None
        ranker = self._ranker_for(comm, only, exclude)
        (indexes,), (scores,) = ranker.by_taste(comm, vector, seen, barred, min(k, len(items)), keep_seen)
        count = len(indexes) if indexes[-1] >= 0 else int(indexes.argmin())
        return [items.names(comm, indexes[:count]), _ranks(count), arrow_numbers(scores[:count])]

    def recommend_one(
        self, comm: Comm, user_id: str, k: int, keep_seen: bool, only: IdList | None, exclude: IdList | None
    ) -> pa.Table | None:
        """On one rank: what `recommend` gives for a known user, in a third of the time. None for an unknown one."""
        model, users = self.model, self.model.seen.users
        if (user := int(users.find(comm, texts_of([user_id]))[0])) < 0:
            return None
        vector, seen = model.user_vectors[user : user + 1], model.seen.pairs.rows(user, user + 1)
        disliked = who.everyone(comm, model).disliked.rows(user, user + 1) if model.seen.aside else None
        columns = self._one_list(comm, vector, seen, disliked, k, keep_seen, only, exclude)
        own = users.names(comm, np.array([user] * len(columns[0]), np.int64))
        return pa.Table.from_arrays([own, *columns, _sources(len(own), who.TRAINED)], ["user", *_OF_A_VISIT])

    def recommend_basket(
        self, comm: Comm, basket: IdList, k: int, keep_seen: bool, only: IdList | None, exclude: IdList | None
    ) -> pa.Table | None:
        """On one rank: what `recommend` gives for a basket, sooner. None where that is the popularity list."""
        asked = who.visitors(comm, self.model, _one_row(self._item_indexes(comm, basket, "left out")))
        if asked.sources[0] == who.UNKNOWN_USER:
            return None
        columns = self._one_list(comm, asked.vectors, asked.seen, None, k, keep_seen, only, exclude)
        return pa.Table.from_arrays([*columns, _sources(len(columns[0]), who.FOLDED)], _OF_A_VISIT)

    def predict(self, comm: Comm, pairs: "GivenPairs", history: Dataset | None = None) -> Iterator[pa.Table]:
        """Collective. This rank's rows with their scores, in at least one batch."""
        from mpirank.query.given_pairs import numbered

        model, indexes = self.model, pairs.item_indexes(comm, self.model, "given no score")
        ids, rows = numbered(pairs.users)
        asked = who.named(comm, model, ids, history)
        users = IdList(ids, f"the user column of {pairs.name}")
        users.report(comm, asked.sources == who.UNKNOWN_USER, "scored by popularity")
        known = np.flatnonzero(indexes >= 0)
        known = known[rows[known].argsort(kind="stable")]
        wanted = Pairs(
            offsets_of(np.bincount(rows[known], minlength=len(ids))), indexes[known].astype(np.int32)
        )
        scores = np.full(len(rows), np.nan, np.float32)
        scores[known] = scores_for(comm, model, asked, wanted)
        names = (
            _typed_like(comm, model.seen.users, pairs.users),
            _typed_like(comm, model.seen.items, pairs.items),
        )
        yield pa.Table.from_arrays([*names, arrow_numbers(scores)], ["user", "item", "score"])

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
            rows, listed, columns = _columns(comm, ids, nearest(comm, indexes, k))
            own = take(ids.names(comm, indexes), rows)
            table = {"id": own, "neighbor": columns.pop("id"), **columns}
            if question.titles is not None:
                table["title"] = take(ids.share.fetch(comm, question.titles, indexes), rows)
                table["neighbor_title"] = ids.share.fetch(comm, question.titles, listed)
            yield pa.Table.from_arrays(list(table.values()), list(table))


def _one_row(items: np.ndarray) -> Pairs:
    return Pairs(np.array([0, len(items)]), items)


@lru_cache(maxsize=16)
def _ranks(count: int) -> pa.Array:
    return arrow_numbers(np.arange(1, count + 1))


@lru_cache(maxsize=32)
def _sources(count: int, source: int) -> pa.Array:
    return take(_SOURCE_NAMES, np.full(count, source))


def _explanations(
    comm: Comm, model: Model, asked: who.QueryUsers, lists: Lists, titles: pa.Array | None
) -> dict[str, pa.Array]:
    """Collective. The columns that say why, with a row for each entry of the lists."""
    from mpirank.query.reasons import parts, reasons

    filled, items = lists.indexes >= 0, model.seen.items
    listed = Pairs(offsets_of(filled.sum(axis=1)), lists.indexes[filled])
    found = reasons(comm, model, asked, listed)
    offsets, own = arrow_numbers(offsets_of((found >= 0).sum(axis=1))), found[found >= 0]
    columns = {"because": pa.LargeListArray.from_arrays(offsets, items.names(comm, own))}
    if titles is not None:
        columns["because_titles"] = pa.LargeListArray.from_arrays(
            offsets, items.share.fetch(comm, titles, own)
        )
    for name, part in parts(comm, model, asked, listed, lists.scores[filled]).items():
        columns[f"part_{name.replace(' ', '_')}"] = arrow_numbers(part)
    return columns


def _typed_like(comm: Comm, ids: Ids, texts: pa.LargeStringArray) -> pa.Array:
    """Collective. Texts that may name unknown users: as integers only if the ids are, and all of these are too."""
    try:
        typed = ids.typed(texts)
    except pa.ArrowInvalid:
        typed = None
    exact = typed is texts or (typed is not None and typed.cast(texts.type).equals(texts))  # 007 is not 7
    return typed if comm.all(exact) else texts


def _columns(comm: Comm, ids: Ids, lists: Lists) -> tuple[np.ndarray, np.ndarray, dict[str, pa.Array]]:
    """Collective. For each entry of the lists: its query's row, its index, and its id, rank and score."""
    filled = lists.indexes >= 0
    rows, places = filled.nonzero()
    listed = lists.indexes[filled]
    columns = {"rank": arrow_numbers(places + 1), "score": arrow_numbers(lists.scores[filled])}
    return rows, listed, {"id": ids.names(comm, listed), **columns}
