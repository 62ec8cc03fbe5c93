"""Each method's settings, defined once for the command line, the Python API, TOML files and models.

A setting that is None follows from the data; a trained model records the value that it got.
"""

import math
import numbers
from dataclasses import asdict, dataclass, field, fields
from datetime import date
from typing import Any, ClassVar, Self

from mpirank.errors import InputError

MAX_FACTORS = 2048


def _setting(default: Any, kind: Any, text: str, low: float = 0, high: float = math.inf) -> Any:
    """`kind` is a type, or a tuple of choices."""
    return field(default=default, metadata={"kind": kind, "help": text, "low": low, "high": high})


def _seed() -> Any:
    return _setting(0, int, "Seed of the random draws.", high=2**63 - 1)


def check_number(name: str, value: Any, kind: type, low: float, high: float = math.inf) -> Any:
    """The value as a plain int or float, if it is one and within its limits."""
    fits = isinstance(value, numbers.Integral if kind is int else numbers.Real) and not isinstance(
        value, bool
    )
    if not (fits and low <= value <= high and math.isfinite(value)):
        noun = "a whole number" if kind is int else "a number"
        limits = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
        raise InputError(f"{name} must be {noun} {limits}, not {value!r}")
    return kind(value)


def _check(name: str, value: Any, kind: Any, low: float, high: float, **_: str) -> Any:
    if kind in (int, float):
        return check_number(name, value, kind, low, high)
    if kind is str and isinstance(value, date):
        return value.isoformat()
    if isinstance(kind, tuple) and value not in kind:
        raise InputError(f"{name} must be {' or '.join(kind)}, not {value!r}")
    if not isinstance(kind, tuple) and not isinstance(value, kind):
        raise InputError(f"{name} must be a {kind.__name__}, not {value!r}")
    return value


@dataclass(kw_only=True, eq=False)
class Settings:
    method: ClassVar[str]

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        """Settings from names and values, each checked. None stands for the default."""
        known = {setting.name: setting.metadata for setting in fields(cls)}
        if unknown := sorted(values.keys() - known.keys()):
            raise InputError(f"{cls.method} has no setting {unknown[0]!r}; it has {', '.join(known)}")
        given = {name: value for name, value in values.items() if value is not None}
        return cls(**{name: _check(name, value, **known[name]) for name, value in given.items()})


@dataclass(kw_only=True, eq=False)
class BPRSettings(Settings):
    method = "bpr"

    factors: int | None = _setting(None, int, "Length of the vectors.", 1, MAX_FACTORS)
    epochs: int | None = _setting(None, int, "Passes over the pairs.", 1, 10**6)
    negatives: int | None = _setting(
        None, int, "Candidates scored for each pair; the highest is trained on. 1 is plain BPR.", 1, 1024
    )
    learning_rate: float | None = _setting(None, float, "First step size; it falls linearly to 0.", 1e-9)
    regularization: float | None = _setting(None, float, "How much each step shrinks its three vectors.")
    user_regularization: float | None = _setting(None, float, "The same for the user's vector alone.")
    positive_regularization: float | None = _setting(None, float, "The same for the liked item's alone.")
    negative_regularization: float | None = _setting(None, float, "The same for the other item's alone.")
    schedule: str = _setting(
        "pair-blocks", ("pair-blocks", "same-block"), "Where negatives come from; same-block is DSGD."
    )
    seed: int = _seed()


@dataclass(kw_only=True, eq=False)
class SVDSettings(Settings):
    method = "svd"

    factors: int | None = _setting(None, int, "Length of the vectors.", 1, MAX_FACTORS)
    weighting: str = _setting("pmi", ("pmi", "none"), "What the matrix holds; none is PureSVD.")
    shift: float | None = _setting(None, float, "Its logarithm is subtracted from every PMI.", 1e-9, 1e9)
    use_values: bool = _setting(False, bool, "Count a pair by its summed value, not once.")
    oversample: int | None = _setting(None, int, "Extra columns carried along.", 0, MAX_FACTORS)
    iterations: int | None = _setting(
        None, int, "Power iterations; by default, until the last singular value settles.", 0, 1000
    )
    seed: int = _seed()


@dataclass(kw_only=True, eq=False)
class PopularSettings(Settings):
    method = "popular"

    since: str | None = _setting(None, str, "Count only the pairs first seen from this ISO date on.")


METHODS: dict[str, type[Settings]] = {
    kind.method: kind for kind in (BPRSettings, SVDSettings, PopularSettings)
}
