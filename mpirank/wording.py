"""Small pieces of English that messages share."""

import math
from collections.abc import Iterable
from typing import Any


def counted(count: int, noun: str) -> str:
    """Such as "1 row" and "2,500 rows"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Iterable[str], conjunction: str = "or") -> str:
    """Such as "a, b or c"."""
    *others, last = names
    return f"{', '.join(others)} {conjunction} {last}" if others else last


def split_in_words(split: dict[str, Any]) -> str:
    """Such as "by time, at 2024-03-31 UTC", from what a part of a split records."""
    if split["by"] == "time":
        how = f"by time, at {split['cut'][:19].replace('T', ' ').removesuffix(' 00:00:00')} UTC"
    else:
        way = {"random": "at random", "last": "by each user's last items", "users": "by whole users"}
        how = f"{way[split['by']]}, with seed {split['seed']}"
    part = f", holding out {100 * split['fraction']:g}%" if split.get("fraction") else ""
    return how + part + ", with repeats" * bool(split.get("repeats"))


def in_bytes(size: float) -> str:
    """Such as "600 MB" and "2.5 GB", in the units of --memory-limit."""
    return f"{size / 2**30:,.1f} GB" if size >= 2**30 else f"{math.ceil(size / 2**20):,} MB"
