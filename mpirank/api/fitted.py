"""What every trained model can do."""

from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self
from uuid import UUID

import numpy as np
import pyarrow as pa

from mpirank.api.calls import public, threads_for
from mpirank.api.data import FilePath, source_of
from mpirank.api.printing import Metrics
from mpirank.arrow import texts_of
from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data import Model
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.operations import query, train
from mpirank.operations.evaluate import evaluate
from mpirank.query.filters import IdList
from mpirank.query.recommender import Recommender
from mpirank.storage.models import describe_model

Id = str | int
Ids = Id | Iterable[Id]


class NotFittedError(InputError, AttributeError):
    """Like scikit-learn's, an AttributeError too, so that `hasattr(model, "item_factors_")` works."""


def _text_of(name: Any) -> str:
    """An id of any type that a column of ids may have."""
    if isinstance(name, str) or type(name) is int or isinstance(name, np.integer):
        return str(name).strip()
    if isinstance(name, float) and name % 1 == 0 and abs(name) < 2**53:
        return str(int(name))
    from mpirank.ingest.cells.arrays import BadCell
    from mpirank.ingest.cells.vocabulary import id_texts

    name = name.as_py() if isinstance(name, pa.Scalar) else name
    with suppress(BadCell, pa.ArrowException, OverflowError):
        plain = str(name) if isinstance(name, UUID) else name
        if not isinstance(name, bool | np.bool_) and (
            text := id_texts(pa.array([plain]), "id")[0][0].as_py()
        ):
            return text.strip()
    raise InputError(f"an id is a string or an integer, or of the type that it had in the data, not {name!r}")


def _id_list(comm: Comm, ids: Ids | None, name: str) -> IdList | None:
    """Collective."""
    if ids is None:
        return None
    with comm.together():
        if len(getattr(ids, "shape", ())) > 1:
            raise InputError(f"`{name}` takes one column of ids, not a table")
        names = [ids] if isinstance(ids, str | bytes) or not isinstance(ids, Iterable) else ids
        return IdList(texts_of(list(dict.fromkeys(map(_text_of, names)))), f"`{name}`")


class Fitted:
    """After `comm=`, each rank holds a share of the model, and every method is collective.

    Each rank then passes its own ids and gets its own rows; `only` and `exclude` are the union of the ranks'.
    """

    _fitted: tuple[Comm, Recommender]
    _files: list[Path]

    def _adopt(self, comm: Comm, model: Model, files: list[Path]) -> Self:
        self._fitted, self._files = (comm, Recommender(model)), files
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
        history: Any = None,
        keep_seen: bool | None = None,
        titles: Any = None,
        title_column: str | None = None,
        ranks: int | None = None,
        **reading: Any,
    ) -> pa.Table:
        """The best unseen items, as the columns user, item, rank and score.

        With `users` or `history`, a column `source` says whether a list came from the "model", from the
        "history", or is the "popular" one.

        Args:
            users: One id or many. By default those of `history`, or else all.
            k: The length of each list.
            history: Any data that `fit` takes, whose users are folded in. A matrix has a row for each of `users`.
            keep_seen: Also list items that a user has seen. By default only a model with `repeats` does.
        """
        comm, recommender = self._parts(ranks)
        keep_seen = recommender.model.has_repeats if keep_seen is None else keep_seen
        if comm.size == 1 and only is exclude is history is titles is None and not reading:
            user = users[0] if type(users) is list and len(users) == 1 else users
            if isinstance(user, str | int | np.integer) and type(k) is int and k > 0:
                table = recommender.recommend_one(comm, _text_of(user), k, keep_seen)
                if table is not None:
                    return table
        request = _request(comm, k, "users", users, only, exclude, reading, titles, title_column)
        history = source_of(comm, history)
        return query.recommend(comm, recommender, request, history, keep_seen)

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
        request = _request(comm, k, "items", items, only, exclude, reading, titles, title_column)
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
        request = _request(comm, k, "users", users, only, exclude, {})
        return query.similar(comm, recommender, "users", request)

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
        users = self._model.seen.users
        return users.typed(users.local).to_numpy(zero_copy_only=False)

    @property
    def item_ids_(self) -> np.ndarray:
        """The id of each row of `item_factors_`."""
        items = self._model.seen.items
        return items.typed(items.local).to_numpy(zero_copy_only=False)

    @property
    def user_factors_(self) -> np.ndarray:
        return _read_only(self._model.user_vectors)

    @property
    def item_factors_(self) -> np.ndarray:
        return _read_only(self._model.item_vectors)


def _request(
    comm: Comm, k: int, side: str, about: Any, only: Any, exclude: Any, reading: Any, *titles: Any
) -> query.Request:
    """Collective."""
    lists: Any = map(partial(_id_list, comm), (about, only, exclude), (side, "only", "exclude"))
    return query.Request(ReadOptions.checked(reading), k, *lists, *titles)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
