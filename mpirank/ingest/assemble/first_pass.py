"""Reading all the sources of a log into rows, and settling the rules that they are read by."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict
from itertools import compress
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset
from mpirank.errors import InputError, NothingLeft
from mpirank.ingest.assemble.earlier import LAYOUT, ROLES, SPELLING, Earlier
from mpirank.ingest.assemble.marks import check_no_copies, held_by, marks_of, new_logs
from mpirank.ingest.assemble.met_ids import MetIds
from mpirank.ingest.assemble.numbering import spell_as_earlier
from mpirank.ingest.assemble.prepared import Prepared
from mpirank.ingest.assemble.roles import agree, choose, with_events_found
from mpirank.ingest.assemble.rows import Bar, RowReader
from mpirank.ingest.assemble.sharing import own_parts, threads_for
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.cells import times
from mpirank.ingest.cells.kinds import describe_kinds
from mpirank.ingest.cells.vocabulary import Vocabulary
from mpirank.ingest.formats.columns import measure_of
from mpirank.ingest.formats.tables import Frame, Part, Table
from mpirank.ingest.inputs import is_path, is_prepared, sources_in
from mpirank.ingest.options import NO_COLUMN, ReadOptions
from mpirank.ingest.paths import expand, size_of, unchanged
from mpirank.ingest.purpose import Purpose
from mpirank.wording import counted, listed

_BYTES_A_ROW = 20  # in a file, roughly
_RATING_TOPS = (5, 10)
_MANY_FILES, _LONGEST_SILENCE = 40, 5
_MOST_COLUMNS_KEPT = 200


class FirstPass:
    """Making one does the reading, and is collective. The rows are then in the store."""

    def __init__(
        self, comm: Comm, source: Any, options: ReadOptions, purpose: Purpose, store: SpillStore
    ) -> None:
        self._comm, self._options, self._purpose, self._store = comm, options, purpose, store
        times.check_time_format(options.time_format)
        sources = sources_in(source)
        patterns = [Path(one) for one in sources if is_path(one)]
        if comm.any(patterns != comm.broadcast(patterns)):
            raise InputError("give every rank the same paths, or give each its own table or None")
        paths = comm.on_first(lambda: expand(patterns))
        self.name = str(patterns[0]) if patterns else "the table"
        with unchanged(comm, paths), ExitStack() as files:
            are_prepared = comm.on_first(lambda: list(map(is_prepared, paths)))
            sets = [one for one in sources if isinstance(one, Dataset)] + list(compress(paths, are_prepared))
            self._sets = [Prepared(comm, one, files) for one in sets]
            self._earlier = Earlier(self._sets[0].rules if self._sets else purpose.like or {})
            logs = self._new([path for path, is_set in zip(paths, are_prepared, strict=True) if not is_set])
            sizes = comm.on_first(lambda: {path: size_of(path) for path in logs})
            parts = own_parts(comm, sizes, lambda path: self._earlier.open(path, options))
            frames = [one for one in sources if not (one is None or is_path(one) or isinstance(one, Dataset))]
            self._read(parts + self._parts_of(frames), sum(sizes.values()) // comm.size // _BYTES_A_ROW)

    def _new(self, logs: list[Path]) -> list[Path]:
        """Those that no data set holds. The marks of all are then in `self.logs`."""
        check_no_copies(logs)
        self.logs = held_by([(one.name, one.origin.get("logs", [])) for one in self._sets])
        if not (self.logs or self._purpose.times):  # what is read without its events is never added to
            return logs
        marks = marks_of(self._comm, logs)
        new = self._comm.on_first(lambda: new_logs(self._comm, marks, self.logs))
        self.logs += [marks[path] for path in new]
        return new

    def _parts_of(self, frames: list[Any]) -> list[tuple[Table, Part]]:
        comm = self._comm
        part, name = (
            Part(threads=threads_for(comm, bool(frames))),
            f"rank {comm.rank}'s" if comm.size > 1 else "the",
        )
        with comm.together():
            tables = [Frame(frame, f"{name} table") for frame in frames]
        return [(table, part) for table in tables if len(table)]

    def _rule(self, name: str) -> Any:
        """As it was given, or else as it was for the earlier data."""
        return self._options.given().get(name, self._earlier.rules.get(name))

    def _read(self, parts: list[tuple[Table, Part]], expected_rows: int) -> None:
        comm, options, sets = self._comm, self._options, self._sets
        needs_times = self._purpose.times == "needed" or (options.time or NO_COLUMN).casefold() != NO_COLUMN
        wants_times = needs_times or (self._purpose.times == "if any" and options.time is None)
        # A data set's times must not be lost for a fault in one new log.
        needs_times |= wants_times and bool(sets) and all(one.has_times for one in sets)
        tables = [table for table, _ in parts]
        with comm.together():
            each = [self._earlier.options_for(table.heading, options) for table in tables]
        each = with_events_found(comm, tables, each, self._earlier.rules.get("columns") or [])
        with comm.together():
            own = [choose(table, its, wants_times) for table, its in zip(tables, each, strict=True)]
        self.choices = agree(comm, own)
        if not (self.choices or sets):
            raise NothingLeft(f"{self.name} is empty")
        reasons = [choice.no_times for choice in self.choices]
        reasons += [
            one.origin.get("no_times", f"{one.name} has no times") for one in sets if not one.has_times
        ]
        self.no_times = next(filter(None, reasons), None) or (None if wants_times else "times were not read")
        if self.no_times and needs_times:
            raise InputError(self.no_times)

        self.rules = self._columns_read()
        bar = self._first_bar()
        users, items = (
            MetIds(self._store, Vocabulary("user", expected_rows, self._rule("missing_id"))),
            MetIds(self._store, Vocabulary("item", expected_rows)),
        )
        self.reader = reader = RowReader(self._store, users, items, bar)
        reader.has_values = bool(sets or self.rules["value"] or self.rules["event"])
        reader.needs_times, reader.keeps_users = needs_times, self._purpose.keeps_users
        stored = self._roles({"user": 0, "item": 1, "value": 2, "time": 3})
        for one in sets:
            for frame in one.frames():
                with comm.together():
                    reader.read(frame, Part(), stored, ReadOptions())
            if one is sets[0]:
                with comm.together():
                    reader.start_adding()
        with comm.together():
            for (table, part), choice in zip(_with_progress(comm, parts), own, strict=True):
                reader.read(table, part, self._roles(choice.columns), choice.options)
            reader.close_volume()
        for met in (users, items) if sets else ():
            spell_as_earlier(comm, met)
        self._settle_bar(bar)
        self._settle_times(needs_times)
        self._tell_kinds()

    def _roles(self, columns: dict[str, int]) -> dict[str, int]:
        return {role: column for role, column in columns.items() if role != "time" or not self.no_times}

    def _columns_read(self) -> dict[str, Any]:
        """The rules so far. Those of an earlier data set stay, since most of the rows were read by them."""
        rules = {name: self._rule(name) for name in (*LAYOUT, *SPELLING, "event_weights")}
        parts = [(one.name, one.rules) for one in self._sets]
        for choice in self.choices:
            heading, names = choice.heading, {role: choice.name(role) for role in ROLES}
            parts.append(
                (
                    heading.source,
                    names
                    | {"columns": list(heading.names[:_MOST_COLUMNS_KEPT]), "had_header": heading.has_header},
                )
            )
        for name, theirs in parts:
            if bool(theirs.get("value")) != bool(parts[0][1].get("value")):
                raise InputError(
                    f"only one of {parts[0][0]} and {name} has values; choose their column with --value"
                )
            if (
                theirs.get("event")
                and "event_weights" in theirs
                and theirs["event_weights"] != rules["event_weights"]
            ):
                raise InputError(f"{name} was prepared with other --event-weights; prepare its log again")
        rules = {"value": None} | parts[0][1] | rules
        rules["event"] = next(filter(None, (theirs.get("event") for _, theirs in parts)), None)
        for name in ("min_user_count", "min_item_count"):  # test data is not thinned as the training data was
            rules[name] = (self._rule(name) if self._sets else getattr(self._options, name)) or 1
        return rules

    def _doubt(self, problem: str) -> InputError:
        return self.choices[0].heading.doubt(problem) if self.choices else InputError(problem)

    def _first_bar(self) -> Bar | None:
        """None where it depends on the highest value, which only the whole log can tell."""
        value, event, given = self.rules["value"], self.rules["event"], self._options
        if given.min_value is not None and not (value or event):
            raise self._doubt("--min-value needs a column of values; name it with --value")
        if given.event_weights and not event:
            raise self._doubt("--event-weights needs a column of events; name it with --event")
        only_events = event and not value and not self._earlier.rules.get("value")
        same = self._sets or only_events or self._earlier.may_have_these_values(value)
        if (min_value := self._rule("min_value") if same else given.min_value) is not None:
            may_be_ones = value == "value" != self._earlier.value and given.min_value is None
            return None if may_be_ones and not self._sets else Bar(min_value)
        if value and self._rule("min_value") is not None:
            self._comm.warn(f"the training data's --min-value is not applied to {value!r}, another measure")
        if not self._sets and self._earlier.has_these_ratings(value):
            return Bar(rating_top=self._earlier.rules.get("rating_top"))
        if measure_of(value) not in ("rating", "liked"):
            return Bar()
        if event and self.rules["event_weights"]:
            raise InputError(
                f"{value!r} times --event-weights is no rating; pass `--value none`, or --min-value"
            )
        return Bar(rating_top=1) if measure_of(value) == "liked" else None

    def _rating_top(self, highest: float) -> float | None:
        """A whole log shows its scale. The few ratings of a history may not, but its model's values may."""
        if self._sets or not self._earlier.rules:
            return highest if highest in _RATING_TOPS else None
        if highest <= (top := self._earlier.rules.get("value_top", 0)):
            return top or None
        if highest in _RATING_TOPS:
            return highest
        raise self._doubt(
            f"cannot tell the scale of {self.rules['value']!r}, whose highest is {highest:g}, since the training"
            " data had no such ratings; give the lowest that is a like with --min-value, or pass `--value none`"
        )

    def _settle_bar(self, bar: Bar | None) -> None:
        highest, value = self._comm.largest(self.reader.top_value), self.rules["value"]
        # Ratings may have lost their name, as in a table from `split`.
        self.rules.pop("value_top", None)
        if highest in _RATING_TOPS and value and not (measure_of(value) or self.rules["event"]):
            self.rules["value_top"] = highest
        if bar is None:
            if measure_of(value):
                bar = Bar(rating_top=self._rating_top(highest))
            else:  # `split` writes a 1 for each row of a log without values
                bar = Bar() if highest == 1 < self._rule("min_value") else Bar(self._rule("min_value"))
            with self._comm.together():
                self.reader.sort_rows(bar)
        for one in self._sets:
            one.check_bar(bar)
        self.rules |= asdict(bar)
        self.counts = {name: self._comm.total(int(count)) for name, count in self.reader.counts.items()}
        dropped = ("no_user", "no_item", "zero", *["no_value"] * (bar.min_value is not None))
        for name, count in ((name, one.counts.get(name, 0)) for one in self._sets for name in dropped):
            self.counts[name] += count
            self.counts["rows"] += count

    def _settle_times(self, needed: bool) -> None:
        self.microseconds = None
        if self.no_times:
            return
        evidence = self._comm.allgather(self.reader.evidence)
        try:
            self.microseconds = times.settle(evidence, self.rules["time_format"])
            # One day's dates seldom tell the order, so a later log takes it from here.
            self.rules["time_format"] = self.rules["time_format"] or times.order_of_dates(evidence)
        except InputError as error:
            if needed:
                raise
            self.no_times = str(error)
            self._comm.warn(f"the data set will have no times: {error}")

    def _tell_kinds(self) -> None:
        if kinds := sum(self._comm.allgather(self.reader.kinds), Counter[str]()):
            weights = ReadOptions(event_weights=self.rules["event_weights"]).weights()
            self._comm.say(describe_kinds(kinds, weights))
            if absent := sorted(self._options.weights().keys() - set(map(str.casefold, kinds))):
                self._comm.warn(
                    f"--event-weights names {listed(map(repr, absent), 'and')}, which no row here has"
                )


def _with_progress(comm: Comm, parts: list[tuple[Table, Part]]) -> Iterator[tuple[Table, Part]]:
    """Rank 0 tells how far it is, after each quarter of many files and after any long silence."""
    spoke = time.monotonic()
    for done, part in enumerate(parts, 1):
        yield part
        quarter = len(parts) >= _MANY_FILES and 4 * done // len(parts) > 4 * (done - 1) // len(parts)
        if done < len(parts) and (quarter or time.monotonic() - spoke > _LONGEST_SILENCE):
            comm.say(
                f"read {done:,} of {counted(len(parts), 'file')}" + " on the first rank" * (comm.size > 1)
            )
            spoke = time.monotonic()
