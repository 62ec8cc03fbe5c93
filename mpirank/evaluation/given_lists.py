"""Scoring the lists that any tool has made, by the same metrics as our own models.

A row of the lists goes to the rank that has its test user, and waits there as a few numbers until all are read.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa

from mpirank.arrow import take, text_array, text_buffers, texts_of
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Dataset, Ids, Pairs, offsets_of
from mpirank.data.spellings import find_respelled
from mpirank.errors import InputError
from mpirank.evaluation.list_files import GivenLists, ListRows
from mpirank.evaluation.scoring import Figures, Judged, judge_lists, summarise
from mpirank.ingest.assemble.numbering import sorted_distinct
from mpirank.ingest.cells.arrays import distinct
from mpirank.query.users import dislikes_in
from mpirank.storage.spreadsheets import undefuse
from mpirank.wording import counted

_ENTRIES_A_RUN = 2**18


class _Finder:
    """Finds ids batch after batch, also those that our own CSV output has put an apostrophe before."""

    def __init__(self, ids: Ids) -> None:
        self._ids, self._has_told = ids, False

    def __call__(self, comm: Comm, texts: pa.LargeStringArray) -> np.ndarray:
        """Collective."""
        indexes = self._ids.find(comm, texts)
        if comm.any(len(missing := np.flatnonzero(indexes < 0))):
            indexes[missing] = find_respelled(comm, self._ids, take(texts, missing), quiet=self._has_told)
            self._has_told |= comm.any((indexes[missing] >= 0).any())
            missing = np.flatnonzero(indexes < 0)
            indexes[missing] = self._ids.find(comm, undefuse(take(texts, missing)))
        return indexes


class _Column:
    """One array that grows, since many small ones could not be kept on disk."""

    def __init__(self, dtype: type) -> None:
        self._room: np.ndarray = np.empty(0, dtype)
        self.all = self._room

    def extend(self, more: np.ndarray) -> None:
        start, stop = len(self.all), len(self.all) + len(more)
        if stop > len(self._room):
            self._room = np.empty(2 * stop, self._room.dtype)
            self._room[:start] = self.all
        self._room[start:stop] = more
        self.all = self._room[:stop]


class _Received:
    """The rows of the lists of this rank's test users, in the order of their coming."""

    def __init__(self, ordered_by: str | None) -> None:
        self._ordered_by = ordered_by
        self.users, self.items, self._readers = _Column(np.int32), _Column(np.int32), _Column(np.int32)
        self._numbers, self._text_offsets, self._utf8 = (
            _Column(np.float64),
            _Column(np.int64),
            _Column(np.uint8),
        )
        self._text_offsets.extend(np.zeros(1))

    def add(self, comm: Comm, test_users: Ids, users: np.ndarray, items: np.ndarray, rows: ListRows) -> None:
        """Collective. `users` and `items` are the indexes of the rows' ids; an unknown user's rows are dropped."""
        tested = np.flatnonzero(users >= 0)
        route = Route(comm, test_users.share.owners(users[tested]))
        self.users.extend(route.send(users[tested].astype(np.int32)) - test_users.share.start)
        self.items.extend(route.send(items[tested].astype(np.int32)))
        self._readers.extend(route.send(np.full(len(tested), comm.rank, np.int32)))
        if rows.numbers is not None:
            self._numbers.extend(route.send(rows.numbers[tested].astype(np.float64)))
        if self._ordered_by == "score":
            offsets, utf8 = text_buffers(route.send(take(rows.items, tested)))
            self._text_offsets.extend(offsets[1:] - offsets[0] + len(self._utf8.all))
            self._utf8.extend(utf8[offsets[0] : offsets[-1]])

    def best_first(self, rows: np.ndarray) -> np.ndarray:
        """Some rows' numbers, by user and then in the order of that user's list."""
        rows = np.sort(rows)
        keys = [self._readers.all[rows]]  # with the order of coming, this is the order of the file
        if self._ordered_by == "rank":
            keys.append(self._numbers.all[rows])
        if self._ordered_by == "score":  # of equal scores, trec_eval puts the greatest id first
            texts, places = distinct(take(text_array(self._text_offsets.all, self._utf8.all), rows))
            keys += [-sorted_distinct(texts, numeric=False)[1][places], -self._numbers.all[rows]]
        return rows[np.lexsort((*keys, self.users.all[rows]))]


