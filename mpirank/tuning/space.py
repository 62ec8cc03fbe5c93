"""What is searched: for each setting, a ladder of values around its default."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset, Shape
from mpirank.settings import BPRSettings, Settings
from mpirank.svd.defaults import default_shift
from mpirank.training.methods import resolve

Point = tuple[int, ...]  # a rung of each ladder

MOST_WORK = 8  # of a trial, as a multiple of the defaults'
_MOST_FACTORS, _MOST_NEGATIVES = 512, 256


class Ladder(NamedTuple):
    name: str
    values: list[float]  # ascending
    default: int  # its rung
    stride: int  # so many rungs make a difference that validation can see


def _ladder(name: str, default: float, values: Iterable[float], stride: int) -> Ladder:
    ordered = sorted({default, *values})
    return Ladder(name, ordered, ordered.index(default), stride)


def _around(default: float, down: int, up: int, rungs_a_doubling: int) -> list[float]:
    return [float(f"{default * 2 ** (rung / rungs_a_doubling):.2g}") for rung in range(-down, up + 1)]


def _whole(values: list[float], most: float = math.inf, multiple: int = 1) -> list[int]:
    rounded = (multiple * round(value / multiple) for value in values)
    return [value for value in rounded if 1 <= value <= most]


def _bpr_ladders(default: Any) -> list[Ladder]:
    # Every new width costs a compilation, so the factors only halve and double.
    factors = [default.factors * ratio for ratio in (0.25, 0.5, 2, 4)]
    negatives = _around(default.negatives, 6, 5, 2)
    return [
        _ladder("regularization", default.regularization, _around(default.regularization, 9, 9, 6), 2),
        _ladder("factors", default.factors, _whole(factors, _MOST_FACTORS), 1),
        _ladder("negatives", default.negatives, _whole(negatives, _MOST_NEGATIVES), 2),
        _ladder("epochs", default.epochs, _whole(_around(default.epochs, 2, 6, 2)), 2),
        _ladder("learning_rate", default.learning_rate, _around(default.learning_rate, 8, 5, 4), 2),
    ]


def _svd_ladders(default: Any, shape: Shape) -> list[Ladder]:
    factors = _whole(_around(default.factors, 6, 6, 3), min(shape.users, shape.items), multiple=4)
    ladders = [_ladder("factors", default.factors, factors, 2)]
    if default.weighting == "pmi":
        shifts = [shift for shift in _around(default.shift, 12, 10, 2) if shift >= 1e-9]
        ladders.insert(0, _ladder("shift", default.shift, shifts, 2))
    return ladders


@dataclass(frozen=True)
class Space:
    pinned: Settings  # what is None here, and has a ladder, is searched
    ladders: list[Ladder]  # in the order in which they are first tried

    @classmethod
    def around_defaults(cls, comm: Comm, dataset: Dataset, pinned: Settings) -> "Space":
        """Collective. Its origin is what `train` would use on this data."""
        default, given = resolve(comm, dataset, pinned, None), pinned.as_dict()
        if isinstance(pinned, BPRSettings):
            ladders = _bpr_ladders(default)
            if all(value is not None for name, value in given.items() if name.endswith("_regularization")):
                ladders = [ladder for ladder in ladders if ladder.name != "regularization"]
        else:
            counts = dataset.item_totals(comm)[dataset.items.share.span]
            default = replace(default, shift=default_shift(comm, dataset.pairs.counts(), counts))
            ladders = _svd_ladders(default, dataset.shape(comm))
        return cls(pinned, [ladder for ladder in ladders if given[ladder.name] is None])

    @property
    def origin(self) -> Point:
        return tuple(ladder.default for ladder in self.ladders)

    def values(self, point: Point) -> dict[str, Any]:
        return {ladder.name: ladder.values[rung] for ladder, rung in zip(self.ladders, point, strict=True)}

    def settings(self, point: Point) -> Settings:
        return replace(self.pinned, **self.values(point))

    def moved(self, point: Point, axis: int, rungs: int) -> Point:
        """Along one ladder, as far as it goes."""
        rung = min(max(0, point[axis] + rungs), len(self.ladders[axis].values) - 1)
        return (*point[:axis], rung, *point[axis + 1 :])

    def work(self, point: Point) -> float:
        """The cost of training, as a multiple of the defaults'. By counts, not clocks, so reruns agree."""
        return _work(self.settings(point)) / _work(self.settings(self.origin))

    def affordable(self, point: Point, kept_axis: int | None = None) -> Point:
        """The point, with its most inflated costs cut back until it is within MOST_WORK."""

        def work_without(axis: int) -> float:
            return self.work(self.moved(point, axis, self.origin[axis] - point[axis]))

        while self.work(point) > MOST_WORK:
            costly = [axis for axis in range(len(point)) if work_without(axis) < self.work(point)]
            point = self.moved(
                point, min(costly, key=lambda axis: (axis == kept_axis, work_without(axis))), -1
            )
        return point


def _work(settings: Any) -> float:
    if settings.method == "bpr":
        # The update costs as much as a few candidates, and drawing one as much as a few factors.
        return settings.epochs * (settings.negatives + 4) * (settings.factors + 16)
    return settings.factors * (settings.factors + 256)  # the sparse products, and the dense algebra
