"""Which column holds what."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

from mpirank.errors import InputError
from mpirank.ingest.options import NO_COLUMN, ReadOptions
from mpirank.wording import counted


def _ids(nouns: str) -> set[str]:
    return {noun + end for noun in nouns.split() for end in ("id", "no", "number", "code", "key", "idx")}


_USERS = "user customer visitor member client reviewer shopper buyer reader listener"
_ITEMS = "item product movie book article song track game anime video recipe business stock"
WIDE_CURE = "If it has a column for each item, give it as a row for each pair, or as a sparse matrix"
_EVENTS = "event action behavior behaviour interaction activity feedback"
_RATINGS = {
    *(
        noun + end
        for noun in ("star", "user", "review", "customer", "overall")
        for end in ("rating", "ratings")
    ),
    *("ratings", "ratingvalue", "ratingscore", "reviewscore", "reviewstars"),
}
_COUNTS = {"quantity", "qty", "count", "plays", "playcount", "clicks"}
_LIKED = {"liked", "isliked"}
_TIME = (
    r"\d{4}(-\d\d-|/\d\d?/)\d\d?([T ]\d\d?:\d\d.*)?"
    r"|(\d\d?[./]\d\d?[./]\d{4}|\d\d?/\d\d?/\d\d|\d\d-\d\d-(19|20)\d\d)( .*)?"
    r"|(?i:\d\d?-(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)-\d{2,4}( .*)?)"
    r"|[012]?\d:[0-5]\d(:[0-5]\d(\.\d+)?( ?[AP]M)?| ?[AP]M)"
)
# These could be ids too, so they count only where a table has columns to spare.
_BRIEF_TIME = (
    r"(19[7-9]|20[0-3])\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(T?[012]\d([0-5]\d){1,2})?|[012]\d:[0-5]\d"
)
_UNIX_TIME = r"([6-9]\d{8}|1\d{9})(\d{3}){0,3}(\.\d+)?"  # from 1989 to 2033

# For each role, the usual names from the most telling to the least. Two that are equally telling are a doubt.
_USUAL_NAMES = {
    "user": [
        {"user", "userid"},
        _ids(_USERS) | {"uid", "custid"},
        {*_USERS.split(), "username"},
        _ids("session account profile playlist"),
    ],
    "item": [
        {"item", "itemid"},
        _ids(_ITEMS) | {"iid", "sku", "skuid", "isbn", "asin"},
        set(_ITEMS.split()) - {"stock"},
        _ids("artist venue poi location content") | {"artist"},
    ],
    "value": [
        {"value", "rating", "bookrating", "stars"},
        _RATINGS,
        _COUNTS | {"weight", "score", "overall", "label"},
        _LIKED,
    ],
    "time": [
        {"timestamp", "datetime", "eventtime", "eventtimestamp", "unixtime", "unixreviewtime", "ts"},
        {"date", "invoicedate", "orderdate", "purchasedate", "eventdate", "transactiondate", "tdat"},
        {"time", "createdat", "reviewtime", "dt", "ds"},
    ],
    "event": [
        {noun + end for noun in _EVENTS.split() for end in ("type", "kind", "name")},
        set(_EVENTS.split()),
    ],
    "title": [
        {"title"},
        {noun + end for noun in _ITEMS.split() for end in ("title", "name")},
        {"name"},
        {"description"},
    ],
    "rank": [{"rank"}, {"position"}],
    "score": [{"score"}, {"prediction", "relevance"}],
}


@lru_cache(2**12)
def _plain(name: str) -> str:
    """`User-ID` and RecBole's `user_id:token` are both `userid`."""
    return re.sub(r":(token|float)$|[\W_]", "", name.strip().casefold())


def usual(names: Sequence[str], role: str) -> list[int]:
    """The columns whose names speak most for a role."""
    readings = [list(map(_plain, names))]
    if role in ("user", "item"):  # as in properties.product_id
        readings.append([_plain(name.rpartition(".")[2]) for name in names])
    tiers = (
        [n for n, name in enumerate(plain) if name in tier]
        for plain in readings
        for tier in _USUAL_NAMES[role]
    )
    found = next(filter(None, tiers), [])
    if not found and role == "time":
        return [place for place, name in enumerate(readings[0]) if name.endswith(("timestamp", "datetime"))]
    return found


def measure_of(name: str | None) -> Literal["rating", "count", "liked"] | None:
    """What a column of values holds, if its name tells."""
    plain = _plain(name or "")
    if plain.endswith("rating") or plain in {*_RATINGS, "stars", "overall"}:
        return "rating"
    return "count" if plain in _COUNTS else "liked" if plain in _LIKED else None


