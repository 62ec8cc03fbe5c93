"""Cells as times. What 01/02/2024 or 1700000000 means is settled only once the whole log has been seen."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import arrow_numbers
from mpirank.errors import InputError
from mpirank.ingest.cells import dates
from mpirank.ingest.cells.arrays import BadCell, Columns, as_text, distinct, is_text, numbers, trimmed
from mpirank.ingest.cells.values import read_numbers

UNITS = {"seconds": 10**6, "milliseconds": 10**3, "microseconds": 1, "nanoseconds": 10**-3}
_SERIAL, _SERIAL_OF_1970 = "spreadsheet days", 25_569
_LATEST = 10**17  # microseconds: the year 5138
_DATES_AS_NUMBERS = {  # with the range that all of a log's numbers must lie in
    _SERIAL: (_SERIAL_OF_1970, 73_415),
    "%Y%m%d": (1900_01_01, 2100_12_31),
    "%Y%m%d%H%M%S": (1900_01_01_000000, 2100_12_31_235959),
}
_CURE = "mend it, give its form with --time-format (such as '%d.%m.%Y %H:%M'), or pass `--time none`"

_SETTLED, _NUMBER = "times", "times as numbers"


@dataclass
class Evidence:
    """What one rank has learnt about a column of times."""

    orders: set[str] = field(default_factory=lambda: set(dates.ORDERS))  # those that fit every date
    doubts: dict[tuple[str, str], str] = field(default_factory=dict)  # a date on which two orders differ
    low: float = math.inf  # of the numbers, 0 aside
    high: float = -math.inf
    problem: str | None = None  # why the column cannot be used


def check_time_format(time_format: str | None) -> None:
    if time_format and "%" not in time_format and time_format not in (*dates.ORDERS, *UNITS):
        choices = ", ".join((*dates.ORDERS, *UNITS))
        raise InputError(f"--time-format must be one of {choices}, or a pattern such as '%d.%m.%Y %H:%M'")


def read_times(cells: pa.Array, time_format: str | None, evidence: Evidence, source: str) -> Columns:
    """The cells in each way that they can still be meant, or BadCell."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        if cells.null_count:
            raise BadCell(cells.is_null().index(True).as_py(), f"the time is missing; {_CURE}")
        moments = cells.cast(pa.timestamp("us", getattr(cells.type, "tz", None)), safe=False)
        return {_SETTLED: numbers(moments.view(pa.int64()))}
    if pa.types.is_nested(cells.type) or pa.types.is_temporal(cells.type):
        raise BadCell(0, f"the time has the type {cells.type}; {_CURE}")
    if time_format and "%" in time_format:
        spellings, places = distinct(trimmed(cells))
        if time_format.endswith("%z"):
            spellings = pc.replace_substring_regex(spellings, "Z$", "+00")
        return {_SETTLED: _all_read(dates.by_format(spellings, time_format)[places], cells)}
    if not is_text(cells) or _is_number(cells[:1]):
        counts = _cast(cells, pa.int64())
        if counts is None:
            counts = read_numbers(cells, None, "time", _CURE).astype(np.float64)
        if len(nonzero := counts if counts.all() else counts[counts != 0]):
            evidence.low, evidence.high = min(evidence.low, nonzero.min()), max(evidence.high, nonzero.max())
        return {_NUMBER: counts}
    for zone in (None, "UTC"):
        if (iso := _cast(cells, pa.timestamp("us", zone))) is not None:
            return {_SETTLED: iso}
    return _read_dates(cells, time_format, evidence, source)


def _cast(cells: pa.Array, kind: pa.DataType) -> np.ndarray | None:
    try:
        cells[:64].cast(kind)  # a cast that fails is slow, so try a few cells first
        return None if cells.null_count else numbers(cells.cast(kind).view(pa.int64()))
    except pa.ArrowException:
        return None


def _is_number(cell: pa.Array) -> bool:
    return trimmed(cell)[0].as_py().lstrip("-").replace(",", ".").replace(".", "", 1)[:11].isdecimal()


