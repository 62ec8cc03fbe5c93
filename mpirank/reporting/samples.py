"""A few users' lists, to read. Every function is collective, and rank 0 alone gets the users."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Ids, Model, Pairs, offsets_of
from mpirank.query import users as who
from mpirank.query.ranker import Ranker

_USERS, _ITEMS_SHOWN = 4, 5


class Item(NamedTuple):
    id: str
    title: str


class Sample(NamedTuple):
    user: str
    source: str  # one of users.SOURCES
    seen_count: int
    seen: list[Item]  # a few of them
    listed: list[Item]


def draw_users(comm: Comm, dataset: Dataset) -> pa.LargeStringArray:
    count = min(_USERS, len(dataset.users)) if comm.rank == 0 else 0
    drawn = np.random.default_rng(0).choice(len(dataset.users), count, replace=False)
    return dataset.users.texts(comm, drawn)


def _named(comm: Comm, rows: Pairs, items: Ids, titles: pa.Array | None) -> list[list[Item]]:
    ids = items.texts(comm, rows.items).to_pylist()
    names = [""] * len(ids) if titles is None else items.share.fetch(comm, titles, rows.items).to_pylist()
    return [list(map(Item, ids[start:stop], names[start:stop])) for start, stop in pairwise(rows.offsets)]


def held_out_items(comm: Comm, test: Dataset, users: pa.LargeStringArray) -> list[set[str]]:
    rows = who.rows_for(comm, test, users)
    return [{item.id for item in row} for row in _named(comm, rows, test.items, None)]


def samples(
    comm: Comm,
    model: Model,
    users: pa.LargeStringArray,
    history: Dataset | None,
    titles: pa.Array | None,
    repeats: bool,
) -> list[Sample]:
    """`titles` are those of this rank's share of the model's items."""
    ((asked, lists),) = Ranker(model).lists(
        comm, who.named(comm, model, users, history), _ITEMS_SHOWN, repeats
    )
    seen, filled = asked.seen, lists.indexes >= 0
    some_seen = seen.keep(np.arange(len(seen)) - seen.offsets[seen.users()] < _ITEMS_SHOWN)
    listed = Pairs(offsets_of(filled.sum(axis=1)), lists.indexes[filled])
    sources = [who.SOURCES[source] for source in asked.sources]
    named = (_named(comm, rows, model.seen.items, titles) for rows in (some_seen, listed))
    return list(map(Sample, users.to_pylist(), sources, seen.counts().tolist(), *named))
