"""Popularity: the same scores for everyone."""

from dataclasses import dataclass

from mpirank.methods.base import Method
from mpirank.settings import Settings, setting


@dataclass(kw_only=True, eq=False)
class PopularSettings(Settings):
    """The most popular items, less what a user has seen: the baseline to beat."""

    method = "popular"

    since: str | None = setting(None, str, "Count only the users of an item from this ISO date on.")


METHOD = Method(
    settings=PopularSettings,
    estimator="Popular",
    trainer_path=f"{__name__}.trainer:PopularTrainer",
    columns=lambda popular: ["times", "events"] * bool(popular.since),
    personal=False,
)
