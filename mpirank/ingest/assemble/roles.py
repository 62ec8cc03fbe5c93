"""The columns that each of a log's tables is read by, agreed among the ranks."""

from collections import Counter
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice

from mpirank.comm.base import Comm
from mpirank.errors import InputError
from mpirank.ingest.cells.arrays import BadCell
from mpirank.ingest.cells.kinds import are_kinds, read_kinds
from mpirank.ingest.formats.columns import Heading, named, optional_column, usual
from mpirank.ingest.formats.tables import Part, Table
from mpirank.ingest.options import ReadOptions

_PERHAPS_EVENTS = ("reaction", "type", "kind", "verb", "vote")
_TABLES_TRIED, _MOST_KINDS_TRIED = 8, 100


@dataclass(frozen=True)
class Choice:
    heading: Heading
    form: str
    columns: dict[str, int]  # by role, with the user and the item first
    no_times: str | None  # why there is no column of times
    options: ReadOptions  # what this table is read by

    def name(self, role: str) -> str | None:
        return self.heading.names[self.columns[role]] if role in self.columns else None

    def describe(self) -> str:
        label = "{!r}" if self.heading.has_header else "column {}"
        chosen = ", ".join(f"{role} = {label.format(self.name(role))}" for role in self.columns)
        return f"{self.heading.source} ({self.form}): {chosen}"


def with_events_found(
    comm: Comm, tables: list[Table], options: list[ReadOptions], unread: list[str]
) -> list[ReadOptions]:
    """Collective. Each table's options, which name a column such as `type` if its cells are kinds of event."""
    options = list(options)
    for name in (name for name in _PERHAPS_EVENTS if not named(unread, name)):
        places = [
            place
            for place, (table, own) in enumerate(zip(tables, options, strict=True))
            if own.event is None
            and len(named(table.heading.names, name)) == 1
            and not usual(table.heading.names, "event")
        ]
        # One verdict for the whole log, from the same few tables on any number of ranks.
        having = {tables[place].heading.source: (tables[place], options[place]) for place in places}
        sources = sorted({source for theirs in comm.allgather(list(having)) for source in theirs})
        tried = having.keys() & sources[:: len(sources) // _TABLES_TRIED + 1]
        with comm.together():
            counts = {source: _first_kinds(*having[source], name) for source in tried}
        counts = {source: kinds for theirs in comm.allgather(counts) for source, kinds in theirs.items()}
        total = sum(counts.values(), Counter[str]())
        if places and are_kinds(total, options[places[0]].weights()):
            for place in places:
                options[place] = replace(options[place], event=name)
    return options


def _first_kinds(table: Table, options: ReadOptions, name: str) -> Counter[str]:
    counts = Counter[str]()
    ids, (column,) = list(table.heading.user_and_item(options).values()), named(table.heading.names, name)
    if column in ids:
        return counts
    with suppress(BadCell), closing(table.batches([*ids, column], Part())) as batches:  # type: ignore[type-var]
        for batch in islice(batches, 1):
            read_kinds(batch[2], {}, counts)
    return counts if len(counts) <= _MOST_KINDS_TRIED else Counter()


def choose(table: Table, options: ReadOptions, wants_times: bool) -> Choice:
    heading = table.heading
    ids = heading.user_and_item(options)
    found = {role: optional_column(heading, role, options, ids) for role in ("value", "event")}
    no_times = str(heading.doubt("no column of times was read; name one with --time"))
    try:
        found["time"] = optional_column(heading, "time", options, ids) if wants_times else None
    except InputError as error:
        if options.time:
            raise
        no_times = str(error)
    columns = ids | {role: column for role, column in found.items() if column is not None}
    return Choice(heading, table.form, columns, None if "time" in columns else no_times, options)


def agree(comm: Comm, own: list[Choice]) -> list[Choice]:
    """Collective. The different ways in which the log's tables are read, after saying them."""
    kinds: dict[str, Choice] = {}
    for choice in own:
        kinds.setdefault(repr((choice.form, choice.heading.names, choice.columns)), choice)
    everyones = [pair for theirs in comm.allgather(list(kinds.items())) for pair in theirs]
    kinds = {}
    for kind, choice in sorted(everyones, key=lambda pair: pair[1].heading.source):
        kinds.setdefault(kind, choice)
    choices = list(kinds.values())
    if choices:
        _check_alike(choices)
    for choice in choices[:5]:
        comm.say(f"reading {choice.describe()}")
    return choices


def _check_alike(choices: list[Choice]) -> None:
    """Refuse tables that cannot be parts of one log."""
    first = next((choice for choice in choices if choice.heading.has_header), choices[0])
    for other in choices:
        guessed = first.heading.has_header and not other.heading.has_header
        shared = first.columns.keys() & other.columns.keys()
        moved = guessed and any(first.columns[role] != other.columns[role] for role in shared)
        if moved or ("value" in first.columns) != ("value" in other.columns):
            raise InputError(
                f"the parts of this log differ in their columns. {first.describe()}. {other.describe()}."
                " Give them the same header, or choose with --user, --item and --value (or `--value none`)"
            )
