"""Pairs and titles in plain Python, as the tables that the operations take."""

import os
from collections.abc import Mapping
from glob import glob
from typing import Any

import pyarrow as pa

from mpirank.api.data import source_of
from mpirank.api.ids import text_of
from mpirank.arrow import texts_of
from mpirank.comm.base import Comm
from mpirank.errors import InputError

_FOR_BARE_IDS = {
    "history": "For a basket alone, use recommend_for",
    "candidates": "For the same items for everyone, use only=",
    "exclude_pairs": "For the same items for everyone, use exclude=",
}


def _table(**columns: list[str]) -> pa.Table:
    return pa.Table.from_arrays(list(map(texts_of, columns.values())), list(columns))


def _is_bare_id(one: Any) -> bool:
    if isinstance(one, str):  # a mistyped path has a suffix or a folder, and gets a file's error
        return not ("." in one or os.sep in one or os.path.exists(one) or glob(one))
    return isinstance(one, int)


def pairs_source(comm: Comm, pairs: Any, name: str) -> Any:
    """Collective. A list of (user, item) as a table, and anything else as `source_of` gives it."""
    with comm.together():
        if isinstance(pairs, list | tuple) and pairs:
            if all(isinstance(one, list | tuple) and len(one) == 2 for one in pairs):
                users, items = ([text_of(pair[side]) for pair in pairs] for side in (0, 1))
                return _table(user=users, item=items)
            if all(map(_is_bare_id, pairs)):
                raise InputError(
                    f"`{name}` takes a table, files or a list of (user, item), and {pairs[0]!r} is none of them. "
                    + _FOR_BARE_IDS.get(name, "For one pair, pass [(user, item)]")
                )
        return source_of(comm, pairs)


def titles_source(comm: Comm, titles: Any) -> Any:
    """Collective. A dict or a Series of titles by item as a table. Anything else stays as it is."""
    with comm.together():
        if not (
            isinstance(titles, Mapping) or (hasattr(titles, "items") and getattr(titles, "ndim", 0) == 1)
        ):
            return titles
        rows = [(text_of(item), title) for item, title in titles.items() if isinstance(title, str)]
        return _table(item=[item for item, _ in rows], title=[title for _, title in rows])
