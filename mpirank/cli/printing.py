"""Results as text for people."""

import json
from collections.abc import Iterator
from typing import Any

from mpirank.comm.base import Comm
from mpirank.evaluation.metrics import METRICS
from mpirank.wording import counted

_COLUMNS = (*METRICS, "coverage")
_LONGEST_LIST = 6
_ONLY_IN_JSON = ("history", "logs")


def show(comm: Comm, result: str | dict[str, Any]) -> None:
    """Not collective. Rank 0 prints text as it is, and anything else as JSON."""
    if comm.rank == 0:
        print(result if isinstance(result, str) else json.dumps(result))


def metric_table(rows: dict[str, tuple[dict[str, float], int]]) -> str:
    """A line for each label, with its figures at its cutoff."""
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(name, justify="right", width=9) for name in _COLUMNS)
    table = Table("", *columns, box=None, pad_edge=False)
    for label, (figures, k) in rows.items():
        table.add_row(label, *(f"{figures[f'{name}@{k}']:.4f}" for name in _COLUMNS))
    with (console := Console(width=200, color_system=None)).capture() as text:
        console.print(table)
    return text.get().rstrip()


def users_scored(figures: dict[str, Any], k: int, fate: str, repeats: bool) -> str:
    """`fate` is what became of the users who have no list of their own."""
    pairs = counted(figures["test_pairs"], "test pair" if repeats else "new test pair")
    lines = [f"{counted(figures['users'], 'user')} with {pairs}"]
    if unknown := figures["unknown_users"]:
        known = figures.get(f"known_ndcg@{k}")
        others = "" if known is None else f"; the others have ndcg@{k} {known:.4f}"
        lines.append(f"{counted(unknown, 'unknown user')} {fate}{others}")
    if unknown := figures["unknown_item_pairs"]:
        lines.append(f"missed: {counted(unknown, 'test pair')} with an item that is not in the training data")
    if dropped := figures["seen_pairs_dropped"]:
        lines.append(
            f"dropped: {counted(dropped, 'test pair')} that had been "
            + ("disliked" if repeats else "seen already; --repeats scores them")
        )
    return "\n".join(lines)


def outline(facts: dict[str, Any], indent: str = "") -> Iterator[str]:
    """Nested facts, one a line."""
    for name, value in facts.items():
        if isinstance(value, dict) and value:
            yield f"{indent}{_harmless(name)}:"
            yield from outline(value, indent + "  ")
        elif value not in (None, {}) and name not in _ONLY_IN_JSON:
            yield f"{indent}{_harmless(name)}: {_plain(value)}"


def _plain(value: Any) -> str:
    if isinstance(value, list):
        shown = value if len(value) <= _LONGEST_LIST else [*value[:3], "...", *value[-2:]]
        return ", ".join(map(_plain, shown))
    return (
        f"{value:.4g}"
        if isinstance(value, float)
        else f"{value:,}"
        if type(value) is int
        else _harmless(str(value))
    )


def _harmless(text: str) -> str:
    """A column's name could hold a terminal's control codes."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
