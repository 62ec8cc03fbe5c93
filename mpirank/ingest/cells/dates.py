"""Dates as people spell them, parsed by DuckDB. A date without a zone is in UTC."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.errors import InputError
from mpirank.ingest import sql
from mpirank.ingest.cells.arrays import Columns, numbers

NO_TIME = np.iinfo(np.int64).min

# Applied in order, so that few formats are left to try.
_SIMPLIFICATIONS = [
    (r"[\s\x{a0}\x{202f}]+", " "),
    (r"^(MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,? ", ""),
    (r"(\d)(ST|ND|RD|TH)\b", r"\1"),
    (r"\b(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)[A-Z]*\.?", r"\1"),
    (r"^(\w+)[-./, ]+(\w+)[-./, ]+(\d+)(?:T|,? AT |,? |$)", r"\1/\2/\3 "),
    (r"(:\d\d)[.,](\d{1,6})\d*", r"\1.\2"),
    (r" ?(Z|UTC|GMT)$", ""),
    (r"(:\d\d(?:\.\d+)?) ?(?:UTC|GMT)?([-+]\d)", r"\1\2"),
    (r" ?([AP]M)$", r" \1"),
    (r" $", ""),
]
_CLOCKS = [" %H:%M:%S", "", " %H:%M", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_ZONE = r"( [\d:.]+)([-+]\d\d(?::?\d\d)?)$"
_PLAIN_DATES = {
    r"^\d{4}/": ["%Y/%m/%d", "%Y/%b/%d"],
    r"^(\d\d?/[A-Z]+|[A-Z]+/\d+)/(\d\d|\d{4})\b": ["%d/%b/%y", "%d/%b/%Y", "%b/%d/%y", "%b/%d/%Y"],
}
_DOUBTFUL = r"^\d\d?/\d\d?/(\d\d|\d{4})\b"
ORDERS = {
    "day-first": ["%d/%m/%y", "%d/%m/%Y"],
    "month-first": ["%m/%d/%y", "%m/%d/%Y"],
    "year-first": ["%y/%m/%d"],
}


def by_each_order(texts: pa.LargeStringArray, orders: list[str]) -> Columns:
    """Microseconds since 1970, or NO_TIME, for each order in which 01/02/03 may be meant."""
    texts = pc.ascii_upper(texts)
    for old, new in _SIMPLIFICATIONS:
        texts = pc.replace_substring_regex(texts, old, new)

    def reading(order: str) -> str:
        cases = (
            f"WHEN regexp_matches(text, '{shape}') THEN {_parsed([d + c for c in _CLOCKS for d in dates])}"
            for shape, dates in {**_PLAIN_DATES, _DOUBTFUL: ORDERS[order]}.items()
        )
        return f"CASE {' '.join(cases)} END"

    # The zone is read apart: given formats with and without one, DuckDB lets a row's zone leak into the next.
    zones = pc.replace_substring_regex(texts, f".*{_ZONE}|.+", r"\2")
    shifts = _select(zones, ["coalesce(epoch_us(try_strptime('1970 ' || text, '%Y %z')), 0)"])[0]
    local = _select(pc.replace_substring_regex(texts, _ZONE, r"\1"), list(map(reading, orders)))
    found = (np.where(times == NO_TIME, NO_TIME, times + shifts) for times in local)
    return dict(zip(orders, found, strict=True))


def by_format(texts: pa.LargeStringArray, time_format: str) -> np.ndarray:
    """Microseconds since 1970, or NO_TIME."""
    try:
        return _select(texts, [_parsed([time_format])])[0]
    except sql.Refused as error:
        raise InputError(f"--time-format {time_format!r} will not do: {str(error).splitlines()[0]}") from None


def _parsed(formats: list[str]) -> str:
    return f"epoch_us(try_strptime(text, [{', '.join(map(sql.literal, formats))}]))"


def _select(texts: pa.LargeStringArray, expressions: list[str]) -> list[np.ndarray]:
    selected = ", ".join(f"coalesce({expression}, {NO_TIME})::BIGINT" for expression in expressions)
    batches = list(sql.query(f"SELECT {selected} FROM cells", cells=pa.Table.from_arrays([texts], ["text"])))
    return [np.concatenate([numbers(batch[n]) for batch in batches]) for n in range(len(expressions))]
