"""Reading a log in the way that an earlier one was read: test data like training data, or a new day like the rest."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mpirank.errors import InputError
from mpirank.ingest.formats.columns import Heading, measure_of, named, usual
from mpirank.ingest.formats.files import open_table
from mpirank.ingest.formats.tables import Table
from mpirank.ingest.options import NO_COLUMN, ReadOptions

ROLES = ("user", "item", "value", "time", "event")
LAYOUT = ("format", "delimiter", "header")
SPELLING = ("quotes", "encoding", "decimal", "time_format", "missing_id")
_ALIKE = ({None, "rating"}, {None, "count"})  # a name such as `value` may be either measure
_WRITTEN_BY_SPLIT = ("user", "item", "value", "time")


@dataclass(frozen=True)
class Earlier:
    """Its rules are those in an earlier data set's origin. Each applies only where the file leaves room for it."""

    rules: dict[str, Any] = field(default_factory=dict)

    def _beneath(self, own: ReadOptions, *names: str, **more: Any) -> ReadOptions:
        return ReadOptions(**{name: self.rules.get(name) for name in names} | more | own.given())

    def _is_from_split(self, heading: Heading) -> bool:
        """What `split` writes has our own columns and spelling, whatever the log had."""
        ours = heading.names in (_WRITTEN_BY_SPLIT, _WRITTEN_BY_SPLIT[:3])
        return ours and list(heading.names) != self.rules.get("columns")

    def open(self, path: Path, own: ReadOptions) -> Table | None:
        """A file that names its columns tells its own layout. Any other is tried in the earlier one first."""
        if not any(self.rules.get(name) is not None for name in (*LAYOUT, *SPELLING)):
            return open_table(path, own)
        with suppress(InputError):
            if (table := open_table(path, own)) and self._is_from_split(table.heading):
                return table
        with suppress(InputError):
            table = open_table(path, self._beneath(own, *SPELLING))
            if table and table.heading.has_header:
                table.heading.user_and_item(self.options_for(table.heading, own))
                return table
        with suppress(InputError):
            return open_table(path, self._beneath(own, *LAYOUT, *SPELLING))
        return open_table(path, own)

    def options_for(self, heading: Heading, own: ReadOptions) -> ReadOptions:
        if not self.rules or self._is_from_split(heading):
            return own
        columns, had = {}, self.rules.get("columns") or []
        for role in ROLES:
            name = self.rules.get(role)
            if (
                name
                and named(heading.names, name)
                and heading.has_header == self.rules.get("had_header", not name.isdecimal())
            ):
                columns[role] = name
            elif not name and role in ("value", "event") and self._left_unread(heading, role, had):
                columns[role] = NO_COLUMN
        claimed = {str(column).casefold() for name, column in own.given().items() if name in ROLES}
        columns = {
            role: name
            for role, name in columns.items()
            if name == NO_COLUMN or name.casefold() not in claimed
        }
        return self._beneath(own, *SPELLING, "event_weights", **columns)

    @staticmethod
    def _left_unread(heading: Heading, role: str, had: list[str]) -> bool:
        if not heading.has_header:
            return list(heading.names) == had
        return any(named(had, heading.names[place]) for place in usual(heading.names, role))

    @property
    def value(self) -> str | None:
        return self.rules.get("value") or ("value" if "matrix_shape" in self.rules else None)

    def may_have_these_values(self, name: str | None) -> bool:
        """Whether a column may hold what the earlier values held, so that --min-value applies to it too."""
        ours, theirs = measure_of(self.value), measure_of(name)
        return bool(name and self.value) and (ours == theirs or {ours, theirs} in _ALIKE)

    def has_these_ratings(self, name: str | None) -> bool:
        """Whether a column holds the earlier ratings, and so has their rule, or their lack of one."""
        ours = measure_of(self.value)
        return ours in ("rating", "liked") and (ours == measure_of(name) or (name or "").isdecimal())
