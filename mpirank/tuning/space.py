"""What is searched: multiples of the default settings, within each method's declared ranges."""

from dataclasses import dataclass, replace
from typing import Any

from mpirank.data import Shape
from mpirank.methods import METHODS
from mpirank.methods.base import Range
from mpirank.settings import Settings, rounded

Exponents = dict[str, int]  # for each setting, the n of its Range; all are 0 at the defaults


@dataclass(frozen=True)
class Space:
    pinned: Settings
    defaults: dict[str, Any]  # what `train` would use
    shape: Shape

    @property
    def ranges(self) -> dict[str, Range]:
        """Those of the settings that are left open, and that the pinned ones leave a use for."""
        searched, given = METHODS[self.pinned.method].search, self.pinned.given()
        return {name: one for name, one in searched.items() if name not in given and self.defaults[name]}

    def values(self, exponents: Exponents) -> dict[str, Any]:
        def value(name: str, one: Range, exponent: int) -> Any:
            default = self.defaults[name]
            scaled = min(default * 2 ** (exponent / one.per_doubling), max(default, one.most))
            moved = max(1, round(scaled)) if isinstance(default, int) else rounded(scaled)
            return moved if exponent else default

        return {name: value(name, one, exponents.get(name, 0)) for name, one in self.ranges.items()}

    def settings(self, exponents: Exponents) -> Settings:
        return replace(self.pinned, **self.values(exponents))

    def work(self, exponents: Exponents) -> float:
        """The cost of training, as a multiple of the defaults'. By counts, not clocks, so that reruns agree."""
        cost, defaults = METHODS[self.pinned.method].cost, replace(self.pinned, **self.defaults)
        return cost(replace(defaults, **self.values(exponents)), self.shape) / cost(defaults, self.shape)
