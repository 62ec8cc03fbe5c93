"""The first pass: a rank's tables become rows of codes and numbers, less the rows that the rules drop."""

from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import numpy as np
import pyarrow as pa

from mpirank.arrow import take
from mpirank.errors import InputError
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.cells.arrays import BadCell, Columns, is_text
from mpirank.ingest.cells.times import Evidence, read_times
from mpirank.ingest.cells.values import read_numbers
from mpirank.ingest.cells.vocabulary import Vocabulary
from mpirank.ingest.formats.tables import Part, Table
from mpirank.ingest.options import ReadOptions
from mpirank.wording import counted

T = TypeVar("T")

ROWS = "rows"  # the pile in the store
DROPS = {
    "no_user": "with no user",
    "no_item": "with no item",
    "not_positive": "with a value of 0 or less",
    "below_min_value": "with a value below --min-value",
}
_VALUE_CURE = "mend it, or choose another column with --value, or pass `--value none`"
_BATCHES_AHEAD = 4
_MAX_VALUE = 1e30  # so that sums fit in float32


class RowReader:
    def __init__(
        self, options: ReadOptions, store: SpillStore, expected_rows: int, times_required: bool
    ) -> None:
        self._options, self._store, self._times_required = options, store, times_required
        self.users, self.items = Vocabulary("user", expected_rows), Vocabulary("item", expected_rows)
        self.counts = Counter(dict.fromkeys(("rows", *DROPS), 0))
        self.evidence = Evidence()

    def read(self, table: Table, part: Part, roles: dict[str, int]) -> None:
        """Put a part's rows in the store. `roles` gives the columns, with the user and the item first."""
        columns, rows_before = list(dict.fromkeys(roles.values())), 0
        batches = table.batches(columns, part)
        with closing(batches), ThreadPoolExecutor(1) as parser, ThreadPoolExecutor(1) as coder:  # type: ignore[type-var]
            helper = coder if part.threads > 1 else None
            for batch in _ahead(batches, parser) if helper else batches:
                cells = dict(zip(columns, batch, strict=True))
                if len(batch[0]):
                    self._read_batch(_Batch(table, part, rows_before, cells, roles), helper)
                rows_before += len(batch[0])

    def _read_batch(self, batch: "_Batch", helper: Executor | None) -> None:
        try:
            items = helper.submit(self.items.codes, batch["item"]) if helper else None
            rows = {"users": self.users.codes(batch["user"])}
            rows["items"] = items.result() if items else self.items.codes(batch["item"])
            self.counts["rows"] += len(rows["users"])
            rows = self._drop(batch, rows, self.users.blank(rows["users"]), "no_user")
            rows = self._drop(batch, rows, self.items.blank(rows["items"]), "no_item")
            if "value" in batch.roles and len(rows["users"]):
                rows = self._read_values(batch, rows)
        except BadCell as bad:
            raise batch.error(bad) from None
        self.users.count_rows(rows["users"])
        self.items.count_rows(rows["items"])
        if len(rows["users"]):
            self._store.put(ROWS, rows | self._read_times(batch))

    def _drop(self, batch: "_Batch", rows: Columns, dropped: np.ndarray, reason: str) -> Columns:
        if not dropped.any():
            return rows
        kept = np.flatnonzero(~dropped)
        self.counts[reason] += len(dropped) - len(kept)
        batch.keep(kept)
        return {name: column.take(kept) for name, column in rows.items()}

    def _read_values(self, batch: "_Batch", rows: Columns) -> Columns:
        values = read_numbers(batch["value"], self._options.decimal, "value", _VALUE_CURE)
        if values.max() > _MAX_VALUE:
            raise BadCell(values.argmax(), f"the value is above {_MAX_VALUE}; {_VALUE_CURE}")
        # Compared as they are stored, so that 3.1 in a float32 column passes --min-value 3.1.
        with np.errstate(over="ignore"):
            rows["values"] = values.astype(np.float32)
            least = np.float32(self._options.min_value or 0)
        rows = self._drop(batch, rows, rows["values"] <= 0, "not_positive")
        return self._drop(batch, rows, rows["values"] < least, "below_min_value")

    def _read_times(self, batch: "_Batch") -> Columns:
        if "time" not in batch.roles or self.evidence.problem:
            return {}
        try:
            source = batch.table.heading.source
            return read_times(batch["time"], self._options.time_format, self.evidence, source)
        except BadCell as bad:
            if self._times_required:
                raise batch.error(bad) from None
            self.evidence.problem = str(batch.error(bad))
            return {}


class _Batch:
    """Some rows' cells, which remember where they came from as rows are dropped."""

    def __init__(
        self, table: Table, part: Part, first_row: int, cells: dict[int, pa.Array], roles: dict[str, int]
    ) -> None:
        self.table, self.roles = table, roles
        self._part, self._first_row, self._cells = part, first_row, cells
        self._kept: np.ndarray | None = None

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


def summary(counts: dict[str, int]) -> str:
    phrases = {reason: f"dropped {counts[reason]:,} {text}" for reason, text in DROPS.items()}
    phrases["merged"] = f"merged {counted(counts.get('merged', 0), 'repeat')} of a pair"
    outside = counted(counts.get("outside_core", 0), "pair")
    phrases["outside_core"] = f"dropped {outside} for --min-user-count and --min-item-count"
    told = [phrase for name, phrase in phrases.items() if counts.get(name)]
    return "; ".join([f"read {counted(counts['rows'], 'row')}", *told])


def _ahead(items: Iterator[T], thread: Executor) -> Iterator[T]:
    """The items, made on one other thread while those before them are in use."""
    coming = deque(thread.submit(next, items, None) for _ in range(_BATCHES_AHEAD))
    while (item := coming.popleft().result()) is not None:
        coming.append(thread.submit(next, items, None))
        yield item
