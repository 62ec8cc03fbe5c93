"""The answers as tables with the users' own ids. The command line and the Python API both come here."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers, take
from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model, Pairs, batches, offsets_of
from mpirank.methods import METHODS
from mpirank.query import users as who
from mpirank.query.columns import SOURCE_NAMES, explanations, list_columns, typed_like
from mpirank.query.filters import Filtered, IdList
from mpirank.query.ranker import Ranker
from mpirank.query.scores import scores_for
from mpirank.query.similar import nearest_but, nearest_in
from mpirank.settings import check_number

if TYPE_CHECKING:
    from mpirank.query.given_pairs import GivenPairs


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


class Recommender:
    """Keeps the catalogues of one rank's part of a model, so that a second question is quick."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.rankers = Filtered(model.seen.items, lambda _, allowed: Ranker(model, allowed))
        self._nearest = {
            side: Filtered(ids, partial(nearest_in, model, side))
            for side, ids in (("items", model.seen.items), ("users", model.seen.users))
        }

    def _asked(self, comm: Comm, question: Question, history: Dataset | None) -> who.QueryUsers:
        """Collective."""
        model, about = self.model, question.about
        if question.basket:
            items = question.basket.indexes(comm, model.seen.items, "left out")
            has_visit = comm.rank == 0 or not question.basket.strict  # a file is one visit, held by rank 0
            return who.visitors(comm, model, Pairs.one_row(items) if has_visit else Pairs.none(0))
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
        asked = self._asked(comm, question, history)
        if question.candidates:
            asked = replace(asked, candidates=question.candidates.rows_for(comm, model, asked.ids))
        if question.exclude_pairs:
            asked = replace(asked, excluded=question.exclude_pairs.rows_for(comm, model, asked.ids))
        ranker, skipped = self.rankers.under(comm, question.only, question.exclude, len(asked))
        if skipped is not None:
            asked = replace(asked, excluded=Pairs.one_row(skipped).merged(asked.excluded or Pairs.none(1)))
        is_named = question.about or history or question.candidates
        ids = typed_like(comm, users, asked.ids) if is_named else asked.ids

        done = 0
        for batch, lists in ranker.lists(comm, asked, k, keep_seen):
            rows, listed, columns = list_columns(*ranker.items(comm), lists)
            own = ids[done : done + len(batch)] if is_named else users.typed(batch.ids)
            table = {} if question.basket else {"user": take(own, rows)}
            table |= {"item": columns.pop("id"), **columns}
            if is_named or question.basket:
                table["source"] = take(SOURCE_NAMES, batch.sources[rows])
            if question.titles is not None:
                table["title"] = items.share.fetch(comm, question.titles, listed)
            if question.explain:
                table |= explanations(comm, model, batch, lists, question.titles)
            done += len(batch)
            yield pa.Table.from_arrays(list(table.values()), list(table))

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
            typed_like(comm, model.seen.users, pairs.users),
            typed_like(comm, model.seen.items, pairs.items),
        )
        yield pa.Table.from_arrays([*names, arrow_numbers(scores)], ["user", "item", "score"])

    def similar(self, comm: Comm, side: str, question: Question) -> Iterator[pa.Table]:
        """Collective. This rank's rows of the nearest "items" or "users", in at least one batch."""
        model = self.model
        ids = model.seen.items if side == "items" else model.seen.users
        k = min(check_number("k", question.k, int, 1), len(ids))
        if not METHODS[model.settings.method].personal:
            comm.warn(f"a {model.settings.method} model knows no tastes, so all its {side} are equally alike")
        asked = ids.match(comm, question.about.texts) if question.about else ids.share.indexes()
        if question.about:
            question.about.report(comm, asked < 0, "left out")
            asked = asked[asked >= 0]
        nearest, skipped = self._nearest[side].under(comm, question.only, question.exclude, len(asked))
        if skipped is not None:
            nearest = partial(nearest_but, nearest, skipped)

        for start, stop in batches(comm, len(asked), max(k, model.graph[0].shape[1] // 8)):
            indexes = asked[start:stop]
            rows, listed, columns = list_columns(comm, ids, nearest(comm, indexes, k))
            own = take(ids.names(comm, indexes), rows)
            table = {"id": own, "neighbor": columns.pop("id"), **columns}
            if question.titles is not None:
                table["title"] = take(ids.share.fetch(comm, question.titles, indexes), rows)
                table["neighbor_title"] = ids.share.fetch(comm, question.titles, listed)
            yield pa.Table.from_arrays(list(table.values()), list(table))
