"""The columns of an answer: from indexes to the users' own ids, titles and explanations."""

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers, take, texts_of
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Ids, Model, Pairs, offsets_of
from mpirank.errors import InputError
from mpirank.query.topk import Lists
from mpirank.query.users import SOURCES, QueryUsers

SOURCE_NAMES = texts_of(SOURCES)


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


def explanations(
    comm: Comm, model: Model, asked: QueryUsers, lists: Lists, titles: pa.Array | None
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


def typed_like(comm: Comm, ids: Ids, texts: pa.LargeStringArray) -> pa.Array:
    """Collective. Texts that may name unknown users: as integers only if the ids are, and all of these are too."""
    try:
        typed = ids.typed(texts)
    except pa.ArrowInvalid:
        typed = None
    exact = typed is texts or (typed is not None and typed.cast(texts.type).equals(texts))  # 007 is not 7
    return typed if comm.all(exact) else texts


def list_columns(comm: Comm, ids: Ids, lists: Lists) -> tuple[np.ndarray, np.ndarray, dict[str, pa.Array]]:
    """Collective. For each entry of the lists: its query's row, its index, and its id, rank and score."""
    filled = lists.indexes >= 0
    rows, places = filled.nonzero()
    listed = lists.indexes[filled]
    columns = {"rank": arrow_numbers(places + 1), "score": arrow_numbers(lists.scores[filled])}
    return rows, listed, {"id": ids.names(comm, listed), **columns}
