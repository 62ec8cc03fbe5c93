"""All that a report shows, gathered from the ranks as plain values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.reporting.baselines import baselines
from mpirank.reporting.leads import Lead, leads
from mpirank.reporting.quality import Quality, ScoringSetup
from mpirank.reporting.samples import Sample, draw_users, held_out_items, samples
from mpirank.storage.models import describe_model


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
    rule: str = ""  # of a baseline, in words


@dataclass(frozen=True)
class Findings:
    models: list[Finding]
    setup: ScoringSetup | None
    held_out: list[set[str]] | None  # the test items of each sample's user
    leads: dict[str, Lead]  # by metric, with places in `models`
    split: dict[str, Any] | None  # as the test data records it


def examine(
    comm: Comm,
    entries: Sequence[Entry],
    test: Dataset | None,
    history: Dataset | None,
    k: int,
    repeats: bool = False,
) -> Findings:
    """Collective. Only rank 0's findings have samples.

    With test data, the baselines are scored too.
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
    if not setup:
        return Findings(models, None, None, {}, None)
    for name, rule, model, own_first in baselines(comm, [entry.model for entry in entries], repeats):
        models.append(Finding(name, None, setup.score(comm, model, own_first), [], rule))
    ahead = leads(comm, [model.quality for model in models if model.quality])
    return Findings(
        models, setup, held_out_items(comm, setup.test, users), ahead, setup.test.origin.get("split")
    )