def looks_like_time(text: str, unix_too: bool = True, brief_too: bool = True) -> bool:
    forms = {_TIME: True, _UNIX_TIME: unix_too, _BRIEF_TIME: brief_too}
    return any(re.fullmatch(form, text) for form, counts in forms.items() if counts)


def named(names: Sequence[str], wanted: str) -> list[int]:
    for form in (str, str.casefold, _plain):
        if found := [place for place, name in enumerate(names) if form(name) == form(wanted) != ""]:
            return found
    return []


def are_places(cells: Sequence[str]) -> bool:
    """Whether a row is 0, 1, ..., which pandas writes above columns that have no names."""
    return len(cells) > 1 and list(cells) == list(map(str, range(len(cells))))


def roles_named(cells: Sequence[str], options: ReadOptions) -> set[str]:
    """The roles for which a row would have a column, if it were the header."""
    given = {role: getattr(options, role, None) or "" for role in _USUAL_NAMES}
    return {
        role
        for role, name in given.items()
        if usual(cells, role) or (not name.isdecimal() and name != NO_COLUMN and named(cells, name))
    }


@dataclass(frozen=True)
class Heading:
    """A table's columns. Without a header, their names are their positions."""

    source: str
    names: tuple[str, ...]
    has_header: bool = True
    first_rows: tuple[Sequence[str], ...] = ()  # of a table without a header, their first three cells
    of_times: tuple[int, ...] = ()  # the columns that have the type of a timestamp
    supplied: int = 0  # so many columns at the end come from the names of folders
    is_line: bool = False  # the names are a line of text, which could also be data

    @staticmethod
    def numbered(source: str, width: int, rows: Iterable[Sequence[str]] = ()) -> "Heading":
        names = tuple(str(place + 1) for place in range(width))
        return Heading(source, names, False, tuple(row[:3] for row in rows))

    @property
    def width(self) -> int:
        return len(self.names) - self.supplied

    def find(self, role: str, wanted: str | None, flag: str, position: int | None = None) -> int | None:
        """The column that was asked for; else the one with a usual name; else, with no header, `position`."""
        found = usual(self.names, role) if wanted is None else named(self.names, wanted)
        if wanted is None and not self.has_header and position is not None and position < self.width:
            return position
        if wanted is None and not found and role == "time":
            found = list(self.of_times)
        if len(found) > 1:
            rivals = " and ".join(f"{self.names[place]!r} (column {place + 1})" for place in found)
            raise self.doubt(f"{rivals} could each be the {role}; choose with {flag}")
        if found or wanted is None:
            return found[0] if found else None
        if wanted.isdecimal() and 1 <= int(wanted) <= len(self.names):
            return int(wanted) - 1
        raise self.doubt(f"there is no column {wanted!r} for {flag}")

    def doubt(self, problem: str) -> InputError:
        if not self.has_header:
            width = counted(len(self.names), "column")
            return InputError(f"{self.source}: {problem}. It has no header, and {width}")
        listed = ", ".join(repr(name[:60]) for name in self.names[:50])
        return InputError(f"{self.source}: {problem}. Its columns are {listed}")

    def user_and_item(self, options: ReadOptions) -> dict[str, int]:
        user = self.find("user", options.user, "--user", 0)
        item = self.find("item", options.item, "--item", 1)
        if user is None or item is None or user == item:
            raise self.doubt(
                "cannot tell which columns are the user and the item; name them with --user and --item"
                + " (or pass --no-header, if the first row is data)" * self.is_line
                + f". {WIDE_CURE}" * (self.width > 12 or (user is not None and self.width > 2))
            )
        return {"user": user, "item": item}


def optional_column(heading: Heading, role: str, options: ReadOptions, ids: dict[str, int]) -> int | None:
    """The column of values, of times or of events, if there is one."""
    wanted = getattr(options, role)
    if wanted is not None and wanted.casefold() == NO_COLUMN:
        return None
    # The order user, item, value, time says nothing about a log that has its ids elsewhere.
    third = [cell for row in heading.first_rows[:1] for cell in row[2:]]
    order = ["time", "value"] if any(map(looks_like_time, third)) else ["value", "time"]
    position = 2 + order.index(role) if set(ids.values()) == {0, 1} and role in order else None
    found = heading.find(role, wanted, f"--{role}", position)
    if found is None:
        return None
    if wanted is not None:
        if found in ids.values():
            raise heading.doubt(f"`--{role} {wanted}` is the column of the user or the item")
        return found
    others = filter(None, (options.value, options.time, options.event))
    claimed = [place for other in others for place in named(heading.names, other)]
    return None if found in (*ids.values(), *claimed) else found
