"""What a method declares about itself. Nothing here is slow to import, since `--help` reads it."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

from mpirank.settings import Settings

if TYPE_CHECKING:
    from mpirank.data import Shape
    from mpirank.methods.trainer import Trainer

VECTOR_OVERHEAD = 16  # fetching a vector takes as long as so many of its factors


class Range(NamedTuple):
    """The values that `tune` tries: the default times 2 ** (n / per_doubling), for n from `low` to `high`."""

    low: int
    high: int
    per_doubling: int
    stride: int = 2  # a change of n that validation can see
    most: float = math.inf


class Curve(NamedTuple):
    """The texts of a chart in a report."""

    title: str
    note: str
    x_label: str


@dataclass(frozen=True, kw_only=True)
class Method:
    settings: type[Settings]  # its docstring describes the method to users
    estimator: str  # the name of its class in Python
    trainer_path: str  # "module:Class", which is imported when it is first needed
    columns: Callable[[Any], list[str]] = lambda settings: []  # which of "values" and "times" it reads
    step: str | None = None  # what it calls a step of training; with steps come checkpoints
    refinable: bool = False  # it has `factors`, and a model after every step: for --valid and --init
    composite: bool = False  # its trainer's `guide` makes its own use of --valid and --init
    starts_from: tuple[str, ...] = ()  # other methods whose models its --init takes
    personal: bool = True  # whether a user's history changes their scores
    sparse: bool = False  # its trainer may add a sparse term to the dot product
    search: Mapping[str, Range] = field(default_factory=dict)  # the most telling setting first
    cost: Callable[[Any, "Shape"], float] = lambda settings, shape: 1  # of training, in multiplications
    curves: Mapping[str, Curve] = field(default_factory=dict)  # by the name of a step's figure, or of a fact
    attributes: tuple[str, ...] = ()  # facts that its estimator gives as arrays, as `name_`

    @property
    def name(self) -> str:
        return self.settings.method

    @property
    def takes_valid_and_init(self) -> bool:
        return self.refinable or self.composite

    @cached_property
    def trainer(self) -> type["Trainer"]:
        return resolve_name(self.trainer_path)
