"""What every trained model can do."""

import numbers
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mpirank.api.groups import checked_ranks
from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data.dataset import Dataset
from mpirank.data.ids import texts_of
from mpirank.data.model import Model
from mpirank.errors import InputError
from mpirank.evaluation import scoring
from mpirank.ingest.histories import read_history, rows_as_log
from mpirank.ingest.inputs import check_options_apply, options_from, read_data
from mpirank.ingest.options import ReadOptions
from mpirank.query.answers import Answerer, Question
from mpirank.query.filters import IdList
from mpirank.storage.exports import export_vectors
from mpirank.storage.models import describe_model, save_model
from mpirank.storage.names import check_hdf5_name
from mpirank.storage.outputs import check_outputs

Id = str | int
Ids = Id | Iterable[Id]
FilePath = str | os.PathLike[str]


class NotFittedError(InputError, AttributeError):
    """Like scikit-learn's, an AttributeError too, so that `hasattr(model, "item_factors_")` works."""


def _text_of(name: Any) -> str:
    if isinstance(name, str) or type(name) is int:
        return str(name)
    if isinstance(name, pa.Scalar):
        return _text_of(name.as_py())
    whole = isinstance(name, numbers.Integral) or (
        isinstance(name, float) and name % 1 == 0 and abs(name) < 2**53
    )
    if isinstance(name, bool) or not whole:
        raise InputError(f"an id is a string or an integer, not {name!r}")
    return str(int(name))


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
    Otherwise `ranks` is how many cores a query may use: all of them by default.
    """

    _fitted: tuple[Comm, Answerer]
    _files: list[Path]

    def _adopt(self, comm: Comm, model: Model, files: list[Path]) -> Self:
        self._fitted, self._files = (comm, Answerer(model)), [path.resolve() for path in files]
        return self

    def _parts(self, ranks: int | None = None) -> tuple[Comm, Answerer]:
        if "_fitted" not in vars(self):
            raise NotFittedError(f"this {type(self).__name__} is not trained: call fit, or use mpirank.load")
        comm, answerer = self._fitted
        threads = checked_ranks(ranks, getattr(comm, "mpi", None))
        return (alone(threads) if threads else comm), answerer

    @property
    def _model(self) -> Model:
        return self._parts()[1].model

    def _read(
        self, read: Callable[..., Dataset], source: Any, options: ReadOptions, name: str
    ) -> Dataset | None:
        comm = self._parts()[0]
        if not any(comm.allgather(source is not None)):
            return None
        scoring.point_out_other_rules(comm, self._model.seen, dataset := read(comm, source, options), name)
        return dataset

    def recommend(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        only: Ids | None = None,
        exclude: Ids | None = None,
        history: Any = None,
        keep_seen: bool = False,
        ranks: int | None = None,
        **reading: Any,
    ) -> pa.Table:
        """The best k unseen items, as the columns user, item, rank and score.

        The users are those named, or else those of `history`, or else all. A history is any data that `fit`
        takes; its users are folded in; a matrix has a row for each of `users`. With `users` or
        `history`, a column `source` says whether a list came from the "model", from the "history", or is
        the "popular" one.
        """
        comm, answerer = self._parts(ranks)
        if comm.size == 1 and only is exclude is history is None and not (keep_seen or reading):
            user = users[0] if type(users) is list and len(users) == 1 else users
            if isinstance(user, str | int | np.integer) and type(k) is int and k > 0:
                table = answerer.recommend_one(comm, _text_of(user), k)
                if table is not None:
                    return table
        question, options = (
            _question(comm, k, _id_list(comm, users, "users"), only, exclude),
            options_from(reading),
        )
        check_options_apply(options, history)
        with comm.together():
            if hasattr(history, "tocoo"):
                history = rows_as_log(history, question.about.texts if question.about else None)
        folded = self._read(read_history, history, options, "history")
        return _joined(list(answerer.recommend(comm, question, folded, keep_seen)))

    def similar_items(
        self,
        items: Ids | None = None,
        k: int = 10,
        *,
        only: Ids | None = None,
        exclude: Ids | None = None,
        ranks: int | None = None,
    ) -> pa.Table:
        """The k nearest items by cosine, of some items or all, as the columns id, neighbor, rank and score."""
        return self._similar("items", items, k, only, exclude, ranks)

    def similar_users(
        self,
        users: Ids | None = None,
        k: int = 10,
        *,
        only: Ids | None = None,
        exclude: Ids | None = None,
        ranks: int | None = None,
    ) -> pa.Table:
        """Like `similar_items`, for users."""
        return self._similar("users", users, k, only, exclude, ranks)

    def _similar(
        self, side: str, ids: Ids | None, k: int, only: Ids | None, exclude: Ids | None, ranks: int | None
    ) -> pa.Table:
        comm, answerer = self._parts(ranks)
        question = _question(comm, k, _id_list(comm, ids, side), only, exclude)
        return _joined(list(answerer.similar(comm, side, question)))

    def evaluate(
        self,
        test: Any,
        k: int | Iterable[int] = 10,
        *,
        history: Any = None,
        ranks: int | None = None,
        **reading: Any,
    ) -> dict[str, float]:
        """Ranking metrics on held-out pairs, such as "ndcg@10". `test` is any data that `fit` takes."""
        (comm, answerer), ks = self._parts(ranks), scoring.checked_ks(k)
        options, read = options_from(reading), partial(read_data, columns=["values"])
        check_options_apply(options, test, history)
        held_out, folded = (
            self._read(read, test, options, "test data"),
            self._read(read, history, options, "history"),
        )
        if held_out is None:
            raise InputError("there is no test data")
        return scoring.evaluate(comm, answerer.model, held_out, ks, folded)

    def save(self, path: FilePath) -> None:
        """Write the model as one HDF5 file, which `load` and every command read on any number of ranks."""
        comm = self._parts()[0]
        check_outputs(comm, [Path(path)], self._files)
        check_hdf5_name(comm, Path(path), "model")
        save_model(comm, Path(path), self._model)

    def export(self, folder: FilePath) -> None:
        """Write users.parquet and items.parquet, with the columns id and vector."""
        export_vectors(self._parts()[0], Path(folder), self._model, self._files)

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


def _question(comm: Comm, k: int, about: IdList | None, only: Ids | None, exclude: Ids | None) -> Question:
    return Question(k, about, _id_list(comm, only, "only"), _id_list(comm, exclude, "exclude"))


def _joined(tables: list[pa.Table]) -> pa.Table:
    return tables[0] if len(tables) == 1 else pa.concat_tables(tables)


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
