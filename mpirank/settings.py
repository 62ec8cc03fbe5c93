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

    def overridden(self, values: dict[str, Any]) -> Self:
        """With those of the values that are not None in place of its own."""
        given = {name: value for name, value in values.items() if value is not None}
        # One regularization given later must not lose to three separate ones given earlier.
        kept = self.as_dict().items()
        return self.checked(
            {name: value for name, value in kept if name.partition("_")[2] not in given} | given
        )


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


@dataclass(kw_only=True, eq=False)
class SplitRule(Settings):
    method = "split"

    by: str | None = _setting(
        None,
        ("random", "time", "last", "users"),
        "Hold out random pairs, the latest, each user's last, or whole users.  [default: random]",
    )
    fraction: float | None = _setting(
        None, float, "The part held out.  [default: 0.2; by last, one pair a user]", 1e-9, 0.999999
    )
    at: str | None = _setting(None, str, "Split by time at this ISO date, in UTC unless it names a zone.")
    seed: int = _seed()

    def __post_init__(self) -> None:
        self.by = self.by or ("time" if self.at else "random")
        if self.at and self.by != "time":
            raise InputError(f"a split at a date is by time, not by {self.by}")
        if self.at and self.fraction:
            raise InputError("give a date or a fraction, not both")

    @property
    def needs_times(self) -> bool:
        return self.by in ("time", "last")


@dataclass(kw_only=True, eq=False)
class LogRecipe(Settings):
    method = "generate"

    users: int = _setting(10_000, int, "How many users.", 1, 2**31 - 1)
    items: int = _setting(2_000, int, "How many items; the rarest may never be drawn.", 1, 2**31 - 1)
    interactions: int = _setting(300_000, int, "How many rows, each a distinct pair.", 1)
    skew: float = _setting(1.0, float, "0 is uniform, 1 is like MovieLens, and more is steeper.", 0, 5)
    tastes: int | None = _setting(None, int, "Groups of items that go together.", 1)
    seed: int = _seed()


METHODS: dict[str, type[Settings]] = {
    kind.method: kind for kind in (BPRSettings, SVDSettings, PopularSettings)
}
