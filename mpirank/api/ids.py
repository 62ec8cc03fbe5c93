"""The ids that a caller passes, as lists of texts."""

from collections.abc import Callable, Iterable, Sized
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa

from mpirank.arrow import texts_of
from mpirank.comm.base import Comm
from mpirank.data import Model
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.query.filters import FEW, REMEMBERED, IdList

Id = str | int
Ids = Id | Iterable[Id]


def text_of(name: Any) -> str:
    """An id of any type that a column of ids may have. A missing one, such as None or NaN, is an empty text."""
    if isinstance(name, str) or type(name) is int or isinstance(name, np.integer):
        return str(name).strip()
    if isinstance(name, float) and name % 1 == 0 and abs(name) < 2**53:
        return str(int(name))
    from mpirank.ingest.cells.arrays import BadCell
    from mpirank.ingest.cells.vocabulary import id_texts

    name = name.as_py() if isinstance(name, pa.Scalar) else name
    with suppress(BadCell, pa.ArrowException, OverflowError):
        plain = str(name) if isinstance(name, UUID) else name
        if not isinstance(name, bool | np.bool_):
            cells = pa.array([plain], from_pandas=True)
            return "" if cells.null_count else id_texts(cells, "id")[0][0].as_py().strip()
    raise InputError(f"an id is a string or an integer, or of the type that it had in the data, not {name!r}")


def texts_in(ids: Any, name: str) -> list[str]:
    """Of one id or a collection: each once, in order. A missing id is left out of a collection, as of a table."""
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        return [text_of(ids)]
    if len(getattr(ids, "shape", ())) > 1:
        raise InputError(f"`{name}` takes one column of ids, not a table")
    texts = dict.fromkeys(map(text_of, ids))
    texts.pop("", None)
    return list(texts)


def id_list(comm: Comm, model: Model, ids: Any, name: str, side: str) -> IdList | None:
    """Collective. One id, many, or a table with a column of "users" or "items"."""
    if ids is None:
        return None
    with comm.together():
        if not hasattr(ids, "columns"):
            return IdList(texts_of(texts_in(ids, name)), f"`{name}`")
        from mpirank.query.side_files import read_ids

        texts = read_ids(ids, ReadOptions(), side[:-1], model.seen.origin.get("rules", {}), name)
        return IdList(texts, f"`{name}`")


def _recognizer(ids: Any) -> Callable[[Any], bool] | None:
    """Tells whether a collection holds what this one holds now. One that cannot change is known at once."""
    if isinstance(ids, tuple | frozenset | range | pa.Array | pa.ChunkedArray | pa.Table):
        return lambda other: other is ids or (type(other) is type(ids) and other == ids)
    if type(ids) in (list, set):
        copy = ids.copy()
        return lambda other: type(other) is type(copy) and other == copy
    if len(getattr(ids, "shape", ())) != 1:
        return None
    held = np.array(ids)  # keeps alive any objects whose addresses are compared
    content = held.tobytes()

    def is_same(other: Any) -> bool:
        if type(other) is not type(ids) or (array := np.asarray(other)).shape != held.shape:
            return False
        return array.dtype == held.dtype and (array.tobytes() == content or np.array_equal(array, held))

    return is_same


class Filters:
    """Gives the same IdList for a filter that comes again, so that its catalogue is found again too."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._known: list[tuple[str, Callable[[Any], bool], IdList]] = []

    def of(self, comm: Comm, ids: Any, name: str) -> IdList | None:
        """Collective. `name` is "only" or "exclude"."""
        if ids is None:
            return None
        found = next((kept for its, is_same, kept in self._known if its == name and is_same(ids)), None)
        if comm.all(found is not None):
            return found
        made = id_list(comm, self._model, ids, name, "items")
        is_passing = name == "exclude" and isinstance(ids, Sized) and len(ids) <= FEW
        if made and not is_passing and (is_same := _recognizer(ids)):
            made = replace(made, lasting=True)
            self._known = [(name, is_same, made), *self._known[: 2 * REMEMBERED - 1]]
        return made
