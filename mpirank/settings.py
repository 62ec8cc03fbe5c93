"""Settings are defined once, for the command line, the Python API, TOML files and models.

A setting that is None follows from the data; a trained model records the value that it got.
"""

import math
import numbers
from dataclasses import asdict, dataclass, field, fields
from datetime import date
from typing import Any, ClassVar, Self

from mpirank.errors import InputError
from mpirank.wording import listed

MAX_FACTORS = 2048
MAX_NEIGHBORS = 2000
MAX_EASE_ITEMS = 40_000  # their square then takes 6.4 GB on every rank
METRIC = "ndcg@10"  # what is validated by, unless another is named
CHECKPOINT_SECONDS = 300
TUNING_SECONDS = 300


def setting(default: Any, kind: Any, text: str, low: float = 0, high: float = math.inf, **more: str) -> Any:
    """A field of `Settings`. `kind` is a type, or a tuple of choices; `text` is its help.

    `refines` names a broader setting that this one overrules, and `metavar` names its value in `--help`.
    """
    return field(default=default, metadata={"kind": kind, "help": text, "low": low, "high": high, **more})


def seed_setting() -> Any:
    return setting(0, int, "Seed of the random draws.", high=2**63 - 1)


def rounded(value: float) -> float:
    """A setting that a rule has worked out, to two digits: easy to read, and the rank count cannot show in it."""
    return float(f"{value:.2g}")


def within(low: float, value: float, high: float) -> float:
    return rounded(min(max(low, value), high))


def flag_of(name: str) -> str:
    """Messages name an option as the shell does. The Python API turns that into its keyword."""
    return f"--{name.replace('_', '-')}"


def check_number(name: str, value: Any, kind: type, low: float, high: float = math.inf) -> Any:
    """The value as a plain int or float, if it is one and within its limits."""
    fits = isinstance(value, numbers.Integral if kind is int else numbers.Real) and type(value) is not bool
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
    if kind is str and type(value).__name__ == "datetime64":
        return str(value.astype("datetime64[us]"))
    if isinstance(kind, tuple) and value not in kind:
        raise InputError(f"{name} must be {listed(kind)}, not {value!r}")
    if not isinstance(kind, tuple) and (value == "" or not isinstance(value, kind)):
        raise InputError(f"{name} must be {'some text' if kind is str else 'True or False'}, not {value!r}")
    return value


@dataclass(kw_only=True, eq=False)
class Settings:
    method: ClassVar[str]  # the name of the method or the command that they are for

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)

    def given(self) -> dict[str, Any]:
        """The settings that are not left open."""
        return {name: value for name, value in self.as_dict().items() if value is not None}

    def in_brief(self) -> dict[str, Any]:
        """Like `given`, without the settings that only repeat the broader one that they refine."""
        given, broader = self.given(), self._refinements()
        return {name: value for name, value in given.items() if value != given.get(broader.get(name, ""))}

    @classmethod
    def _refinements(cls) -> dict[str, str]:
        return {one.name: one.metadata["refines"] for one in fields(cls) if "refines" in one.metadata}

    @classmethod
    def checked(cls, values: dict[str, Any]) -> Self:
        """Settings from names and values, each checked. None stands for the default."""
        known = {one.name: one.metadata for one in fields(cls)}
        if unknown := sorted(values.keys() - known.keys()):
            raise InputError(f"unknown keyword {unknown[0]!r}; those for {cls.method} are {', '.join(known)}")
        given = {name: value for name, value in values.items() if value is not None}
        return cls(**{name: _check(flag_of(name), value, **known[name]) for name, value in given.items()})

    def overridden(self, values: dict[str, Any]) -> Self:
        """With those of the values that are not None in place of its own, and of those that refine them."""
        given = {name: value for name, value in values.items() if value is not None}
        broader = self._refinements()
        kept = {name: own for name, own in self.given().items() if broader.get(name) not in given}
        return self.checked(kept | given)


@dataclass(kw_only=True, eq=False)
class SplitRule(Settings):
    """Which part of the data to hold out."""

    method = "split"

    by: str | None = setting(
        None,
        ("random", "time", "last", "users"),
        "Hold out random pairs, the latest, each user's last, or whole users.  [default: random; with --repeats, time]",
    )
    fraction: float | None = setting(
        None, float, "The part held out.  [default: 0.2; by last, one pair a user]", 1e-9, 0.999999
    )
    at: str | None = setting(None, str, "Split by time at this ISO date, in UTC unless it names a zone.")
    repeats: bool = setting(False, bool, "Hold out events, so that an item bought again is a target.")
    seed: int = seed_setting()

    def __post_init__(self) -> None:
        self.by = self.by or ("time" if self.at or self.repeats else "random")
        if self.repeats and self.by == "users":
            raise InputError("--repeats goes with a split by time, by last or at random, not by users")
        if self.at and self.by != "time":
            raise InputError(f"a split at a date is by time, not by {self.by}")
        if self.at and self.fraction:
            raise InputError("give a date or a fraction, not both")

    @property
    def needs_times(self) -> bool:
        return self.by in ("time", "last")


@dataclass(kw_only=True, eq=False)
class LogRecipe(Settings):
    """The size and shape of a generated log."""

    method = "generate"

    users: int = setting(10_000, int, "How many users.", 1, 2**31 - 1)
    items: int = setting(2_000, int, "How many items; the rarest may never be drawn.", 1, 2**31 - 1)
    interactions: int = setting(300_000, int, "How many distinct pairs.", 1)
    skew: float = setting(1.0, float, "0 is uniform, 1 is like MovieLens, and more is steeper.", 0, 5)
    tastes: int | None = setting(None, int, "Groups of items that go together.", 1)
    trends: float = setting(0.0, float, "The part of the rows that fall in their item's season.", 0, 1)
    repeats: float = setting(0.0, float, "The part of the rows that repeat a pair.", 0, 0.9)
    seed: int = seed_setting()


DEMO_LOG = LogRecipe(users=4_000, items=1_000, interactions=80_000, trends=0.7, repeats=0.3)
