"""One look at what was read, for the signs of a misread. Every function is collective."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import take
from mpirank.comm.base import Comm
from mpirank.data import Ids
from mpirank.data.spellings import plainer
from mpirank.ingest.assemble.numbering import Numbering
from mpirank.ingest.assemble.roles import Choice
from mpirank.ingest.cells.arrays import flags
from mpirank.ingest.formats.columns import WIDE_CURE, are_places, looks_like_time

_SAMPLE, _ODD_IDS_TRIED = 50, 10_000
_LOG_WIDTH = 4  # user, item, value and time
_MOST_RATINGS = 11
_STAND_INS = {
    "0",
    "-1",
    "0.0",
    "-1.0",
    "guest",
    "anonymous",
    "anon",
    "unknown",
    "null",
    "none",
    "na",
    "n/a",
    "nan",
    "undefined",
}


def check_guesses(comm: Comm, choice: Choice, numberings: dict[str, Numbering]) -> None:
    """Refuse a column that was taken for the users or the items by its position alone, and holds something else."""
    heading = choice.heading
    if choice.options.header is None and _may_begin_with_places(heading.first_rows):
        doubt = "is read as data, but pandas writes such a row above columns that have no names"
        comm.warn(f"{heading.source}: its first row {doubt}; say which it is with --header or --no-header")
    for role, numbering in numberings.items():
        if heading.has_header or getattr(choice.options, role) or not (count := len(numbering.ids)):
            continue
        rows, sample = comm.total(numbering.row_counts.sum()), _sample(comm, numbering.ids)
        spare, wide = heading.width > 2, heading.width > _LOG_WIDTH
        if all(looks_like_time(text, spare and count > max(20, rows / 2), spare) for text in sample):
            found = f"holds times such as {sample[0]!r}"
        elif spare and count == rows >= (3 if wide else 20):
            found = "is different in every row"
        elif spare and role == "user" and _are_numbered(heading.first_rows):
            found = "counts up from row to row, as an index does"
        elif (
            wide
            and rows >= 10
            and _are_amounts(sample)
            and (count <= _MOST_RATINGS or _top(comm, numbering)[0] > rows / 3)
        ):
            found = "holds only a few small numbers"
        elif (
            role == "item" and count <= _MOST_RATINGS and _are_ratings_before_ids(sample, heading.first_rows)
        ):
            found = "holds what look like ratings, and the next one what look like ids"
        else:
            continue
        problem = f"column {choice.name(role)} was taken for the {role}s, but it {found}"
        raise heading.doubt(f"{problem}; name the columns with --user and --item" + f". {WIDE_CURE}" * wide)


def _may_begin_with_places(rows: Sequence[Sequence[str]]) -> bool:
    """A sorted log may begin with user 0 and item 1 too, but then as a rule it goes on with that user."""
    return len(rows) > 1 and are_places(rows[0]) and rows[1][0] != "0"


def _are_ratings_before_ids(texts: list[str], rows: Sequence[Sequence[str]]) -> bool:
    thirds = {row[2] for row in rows if len(row) > 2}
    if not (len(thirds) > _MOST_RATINGS and all(map(str.isdecimal, thirds)) and _are_amounts(texts)):
        return False
    return max(map(float, texts)) in (5, 10) and not any(map(looks_like_time, thirds))


def _are_numbered(rows: Sequence[Sequence[str]]) -> bool:
    """Whether the first cells count up and start again. Users do so only in turns, before a rating or a time."""
    rows = [row for row in rows if len(row) > 2 and row[0].isdecimal() and len(row[0]) < 19]
    numbers, thirds = np.array([int(row[0]) for row in rows]), list({row[2] for row in rows})
    rising = np.diff(numbers) == 1
    if len(rows) < 20 or rising.mean() < 0.5 or (rising | (numbers[1:] <= 1)).mean() < 0.9:
        return False
    return not (all(map(looks_like_time, thirds)) or len(thirds) <= _MOST_RATINGS)


def _sample(comm: Comm, ids: Ids) -> list[str]:
    return ids.texts(comm, np.linspace(0, len(ids) - 1, min(len(ids), _SAMPLE)).astype(np.int64)).to_pylist()


def _are_amounts(texts: list[str]) -> bool:
    return all(text.replace(".", "", 1).isdecimal() and float(text) < 1000 for text in texts)


def _top(comm: Comm, numbering: Numbering) -> tuple[int, str]:
    """The most rows that one id has, and that id."""
    counts, texts = numbering.row_counts, numbering.ids.local
    return max(
        comm.allgather((int(counts.max()), texts[int(counts.argmax())].as_py()) if len(counts) else (0, ""))
    )


def point_out_odd_ids(comm: Comm, numberings: dict[str, Numbering]) -> None:
    """A user who stands for all the guests, and ids that are there both with and without a `.0` or leading zeros."""
    users = numberings["user"]
    (most, name), rows = _top(comm, users), comm.total(users.row_counts.sum())
    others = (rows - most) / max(1, len(users.ids) - 1)
    share, multiple = (0.01, 5) if name.casefold() in _STAND_INS else (0.2, 10)
    if len(users.ids) > 5 and most >= max(20, share * rows, multiple * others):
        cure = f"`--missing-id {name}`" if name.isprintable() and "`" not in name else "--missing-id"
        comm.warn(
            f"the user {name!r} has {most / rows:.0%} of the rows; if it stands for guests, pass {cure}"
        )
    for role, numbering in numberings.items():
        if not (ids := numbering.ids).numeric:
            # By Arrow, since `Ids.find` would load numba, which takes longer than a small log does.
            odd = flags(pc.or_(pc.ends_with(ids.local, ".0"), pc.starts_with(ids.local, "0")))
            step = np.count_nonzero(odd) // _ODD_IDS_TRIED + 1
            some = take(ids.local, np.flatnonzero(odd[::step]) * step)
            places, spellings = plainer(some)
            some, plain = (pa.concat_arrays(comm.allgather(own)) for own in (take(some, places), spellings))
            twins = ids.local.filter(pc.is_in(ids.local, plain))[:1].to_pylist() if len(plain) else []
            for twin in [twin for theirs in comm.allgather(twins) for twin in theirs][:1]:
                other = some[plain.to_pylist().index(twin)].as_py()
                comm.warn(f"{twin!r} and {other!r} are two {role}s here; if they are one, write both alike")
