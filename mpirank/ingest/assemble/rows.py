"""The first pass: a rank's tables become rows of codes and numbers, on a pile of likes and one of dislikes."""

from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mpirank.arrow import take
from mpirank.data.dataset import DISLIKES
from mpirank.errors import InputError
from mpirank.ingest.assemble.met_ids import MetIds
from mpirank.ingest.assemble.numbering import ADDED, EARLIER
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.cells.arrays import BadCell, Columns, is_text
from mpirank.ingest.cells.kinds import read_kinds
from mpirank.ingest.cells.times import Evidence, read_times
from mpirank.ingest.cells.values import read_numbers
from mpirank.ingest.formats.tables import Part, Table
from mpirank.ingest.options import ReadOptions

T = TypeVar("T")

LIKES, _UNSORTED = "likes", "unsorted"  # like DISLIKES, piles in the store for each volume of ids
_PROGRAM_BYTES = 2**27
_VALUE_CURE = "mend it, or choose another column with --value, or pass `--value none`"
_BATCHES_AHEAD = 4
_MAX_VALUE = 1e30  # so that sums fit in float32
_TINIEST = np.finfo(np.float32).smallest_subnormal


@dataclass(frozen=True)
class Bar:
    """What a row's value must reach to be a like."""

    min_value: float | None = None  # as it was asked for
    rating_top: float | None = None  # or else half of this

    @property
    def least(self) -> np.float32:
        # Compared as values are stored, so that 3.1 in a float32 column passes --min-value 3.1.
        with np.errstate(over="ignore"):
            return np.float32((self.rating_top or 0) / 2 if self.min_value is None else self.min_value)


