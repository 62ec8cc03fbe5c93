"""From findings to one HTML file."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import cycle
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from mpirank.evaluation.metrics import METRICS
from mpirank.methods import BASELINE, METHODS
from mpirank.methods.base import Curve
from mpirank.reporting import charts
from mpirank.reporting.findings import Finding, Findings
from mpirank.reporting.leads import FEWEST_USERS
from mpirank.reporting.quality import ScoringSetup
from mpirank.wording import counted, split_in_words

_COLOURS = ("#2a6fdb", "#e8833a", "#1f9e89", "#b455b6", "#d1495b", "#7a8b2e", "#3bb2d9", "#8c5a3c")
_GREYS = ("#c3c9d3", "#8f99a8", "#586274", "#2f3744")  # for baselines
_GAPS = ("unknown_users", "unknown_item_pairs", "seen_pairs_dropped")
_METRIC_NAMES = {"f1": "F1", "ndcg": "NDCG", "map": "MAP", "mrr": "MRR", "hit_rate": "Hit rate"}

Coloured = list[tuple[str, Finding]]


class Chart(NamedTuple):
    title: str
    note: str
    svg: Markup
    legend: Coloured


def _quality_charts(setup: ScoringSetup, models: Coloured) -> Iterator[Chart]:
    k = setup.k
    of_users = (setup.activity, "items that a user has seen")
    of_items = (setup.popularity, "users of an item")
    for title, note, figures, (bands, x_label) in (
        (f"NDCG@{k} by user activity", "Whom the lists serve.", "ndcg_by_activity", of_users),
        (f"Recall@{k} by item popularity", "Which test items they find.", "recall_by_popularity", of_items),
        ("Share of the lists by item popularity", "What they are made of.", "listed_by_popularity", of_items),
    ):
        series = [(colour, getattr(model.quality, figures)) for colour, model in models]
        yield Chart(title, note, Markup(charts.bars(series, bands.labels(), x_label)), models)


def _curves(about: dict[str, Any]) -> Iterator[tuple[Curve, dict[int, float]]]:
    """Each curve's texts and points: of the figures after each step, then of the facts that are series."""
    method, steps = METHODS[about["method"]], list(enumerate(about.get("history", []), 1))
    for name in dict.fromkeys(name for _, figures in steps for name in figures):
        note = f"On a sample of users. The best {method.step} is kept."
        curve = method.curves.get(name) or Curve(f"Validation {name}", note, str(method.step))
        yield curve, {step: figures[name] for step, figures in steps if name in figures}
    for name in filter(about.get, method.curves):
        yield method.curves[name], dict(enumerate(about[name], 1))


def _training_charts(models: Coloured) -> Iterator[Chart]:
    drawn: dict[Curve, list[tuple[charts.Line, Finding]]] = {}
    for colour, model in models:
        for chart, points in _curves(model.about) if model.about else ():
            line = charts.Line(colour, list(points), list(points.values()))
            drawn.setdefault(chart, []).append((line, model))
    for (title, note, x_label), curves in drawn.items():
        svg = charts.lines([line for line, _ in curves], x_label, from_zero=x_label == "factor")
        yield Chart(title, note, Markup(svg), [(line.colour, model) for line, model in curves])


def _gaps(models: list[Finding]) -> dict[tuple[float, ...], list[str]]:
    """The given models' names, by what they could not be scored on. Those of the same data share a note."""
    names: dict[tuple[float, ...], list[str]] = {}
    for model in models:
        if model.about and model.quality:
            names.setdefault(tuple(model.quality.figures[gap] for gap in _GAPS), []).append(model.name)
    return names


def render(findings: Findings) -> str:
    """Not collective."""
    colours, greys = cycle(_COLOURS), cycle(_GREYS)
    models = [
        (next(colours if model.about and model.about["method"] != BASELINE.name else greys), model)
        for model in findings.models
    ]
    jinja = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    jinja.filters |= {"grouped": "{:,}".format, "counted": counted, "in_words": split_in_words}
    return jinja.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).render(
        methods=METHODS,
        models=models,
        given=[(colour, model) for colour, model in models if model.about],
        setup=findings.setup,
        held_out=findings.held_out,
        split=findings.split,
        gaps=_gaps(findings.models),
        leads=findings.leads,
        fewest_users=FEWEST_USERS,
        metrics={name: _METRIC_NAMES.get(name, name.capitalize()) for name in (*METRICS, "coverage")},
        quality_charts=list(_quality_charts(findings.setup, models)) if findings.setup else [],
        training_charts=list(_training_charts(models)),
    )