def _receive(comm: Comm, lists: GivenLists, test: Dataset, catalogue: Ids) -> tuple[_Received, np.ndarray]:
    """Collective. Also gives each test item's index in the catalogue."""
    # A test item that the catalogue lacks is numbered after it: another tool may have known the item.
    item_indexes = catalogue.find_all(comm, test.items)
    shares_items = bool((item_indexes >= 0).any())
    item_indexes[item_indexes < 0] = len(catalogue) + np.flatnonzero(item_indexes < 0)
    find_user, find_in_test, find_in_catalogue = map(_Finder, (test.users, test.items, catalogue))
    received, has_rows, has_items = _Received(lists.ordered_by), False, False
    no_rows = ListRows(texts_of([]), texts_of([]), np.empty(0) if lists.ordered_by else None)
    for rows in comm.in_step(lists.batches, no_rows):
        (user_ids, user_places), (item_ids, item_places) = distinct(rows.users), distinct(rows.items)
        users, in_test = find_user(comm, user_ids)[user_places], find_in_test(comm, item_ids)
        items = np.where(in_test >= 0, item_indexes[in_test], find_in_catalogue(comm, item_ids))
        has_rows |= len(users) > 0
        has_items |= bool(((items if shares_items else in_test) >= 0)[item_places[users >= 0]].any())
        received.add(comm, test.users, users, items[item_places], rows)
    if not comm.any(has_rows):
        raise InputError(f"{lists.source} has no lists")
    for side, found in ("users", len(received.users.all)), ("items", has_items):
        if not comm.any(found):
            raise InputError(f"the lists have none of the test {side}; check that the same columns were read")
    return received, item_indexes


class _Past:
    """What this rank's test users have in some data, to be fetched a run of them at a time."""

    def __init__(self, comm: Comm, data: Dataset | None, test_users: Ids) -> None:
        self._data = data
        if data:
            self._indexes = data.users.match(comm, test_users.local)

    def rows(self, comm: Comm, start: int, stop: int) -> Pairs:
        """Collective."""
        if not self._data:
            return Pairs.none(stop - start)
        pairs = Pairs(self._data.pairs.offsets, self._data.pairs.items)
        return pairs.fetch(comm, self._data.users.share, self._indexes[start:stop])


def evaluate_lists(
    comm: Comm,
    lists: GivenLists,
    test: Dataset,
    ks: Sequence[int],
    train: Dataset | None = None,
    repeats: bool = False,
) -> Figures:
    """Collective. The figures are the same on every rank.

    With the training data, test pairs that are in it are dropped and coverage is of its items, as for a model.
    Without, coverage is of the test items.
    """
    catalogue, count = (train or test).items, test.users.share.count
    received, item_indexes = _receive(comm, lists, test, catalogue)
    by_user, lengths = received.users.all.argsort(), np.bincount(received.users.all, minlength=count)
    offsets, width = offsets_of(lengths), min(ks[-1], comm.largest(int(lengths.max(initial=0))))
    if width < ks[-1]:
        comm.warn(f"the longest list has {counted(width, 'item')}, fewer than the cutoff {ks[-1]}")
    likes = _Past(comm, train, test.users)
    dislikes = _Past(comm, train and dislikes_in(comm, train, catalogue), test.users)
    entries = offsets_of(np.maximum(lengths, width))
    cuts = np.union1d(entries.searchsorted(np.arange(0, entries[-1], _ENTRIES_A_RUN)), [count])

    def judged() -> Iterator[Judged]:
        for start, stop in comm.in_step(pairwise(cuts.tolist()), (0, 0)):
            rows = received.best_first(by_user[offsets[start] : offsets[stop]])
            users, items = received.users.all[rows].astype(np.int64), received.items.all[rows]
            if comm.any((np.diff(np.sort((users << 32 | items)[items >= 0])) == 0).any()):
                raise InputError("a list holds the same item twice")
            places, table = (
                np.arange(offsets[start], offsets[stop]) - offsets[users],
                np.full((stop - start, width), -1),
            )
            table[users[places < width] - start, places[places < width]] = items[places < width]
            seen = likes.rows(comm, start, stop)
            disliked = dislikes.rows(comm, start, stop).without(seen)
            barred, wanted = disliked if repeats else seen.merged(disliked), test.pairs.rows(start, stop)
            yield judge_lists(table, wanted, item_indexes, barred, seen.counts(), lengths[start:stop] > 0)

    return summarise(comm, judged(), ks, len(catalogue))
