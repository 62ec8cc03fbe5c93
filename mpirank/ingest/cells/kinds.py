"""Cells as kinds of event, each of which has a value."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa

from mpirank.ingest.cells.arrays import BadCell, distinct, trimmed
from mpirank.wording import counted

_MOST_KINDS, _KINDS_SHOWN = 10_000, 12
_REJECTING = re.compile(
    r"\b(dis ?lik|thumbs? ?down|down ?vot|vote ?down|hate[ds]?\b|negative|not ?interest|swiped? ?left|left ?swipe"
    r"|hid(e|den)\b|block(s|ed)?\b|skip|dismiss|reject"
    r"|un ?(lik|follow|subscri|fav|sav|star|wish|book ?mark|pin|watch|do\b)"
    r"|remov|delet|refund|return(s|ed)?\b(?! (visit|to\b))|cancel|charge ?back)"
)
_ONLY_SHOWN = re.compile(r"\b(impression|expos(e|ure))")
# Whole cells, and so stricter than the above: `remover` and `blocks` may be types of product.
_SURE_KIND = re.compile(
    r"((page|product|item) ?)?((dis ?|un ?)?(like|love|favou?rite|follow|save|subscribe)|view|click|play|listen"
    r"|purchase|buy|order|check ?out|cart|wish ?list|share|rate|skip|dismiss|reject|refund|return|impression"
    r"|(thumbs?|vote|swiped?) ?(up|down|left|right)|(up|down) ?vote|not ?interest|(add|remove) ?(to|from) ?\w+)"
    r"(s|d|ed|ped)?"
)
_SURE_DISLIKE = re.compile(r"dis ?like[ds]?|thumbs? ?down|down ?vote")


def _words(kind: str) -> str:
    return re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", kind).casefold()


def are_kinds(counts: Counter[str], weights: dict[str, float]) -> bool:
    """Whether cells that were counted in a column of doubtful name are kinds of event."""
    known = sum(
        count
        for kind, count in counts.items()
        if kind.casefold() in weights or _SURE_KIND.fullmatch(_words(kind))
    )
    return known > (counts.total() - counts[""]) / 2 or any(map(_SURE_DISLIKE.fullmatch, map(_words, counts)))


def value_of(kind: str, weights: dict[str, float]) -> float:
    """Unless it has a weight: -1 for a kind that rejects or undoes, 0 for being shown an item, and else 1."""
    words = _words(kind)
    usual = -1 if _REJECTING.search(words) else 0 if _ONLY_SHOWN.search(words) else 1
    return weights.get(kind.casefold(), usual)


def read_kinds(cells: pa.Array, weights: dict[str, float], counts: Counter[str]) -> np.ndarray:
    """The value of each cell's kind. `counts` is kept up to date."""
    try:
        spellings, places = distinct(
            cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
        )
        kinds = trimmed(spellings).to_pylist()
    except pa.ArrowException:
        raise BadCell(0, f"the event has the type {cells.type}; pass `--event none`") from None
    for kind, count in zip(kinds, np.bincount(places).tolist(), strict=True):
        counts[kind] += count
    if len(counts) > _MOST_KINDS:
        raise BadCell(
            0, f"there are over {_MOST_KINDS:,} kinds of event; choose with --event, or pass `--event none`"
        )
    return np.array([value_of(kind, weights) for kind in kinds], np.float32)[places]


def describe_kinds(counts: Counter[str], weights: dict[str, float]) -> str:
    """The commonest kinds, and the commonest that are not likes."""
    ordered = sorted(counts, key=lambda kind: (-counts[kind], kind))
    others = [kind for kind in ordered[_KINDS_SHOWN:] if value_of(kind, weights) <= 0]
    shown = ordered[:_KINDS_SHOWN] + others[:_KINDS_SHOWN]

    def fate(value: float) -> str:
        return (
            " (dislikes)"
            if value < 0
            else " (dropped)"
            if value == 0
            else f" (value {value:g})" * bool(weights)
        )

    told = [f"{kind[:40]!r} {counts[kind]:,}{fate(value_of(kind, weights))}" for kind in shown]
    more = len(counts) - len(shown)
    return f"kinds of event: {', '.join(told)}" + f", and {counted(more, 'other')}" * bool(more)
