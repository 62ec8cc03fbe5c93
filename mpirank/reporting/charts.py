"""Charts as inline SVG. Names of models and items never get here: titles and legends are the page's text."""

import io
from collections.abc import Callable, Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mpirank.reporting.quality import ByBand

_INK, _RULE = "#667085", "#e4e7ec"
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "mpirank",  # the same models make the same page
    "text.parse_math": False,
    "font.size": 9,
    "axes.edgecolor": _RULE,
    "axes.labelcolor": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.spines.left": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": _RULE,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
_MOST_POINTS, _MOST_MARKERS = 500, 40


class Line(NamedTuple):
    colour: str
    steps: Sequence[int]
    values: Sequence[float]


def _chart(draw: Callable[[Axes], None], x_label: str) -> str:
    with matplotlib.rc_context():
        matplotlib.rcdefaults()  # a user's own style could ask for TeX
        matplotlib.rcParams.update(_STYLE)  # type: ignore[arg-type]
        figure, svg = Figure(figsize=(4.4, 2.7)), io.StringIO()
        axes = figure.add_axes((0.11, 0.17, 0.86, 0.79), xlabel=x_label)
        draw(axes)
        figure.savefig(svg, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return "<svg" + svg.getvalue().partition("<svg")[2]


def lines(series: Sequence[Line], x_label: str, from_zero: bool = False) -> str:
    def draw(axes: Axes) -> None:
        for colour, steps, values in series:
            shown = np.linspace(0, len(steps) - 1, min(len(steps), _MOST_POINTS)).astype(int)
            marker = "o" if len(steps) <= _MOST_MARKERS else ""
            points = np.take([steps, values], shown, axis=1)
            axes.plot(*points, color=colour, marker=marker, markersize=3)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.set_ylim(bottom=0 if from_zero else None)

    return _chart(draw, x_label)


def bars(series: Sequence[tuple[str, ByBand]], labels: Sequence[str], x_label: str) -> str:
    """A group of bars for each band, from each colour's figures."""

    def draw(axes: Axes) -> None:
        width = 0.76 / len(series)
        for place, (colour, figures) in enumerate(series):
            means, errors = np.array([figure or (np.nan, np.nan) for figure in figures]).T
            middles = np.arange(len(labels)) + (place + 0.5) * width - 0.38
            axes.bar(middles, means, 0.9 * width, color=colour)
            axes.vlines(middles, means - errors, means + errors, color="#1c2430", linewidth=0.8)
        axes.set_xticks(range(len(labels)), labels)
        axes.set_ylim(bottom=0)

    return _chart(draw, x_label)
