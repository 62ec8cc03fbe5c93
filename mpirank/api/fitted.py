"""What every trained model can do."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mpirank.api.calls import public, threads_for
from mpirank.api.data import FilePath, source_of
from mpirank.api.ids import Filters, Ids, id_list, text_of, texts_in
from mpirank.api.printing import Metrics
from mpirank.api.tables import pairs_source, titles_source
from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data import Model
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.operations import query, train
from mpirank.operations.evaluate import evaluate
from mpirank.query import single
from mpirank.query.recommender import Recommender
from mpirank.storage.models import describe_model

_ONE_ID = (str, int, float, np.integer)


class NotFittedError(InputError, AttributeError):
    """Like scikit-learn's, an AttributeError too, so that `hasattr(model, "item_factors_")` works."""


class Fitted:
    """After `comm=`, each rank holds a share of the model, and every method is collective.

    Each rank then passes its own ids and gets its own rows; `only` and `exclude` are the union of the ranks'.
    """

    _fitted: tuple[Comm, Recommender]
    _files: list[Path]

    def _adopt(self, comm: Comm, model: Model, files: list[Path]) -> Self:
        self._fitted, self._files, self._filters = (comm, Recommender(model)), files, Filters(model)
        return self

    def _parts(self, ranks: int | None = None) -> tuple[Comm, Recommender]:
        if "_fitted" not in vars(self):
            raise NotFittedError(f"this {type(self).__name__} is not trained: call fit, or use mpirank.load")
        comm, recommender = self._fitted
        threads = ranks is not None and threads_for(ranks, getattr(comm, "mpi", None))
        return (alone(threads) if threads else comm), recommender

    @property
    def _model(self) -> Model:
        return self._parts()[1].model

    @public
    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        only: Ids | None = None,
        exclude: Ids | None = None,
        candidates: Any = None,
        exclude_pairs: Any = None,
        history: Any = None,
        keep_seen: bool | None = None,
        explain: bool = False,
        titles: Any = None,
        title_column: str | None = None,
        ranks: int | None = None,
        **reading: Any,
    ) -> pa.Table:
        """The best unseen items, as the columns user, item, rank and score.

        With `users`, `candidates` or `history`, a column `source` says whether a list came from the "model", from the
        "history", or is the "popular" one.

        Args:
            users: One id or many. By default those of `candidates`, or of `history`, or else all.
            k: The length of each list.
            candidates: A table, a file or a list of (user, item). Each user's list is drawn from their rows.
            exclude_pairs: Likewise, what is never listed for each user.
            history: Any data that `fit` takes, or a list of (user, item), whose users are folded in.
                A matrix has a row for each of `users`.
            keep_seen: Also list items that a user has seen. By default only a model with `repeats` does.
            explain: Add `because`, up to three of the user's own items, and for a blend each `part_NAME`.
        """
        comm, recommender = self._parts(ranks)
        keep_seen = recommender.model.has_repeats if keep_seen is None else keep_seen
        filters = self._filters.of(comm, only, "only"), self._filters.of(comm, exclude, "exclude")
        if candidates is exclude_pairs is history is titles is None:
            if "user" in reading:
                raise InputError("user= names a column of a log; to ask about a user, pass users=")
            user = users[0] if type(users) is list and len(users) == 1 else users
            if isinstance(user, _ONE_ID) and _is_plain(comm, k, explain, reading):
                table = single.for_user(
                    comm, recommender, text_of(user), single.Wanted(k, keep_seen, *filters)
                )
                if table is not None:
                    return table
        request = query.Request(
            ReadOptions.checked(reading),
            k,
            id_list(comm, recommender.model, users, "users", "users"),
            *filters,
            titles_source(comm, titles),
            title_column,
            candidates=pairs_source(comm, candidates, "candidates"),
            exclude_pairs=pairs_source(comm, exclude_pairs, "exclude_pairs"),
            explain=explain,
        )
        return query.recommend(comm, recommender, request, pairs_source(comm, history, "history"), keep_seen)

    @public
    def recommend_for(
        self,
        items: Ids,
        k: int = 10,
        *,
        only: Ids | None = None,
        exclude: Ids | None = None,
        keep_seen: bool = False,
        explain: bool = False,
        titles: Any = None,
        title_column: str | None = None,
        ranks: int | None = None,
        **reading: Any,
    ) -> pa.Table:
        """The best items for a basket or an anonymous visit, as the columns item, rank, score and source.

        Args:
            items: One id or many, in any order. If the model knows none, the list is the popular one.
            k: The length of the list.
            keep_seen: Also list `items` themselves.
            explain: Add `because`, up to three of `items`, and for a blend each `part_NAME`.
        """
        comm, recommender = self._parts(ranks)
        filters = self._filters.of(comm, only, "only"), self._filters.of(comm, exclude, "exclude")
        items = () if items is None else items
        if titles is None and _is_plain(comm, k, explain, reading) and not hasattr(items, "columns"):
            items = texts_in(items, "items")
            table = single.for_basket(comm, recommender, items, single.Wanted(k, keep_seen, *filters))
            if table is not None:
                return table
        basket = id_list(comm, recommender.model, items, "items", "items")
        options, titles = ReadOptions.checked(reading), titles_source(comm, titles)
        request = query.Request(
            options, k, None, *filters, titles, title_column, basket=basket, explain=explain
        )
        return query.recommend(comm, recommender, request, None, keep_seen)

    @public
    def predict(
        self, pairs: Any, *, history: Any = None, ranks: int | None = None, **reading: Any
    ) -> np.ndarray:
        """The score of each row, as a list would show it. NaN for an unknown item.

        Args:
            pairs: A table, a file or a list of (user, item). An unknown user gets the item's popularity.
            history: Data whose users are folded in first.
        """
        comm, recommender = self._parts(ranks)
        sources = pairs_source(comm, pairs, "pairs"), pairs_source(comm, history, "history")
        table: Any = query.predict(comm, recommender, query.Request(ReadOptions.checked(reading)), *sources)
        return np.concatenate([np.empty(0, np.float32), *map(np.from_dlpack, table["score"].chunks)])

    @public
    def similar_items(
        self,
        items: Ids | None = None,
        k: int = 10,
        *,
        only: Ids | None = None,
        exclude: Ids | None = None,
        titles: Any = None,
        title_column: str | None = None,
        ranks: int | None = None,
        **reading: Any,
    ) -> pa.Table:
        """The nearest items, by cosine and by any graph, as the columns id, neighbor, rank and score.

        Args:
            items: One id or many. By default all.
            k: The length of each list.
        """
        comm, recommender = self._parts(ranks)
        about, titles = id_list(comm, recommender.model, items, "items", "items"), titles_source(comm, titles)
        filters = self._filters.of(comm, only, "only"), self._filters.of(comm, exclude, "exclude")
        request = query.Request(ReadOptions.checked(reading), k, about, *filters, titles, title_column)
        return query.similar(comm, recommender, "items", request)

    @public
    def similar_users(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        only: Ids | None = None,
        exclude: Ids | None = None,
        ranks: int | None = None,
    ) -> pa.Table:
        """The nearest users by cosine, as the columns id, neighbor, rank and score.

        Args:
            users: One id or many. By default all.
            k: The length of each list.
        """
        comm, recommender = self._parts(ranks)
        given = {"users": users, "only": only, "exclude": exclude}
        lists: Any = (id_list(comm, recommender.model, ids, name, "users") for name, ids in given.items())
        return query.similar(comm, recommender, "users", query.Request(ReadOptions(), k, *lists))

    @public
    def evaluate(
        self,
        test: Any,
        k: int | Iterable[int] = 10,
        *,
        history: Any = None,
        repeats: bool = False,
        ranks: int | None = None,
        **reading: Any,
    ) -> dict[str, float]:
        """Ranking metrics, by names such as "ndcg@10".

        Args:
            test: Held-out pairs, as any data that `fit` takes.
            k: One cutoff or several.
            history: Data whose users are folded in before their lists are made.
        """
        comm, options = self._parts(ranks)[0], ReadOptions.checked(reading)
        test, history = source_of(comm, test), source_of(comm, history)
        return Metrics(evaluate(comm, self._model, test, k, options, history, repeats))

    @public
    def save(self, path: FilePath) -> None:
        """Write the model, for `load` and for every command, on any number of ranks.

        Args:
            path: An .h5 file.
        """
        train.save(self._parts()[0], self._model, Path(path), self._files)

    @public
    def export(self, folder: FilePath) -> None:
        """Write the ids, the vectors and any item graph. Without a graph or gains, the dot product is the score.

        Args:
            folder: Where users.parquet, items.parquet and any neighbors.parquet and own.parquet go.
        """
        train.export(self._parts()[0], self._model, Path(folder), self._files)

    def info(self) -> dict[str, Any]:
        """Sizes, the settings with their defaults resolved, and what training measured."""
        return describe_model(self._parts()[0], self._model)

    @property
    def user_ids_(self) -> np.ndarray:
        """The id of each row of `user_factors_`."""
        return self._model.seen.users.typed_local.to_numpy(zero_copy_only=False)

    @property
    def item_ids_(self) -> np.ndarray:
        """The id of each row of `item_factors_`."""
        return self._model.seen.items.typed_local.to_numpy(zero_copy_only=False)

    @property
    def user_factors_(self) -> np.ndarray:
        return _read_only(self._model.user_vectors)

    @property
    def item_factors_(self) -> np.ndarray:
        return _read_only(self._model.item_vectors)


def _is_plain(comm: Comm, k: Any, explain: bool, reading: dict[str, Any]) -> bool:
    """Whether `single` may answer."""
    return comm.size == 1 and type(k) is int and k > 0 and not (explain or reading)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
