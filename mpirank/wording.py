"""Small pieces of English that messages share."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    """Such as "1 row" and "2,500 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str], conjunction: str = "or") -> str:
    """Such as "a, b or c"."""
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last