def _all_read(times: np.ndarray, cells: pa.Array) -> np.ndarray:
    if (bad := (times == dates.NO_TIME) | (np.abs(times) > 3 * _LATEST)).any():
        text = trimmed(cells[bad.argmax() :][:1])[0].as_py()
        problem = f"{text[:40]!r} is no date, or is not written like the others" if text else "is missing"
        raise BadCell(bad.argmax(), f"the time {problem}; {_CURE}")
    return times


def _read_dates(cells: pa.Array, time_format: str | None, evidence: Evidence, source: str) -> Columns:
    spellings, places = distinct(as_text(cells))
    orders = [time_format] if time_format in dates.ORDERS else sorted(evidence.orders)
    readings = dates.by_each_order(trimmed(spellings), orders)
    _all_read(min(readings.values(), key=lambda times: (times == dates.NO_TIME).sum())[places], cells)
    readings = {order: times for order, times in readings.items() if (times != dates.NO_TIME).all()}
    evidence.orders = set(readings)
    for one in readings:
        for other in readings:
            if (differ := readings[one] != readings[other]).any():
                text = spellings[int(differ.argmax())].as_py().strip()
                evidence.doubts.setdefault((one, other), f"{source}: the date {text!r}")
    if all(np.array_equal(times, readings[min(readings)]) for times in readings.values()):
        return {_SETTLED: readings[min(readings)][places]}
    return {order: times[places] for order, times in readings.items()}


def settle(evidence: list[Evidence], time_format: str | None) -> Callable[[Columns], np.ndarray]:
    """From all the ranks' evidence, the function that turns what `read_times` gave into microseconds."""
    for found in evidence:
        if found.problem:
            raise InputError(found.problem)
    orders = sorted(set.intersection(*(found.orders for found in evidence)))
    if not orders:
        raise InputError("some of the log's dates are day-first and some are not; write them in one form")
    for found in evidence:
        for (one, other), date in found.doubts.items():
            if one in orders and other in orders:
                cures = " or ".join(f"`--time-format {order}`" for order in orders)
                raise InputError(f"{date} could be {' or '.join(orders)}; say which with {cures}")
    low, high = min(found.low for found in evidence), max(found.high for found in evidence)
    unit = _unit(low, high, time_format)

    def microseconds(columns: Columns) -> np.ndarray:
        if _NUMBER in columns:
            return _from_numbers(columns[_NUMBER], unit)
        return columns[_SETTLED if _SETTLED in columns else orders[0]]

    return microseconds


def order_of_dates(evidence: list[Evidence]) -> str | None:
    """The one order of day, month and year that fits the log, if its dates tell."""
    orders = set.intersection(*(found.orders for found in evidence))
    return orders.pop() if len(orders) == 1 else None


def _unit(low: float, high: float, time_format: str | None) -> str:
    largest = max(abs(float(low)), abs(float(high))) if low <= high else 0
    fitting = [unit for unit, factor in UNITS.items() if largest * factor < _LATEST]
    if not fitting or (time_format in UNITS and time_format not in fitting):
        raise InputError(f"the time {largest:.0f} is too far from 1970; check --time and --time-format")
    if time_format in UNITS:
        return time_format
    for pattern, (first, last) in _DATES_AS_NUMBERS.items():
        if first <= low <= high <= last:
            return pattern
    if fitting[0] != "seconds" and 0 < low < high / 500:
        raise InputError(
            f"the times run from {low:.0f} to {high:.0f}, so they seem to be in different units;"
            f" write them in one, or pass `--time-format {fitting[0]}`"
        )
    return fitting[0]


def _from_numbers(counts: np.ndarray, unit: str) -> np.ndarray:
    if unit == _SERIAL:
        return np.rint((counts - _SERIAL_OF_1970) * 86_400).astype(np.int64) * UNITS["seconds"]
    if unit in _DATES_AS_NUMBERS:
        spellings, places = distinct(arrow_numbers(counts.astype(np.int64)))
        times = dates.by_format(as_text(spellings), unit)
        if (bad := times == dates.NO_TIME).any():
            raise InputError(
                f"the times look like {unit}, but {spellings[int(bad.argmax())]} is no date;"
                " mend it, or pass `--time-format seconds`"
            )
        return times[places]
    if counts.dtype.kind == "f":
        return np.rint(counts * UNITS[unit]).astype(np.int64)
    return counts // 1000 if unit == "nanoseconds" else counts * UNITS[unit]