class RowReader:
    """Nothing here is collective. With `bar` None, the rows wait until `sort_rows` brings one."""

    def __init__(self, store: SpillStore, users: MetIds, items: MetIds, bar: Bar | None) -> None:
        self._store, self.users, self.items, self._bar = store, users, items, bar
        self.counts = Counter(
            dict.fromkeys(("rows", "no_user", "no_item", "no_value", "zero", LIKES, DISLIKES), 0)
        )
        self.evidence, self.kinds, self.top_value = Evidence(), Counter[str](), 0.0
        self.has_values = False  # rows of a table without any then get the value 1
        self.needs_times = False
        self.keeps_users = False  # a user counts even if none of their rows is a like
        self.is_adding = False
        self._room_for_ids = max((store.limit - _PROGRAM_BYTES) / 3, store.limit / 8)

    def start_adding(self) -> None:
        """The ids so far are a data set's, and the rows to come are added to it."""
        self.users.count_each_once(EARLIER)
        self.items.count_each_once(EARLIER)
        self.is_adding = True

    def close_volume(self) -> None:
        """It must also be called after the last row."""
        self.users.close_volume()
        self.items.close_volume()

    def read(self, table: Table, part: Part, roles: dict[str, int], options: ReadOptions) -> None:
        """Put a part's rows in the store. `roles` gives the columns, with the user and the item first."""
        columns, rows_before = list(dict.fromkeys(roles.values())), 0
        users, items = self.users.vocabulary, self.items.vocabulary
        users.refuses_line_breaks = items.refuses_line_breaks = table.has_quoting
        batches = table.batches(columns, part)
        with closing(batches), ThreadPoolExecutor(1) as parser, ThreadPoolExecutor(1) as coder:  # type: ignore[type-var]
            helper = coder if part.threads > 1 else None
            for batch in _ahead(batches, parser) if helper else batches:
                cells = dict(zip(columns, batch, strict=True))
                if users.nbytes + items.nbytes > self._room_for_ids:
                    self.close_volume()
                if len(batch[0]):
                    self._read_batch(_Batch(table, part, rows_before, cells, roles, options), helper)
                rows_before += len(batch[0])

    def _read_batch(self, batch: "_Batch", helper: Executor | None) -> None:
        users, items, volume = self.users.vocabulary, self.items.vocabulary, len(self.users.volumes)
        try:
            coded = helper.submit(items.codes, batch["item"]) if helper else None
            rows = {"users": users.codes(batch["user"])}
            rows["items"] = coded.result() if coded else items.codes(batch["item"])
            self.counts["rows"] += len(rows["users"])
            rows = self._drop(batch, rows, users.blank(rows["users"]), "no_user")
            rows = self._drop(batch, rows, items.blank(rows["items"]), "no_item")
            if self.is_adding:
                self._count(ADDED, volume, rows)
            if self.keeps_users:
                self.users.count_rows(LIKES, volume, rows["users"])
            if self.has_values and len(rows["users"]):
                rows = self._read_values(batch, rows)
        except BadCell as bad:
            raise batch.error(bad) from None
        if len(rows["users"]):
            rows |= self._read_times(batch)
            if self._bar:
                self._sort(rows, volume, self._bar)
            else:
                self._store.put((_UNSORTED, volume), rows)

    def _count(self, pile: str, volume: int, rows: Columns) -> None:
        self.users.count_rows(pile, volume, rows["users"])
        self.items.count_rows(pile, volume, rows["items"])

    def _drop(self, batch: "_Batch", rows: Columns, dropped: np.ndarray, reason: str) -> Columns:
        if not dropped.any():
            return rows
        kept = np.flatnonzero(~dropped)
        self.counts[reason] += len(dropped) - len(kept)
        batch.keep(kept)
        return _taken(rows, kept)

    def _read_values(self, batch: "_Batch", rows: Columns) -> Columns:
        """A row without a value gets NaN, unless its kind of event has a weight."""
        values = np.ones(len(rows["users"]), np.float32)
        if "value" in batch.roles:
            found = read_numbers(
                batch["value"], batch.options.decimal, "value", _VALUE_CURE, may_be_blank=True
            )
            top, bottom = float(np.fmax.reduce(found, initial=0)), float(np.fmin.reduce(found, initial=0))
            if max(top, -bottom) > _MAX_VALUE:
                raise BadCell(np.nanargmax(abs(found)), f"the value is above {_MAX_VALUE}; {_VALUE_CURE}")
            values, self.top_value = found.astype(np.float32), max(self.top_value, top)
        if "event" in batch.roles:
            weights = read_kinds(batch["event"], batch.options.weights(), self.kinds)
            sizes = np.nan_to_num(values, nan=1)
            rejected = weights * np.where(sizes, abs(sizes), 1)
            values = np.select([weights == 1, weights < 0], [values, rejected], weights * sizes)
        rows["values"] = values
        # Dropped before the times are read, which such rows often lack.
        return self._drop(batch, rows, values == 0, "zero") if self._bar and not self._bar.least else rows

    def sort_rows(self, bar: Bar) -> None:
        for volume in range(len(self.users.volumes)):
            for rows in self._store.take((_UNSORTED, volume)):
                self._sort(rows, volume, bar)

    def _sort(self, rows: Columns, volume: int, bar: Bar) -> None:
        piles = {LIKES: rows}
        if (values := rows.get("values")) is not None and not (
            liked := values >= max(bar.least, _TINIEST)
        ).all():
            disliked, blank = values < bar.least, np.isnan(values)
            self.counts["no_value"] += (blanks := int(np.count_nonzero(blank)))
            self.counts["zero"] += len(values) - blanks - int(np.count_nonzero(liked | disliked))
            if blanks and bar.min_value is None:
                values[blank], liked[blank] = 1, True
            piles = {
                LIKES: _taken(rows, np.flatnonzero(liked)),
                DISLIKES: _taken(rows, np.flatnonzero(disliked)),
            }
        for pile, own in piles.items():
            if len(own["users"]):
                self.counts[pile] += len(own["users"])
                self._count(pile, volume, own)
                self._store.put((pile, volume), own)

    def _read_times(self, batch: "_Batch") -> Columns:
        if "time" not in batch.roles or self.evidence.problem:
            return {}
        try:
            source = batch.table.heading.source
            return read_times(batch["time"], batch.options.time_format, self.evidence, source)
        except BadCell as bad:
            if self.needs_times:
                raise batch.error(bad) from None
            self.evidence.problem = str(batch.error(bad))
            return {}


def _taken(rows: Columns, places: np.ndarray) -> Columns:
    return {name: column.take(places) for name, column in rows.items()}


@dataclass
class _Batch:
    """Some rows' cells, which remember where they came from as rows are dropped."""

    table: Table
    _part: Part
    _first_row: int
    _cells: dict[int, pa.Array]
    roles: dict[str, int]
    options: ReadOptions
    _kept: np.ndarray | None = None

    def __getitem__(self, role: str) -> pa.Array:
        cells = self._cells[self.roles[role]]
        if self._kept is None:
            return cells
        return take(cells.cast(pa.large_string()) if is_text(cells) else cells, self._kept)

    def keep(self, rows: np.ndarray) -> None:
        self._kept = rows if self._kept is None else self._kept.take(rows)

    def error(self, bad: BadCell) -> InputError:
        row = bad.row if self._kept is None else int(self._kept[bad.row])
        return self.table.error(self._part, self._first_row, self._cells, BadCell(row, bad.problem))


def _ahead(items: Iterator[T], thread: Executor) -> Iterator[T]:
    """The items, made on one other thread while those before them are in use."""
    coming = deque(thread.submit(next, items, None) for _ in range(_BATCHES_AHEAD))
    while (item := coming.popleft().result()) is not None:
        coming.append(thread.submit(next, items, None))
        yield item
