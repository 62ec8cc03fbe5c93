"""All that a report shows, gathered from the ranks as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.methods import BASELINE
from mpirank.reporting.quality import Quality, ScoringSetup
from mpirank.reporting.samples import Sample, draw_users, held_out_items, samples
from mpirank.storage.models import describe_model
from mpirank.training.loop import train


class Entry(NamedTuple):
    name: str
    model: Model
    titles: pa.Array | None = None  # for this rank's share of its items


@dataclass(frozen=True)
class Finding:
    name: str
    about: dict[str, Any] | None  # as `info` gives it; None for a baseline that the report has added
    quality: Quality | None
    samples: list[Sample]


@dataclass(frozen=True)
class Findings:
    models: list[Finding]
    setup: ScoringSetup | None
    held_out: list[set[str]] | None  # the test items of each sample's user


def examine(
    comm: Comm,
    entries: Sequence[Entry],
    test: Dataset | None,
    history: Dataset | None,
    k: int,
    repeats: bool = False,
) -> Findings:
    """Collective. Only rank 0's findings have samples.

    With test data, the first model's most popular items are scored too, unless such a model is given.
    """
    first = entries[0].model
    setup = ScoringSetup.for_model(comm, first, test, history, k, repeats) if test else None
    users = draw_users(comm, history or test or first.seen)
    models = []
    for name, model, titles in entries:
        quality, shown = (
            setup.score(comm, model) if setup else None,
            samples(comm, model, users, history, titles, repeats),
        )
        models.append(Finding(name, describe_model(comm, model), quality, shown))
    if setup and not any(entry.model.settings.method == BASELINE.name for entry in entries):
        baseline = train(comm, first.seen, BASELINE.settings())
        models.append(Finding("most popular", None, setup.score(comm, baseline), []))
    return Findings(models, setup, held_out_items(comm, test, users) if test else None)
