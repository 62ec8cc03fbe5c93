"""Results for people, at a prompt and in a notebook. Nothing here is collective: one rank may print alone."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.evaluation.metrics import METRICS
from mpirank.wording import counted, split_in_words


def html_table(caption: str, rows: Iterable[Sequence[Any]], header: Sequence[str] = ()) -> str:
    """A row's first cell names it. Cells are shown as text: `tex2jax_ignore` keeps $ from starting a formula."""

    def cells(tag: str, values: Iterable[Any]) -> str:
        return "".join(f"<{tag}>{escape(str(value))}</{tag}>" for value in values)

    head = f"<thead><tr>{cells('th', header)}</tr></thead>" if header else ""
    body = "".join(f"<tr>{cells('th', row[:1])}{cells('td', row[1:])}</tr>" for row in rows)
    table = f"<table>{head}<tbody>{body}</tbody></table>"
    return f'<div class="tex2jax_ignore mathjax_ignore"><p>{escape(caption)}</p>{table}</div>'


def sizes_of(comm: Comm, dataset: Dataset) -> str:
    pairs = counted(len(dataset.pairs), "pair") + f" on rank {comm.rank} of {comm.size}" * (comm.size > 1)
    return f"{counted(len(dataset.users), 'user')}, {counted(len(dataset.items), 'item')}, {pairs}"


def origin_of(dataset: Dataset) -> list[tuple[str, Any]]:
    """How it was read and split."""
    rules, split = dataset.origin.get("rules", {}), dataset.origin.get("split")
    columns = [name for name in ("user", "item", "value", "time", "event") if rules.get(name) is not None]
    rows = [(f"{name} column", rules[name]) for name in columns]
    if rules.get("min_value") is not None:
        rows.append(("a like", f"a value of {rules['min_value']:g} or more"))
    return rows + ([(f"{split['part']} part of", f"a split {split_in_words(split)}")] if split else [])


def training_of(model: Model) -> list[tuple[str, Any]]:
    """Its settings with their defaults resolved, and what training found."""
    facts = model.facts
    weights = [
        (f"weight of {name}", f"{size:.3g}") for name, size in facts.get("weights", {}).items() if size
    ]
    took = f"{facts['train_seconds']:.2f} s on {counted(facts['ranks'], 'rank')}"
    return [*model.settings.in_brief().items(), *weights, ("training took", took)]


class Metrics(dict[str, float]):
    """A dict of metrics by names such as "ndcg@10", which prints as a table."""

    def _table(self) -> tuple[str, list[list[str]]]:
        """A caption, and rows of which the first is the header."""
        parts = [str(key).partition("@") for key in self]
        names = dict.fromkeys(name for name, at, _ in parts if at and name in (*METRICS, "coverage"))
        cutoffs = dict.fromkeys(f"@{k}" for name, at, k in parts if at and name in names)
        rows = [[name, *(self._cell(name + k) for k in cutoffs)] for name in names]
        counts = (f"{key} {self[key]:,}" for key in self if type(self[key]) is int and self[key])
        return ", ".join(counts), [["", *cutoffs], *rows]

    def _cell(self, key: str) -> str:
        return " ± ".join(f"{self[name]:.4f}" for name in (key, f"ci95_{key}") if name in self)

    def __repr__(self) -> str:
        caption, rows = self._table()
        lines = (f"{name:<11}{''.join(f'{cell:<18}' for cell in cells)}".rstrip() for name, *cells in rows)
        return "\n".join([*lines, caption])

    def _repr_html_(self) -> str:
        caption, (header, *rows) = self._table()
        return html_table(caption, rows, header)
