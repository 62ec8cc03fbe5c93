"""Results as text for people."""

from collections.abc import Iterator
from typing import Any

from mpirank.evaluation.metrics import METRICS

_COLUMNS = (*METRICS, "coverage")
_LONGEST_LIST = 6


def metric_table(rows: dict[str, tuple[dict[str, float], int]]) -> str:
    """A line for each label, with its figures at its cutoff."""
    width = max(map(len, rows))
    lines = [" " * width + "".join(f"{name:>11}" for name in _COLUMNS)]
    for label, (figures, k) in rows.items():
        lines.append(label.ljust(width) + "".join(f"{figures[f'{name}@{k}']:11.4f}" for name in _COLUMNS))
    return "\n".join(lines)


def users_scored(figures: dict[str, float], k: int, fate: str) -> str:
    """`fate` is what became of the users who have no list of their own."""
    lines = [f"{figures['users']:,} users with {figures['test_pairs']:,} new test pairs"]
    if unknown := figures["unknown_users"]:
        known = figures.get(f"known_ndcg@{k}")
        others = "" if known is None else f"; the others have ndcg@{k} {known:.4f}"
        lines.append(f"{unknown:,} of the users are unknown, and {fate}{others}")
    if unknown := figures["unknown_item_pairs"]:
        lines.append(
            f"{unknown:,} test pairs have an item that is not in the training data, and count as misses"
        )
    if dropped := figures["seen_pairs_dropped"]:
        lines.append(f"{dropped:,} test pairs had been seen already, and were dropped")
    return "\n".join(lines)


def outline(facts: dict[str, Any], indent: str = "") -> Iterator[str]:
    """Nested facts, one a line."""
    for name, value in facts.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{name}:"
            yield from outline(value, indent + "  ")
        elif value not in (None, {}):
            yield f"{indent}{name}: {_plain(value)}"


def _plain(value: Any) -> str:
    if isinstance(value, list):
        shown = value if len(value) <= _LONGEST_LIST else [*value[:3], "...", *value[-2:]]
        return ", ".join(map(_plain, shown))
    return f"{value:.4g}" if isinstance(value, float) else f"{value:,}" if type(value) is int else str(value)
