"""Times are whole microseconds since 1970, in UTC."""

from datetime import UTC, datetime, timedelta

from mpirank.errors import InputError

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_time(text: str) -> int:
    """From an ISO date or time, which is in UTC unless it names a zone."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(f"{text!r} is not a date such as 2024-03-31 or 2024-03-31T18:00+02:00") from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // timedelta(microseconds=1)


def format_time(time: int) -> str:
    return (_EPOCH + timedelta(microseconds=int(time))).isoformat()
