"""From findings to one HTML file."""

from collections.abc import Iterator
from importlib.resources import files
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup

from mpirank.comm.base import Comm
from mpirank.evaluation.metrics import METRICS
from mpirank.report import charts
from mpirank.report.findings import Finding, Findings
from mpirank.report.quality import Exam
from mpirank.storage.outputs import replacing

_COLOURS = ("#2a6fdb", "#e8833a", "#1f9e89", "#b455b6", "#d1495b", "#7a8b2e", "#3bb2d9", "#8c5a3c")
_BASELINE_COLOUR = "#a3abb8"
_METRIC_NAMES = {"f1": "F1", "ndcg": "NDCG", "map": "MAP", "mrr": "MRR", "hit_rate": "Hit rate"}

Coloured = list[tuple[str, Finding]]


class Chart(NamedTuple):
    title: str
    note: str
    svg: Markup
    legend: Coloured


def _quality_charts(exam: Exam, models: Coloured) -> Iterator[Chart]:
    of_users, of_items = (exam.activity, "items that a user has seen"), (exam.popularity, "users of an item")
    for title, note, figures, (bands, x_label) in (
        (f"NDCG@{exam.k} by user activity", "Whom the lists serve.", "ndcg_by_activity", of_users),
        (
            f"Recall@{exam.k} by item popularity",
            "Which test items they find.",
            "recall_by_popularity",
            of_items,
        ),
        ("Share of the lists by item popularity", "What they are made of.", "listed_by_popularity", of_items),
    ):
        series = [(colour, getattr(model.quality, figures)) for colour, model in models]
        yield Chart(title, note, Markup(charts.bars(series, bands.labels(), x_label)), models)


def _curves(model: Finding) -> Iterator[tuple[tuple[str, str, str], dict[int, float]]]:
    """Each curve's title, note and x label, and its points."""
    about = model.about or {}
    steps = list(enumerate(about.get("history", []), 1))
    for name in dict.fromkeys(name for _, figures in steps for name in figures):
        if about["method"] == "svd":
            chart = name.capitalize(), "The power iterations end when it settles.", "iteration"
        elif name == "loss":
            chart = "Training loss", "Harder negatives raise it, so it does not rank models.", "epoch"
        else:
            chart = f"Validation {name}", "On a sample of users. The best epoch is kept.", "epoch"
        yield chart, {step: figures[name] for step, figures in steps if name in figures}
    if values := about.get("singular_values"):
        yield ("Singular values", "A flat tail adds little.", "factor"), dict(enumerate(values, 1))


def _training_charts(models: Coloured) -> Iterator[Chart]:
    drawn: dict[tuple[str, str, str], list[tuple[charts.Line, Finding]]] = {}
    for colour, model in models:
        for chart, points in _curves(model):
            line = charts.Line(colour, list(points), list(points.values()))
            drawn.setdefault(chart, []).append((line, model))
    for (title, note, x_label), curves in drawn.items():
        svg = charts.lines([line for line, _ in curves], x_label, from_zero=x_label == "factor")
        yield Chart(title, note, Markup(svg), [(line.colour, model) for line, model in curves])


def render(findings: Findings) -> str:
    """Not collective."""
    colours = cycle(_COLOURS)
    models = [
        (next(colours) if model.about and model.about["method"] != "popular" else _BASELINE_COLOUR, model)
        for model in findings.models
    ]
    jinja = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    jinja.filters["grouped"] = "{:,}".format
    return jinja.from_string(files(__package__).joinpath("page.html").read_text(encoding="utf-8")).render(
        models=models,
        given=[(colour, model) for colour, model in models if model.about],
        exam=findings.exam,
        held_out=findings.held_out,
        metrics={name: _METRIC_NAMES.get(name, name.capitalize()) for name in (*METRICS, "coverage")},
        quality_charts=list(_quality_charts(findings.exam, models)) if findings.exam else [],
        training_charts=list(_training_charts(models)),
    )


def write_page(comm: Comm, path: Path, findings: Findings) -> None:
    """Collective. Rank 0 draws and writes."""
    with replacing(comm, path) as partial, comm.together():
        if comm.rank == 0:
            partial.write_text(
                render(findings), encoding="utf-8", errors="replace"
            )  # a file name may be any bytes
