"""The simple rules that a model has to beat, made from what the models keep of their training data."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs
from mpirank.evaluation.scoring import Judged
from mpirank.methods import BASELINE
from mpirank.training.loop import train


class Baseline(NamedTuple):
    name: str
    rule: str  # in words
    model: Model  # with the same scores for everyone
    own_first: bool = False  # a user's own items go before the model's


def baselines(comm: Comm, models: Sequence[Model], repeats: bool) -> Iterator[Baseline]:
    """Collective. Each comes from the first model that has what it needs."""
    plain = BASELINE.settings()
    # A popularity model with settings of its own has put those in its "recent".
    usual = [model for model in models if model.settings.method != plain.method or not model.settings.given()]
    if not any(model.settings.method == plain.method for model in usual):
        yield Baseline("most popular", "The items with the most users.", train(comm, models[0].seen, plain))
    if timed := next((model for model in usual if "recent" in model.item_arrays), None):
        rule = "The items with the most users, where a user counts less as their last event ages."
        yield Baseline("recently popular", rule, _popular_now(comm, timed))
    if repeats:
        source = next((model for model in models if model.has_repeats), timed or models[0])
        order = (
            "the most often bought first"
            if source.has_repeats
            else "the most popular first (only a model trained with repeats keeps how often each was bought)"
        )
        yield Baseline(
            "buy again", f"A user's own items, {order}; then popular ones.", _popular_now(comm, source), True
        )


def _popular_now(comm: Comm, source: Model) -> Model:
    """Collective. By recent users, or without times by all."""
    model = train(comm, source.seen, BASELINE.settings())
    if (recent := source.item_arrays.get("recent")) is not None:
        model.item_arrays.update(factors=recent[:, None].copy(), recent=recent)
    return replace(model, seen=source.seen if source.has_repeats else source.seen.with_only(()))


def with_own_first(judged: Iterable[Judged], own: Pairs, popularity: np.ndarray) -> Iterator[Judged]:
    """Not collective. Each list begins with its user's row of `own`: by count, then last time, then popularity."""
    done = 0
    for batch in judged:
        count, k = batch.listed.shape
        rows, done = own.rows(done, done + count), done + count
        users, times = rows.users(), () if rows.times is None else (rows.times,)
        order = np.lexsort((popularity[rows.items], *times, rows.values_or_ones(), users))
        places = rows.offsets[users + 1] - 1 - np.arange(len(rows))
        first = np.full((count, k), -1, np.int32)
        first[users[places < k], places[places < k]] = rows.items[order][places < k]
        others = np.where(rows.holds(np.arange(count)[:, None] << 32 | batch.listed), -1, batch.listed)
        both = np.hstack([first, others])
        kept = np.argsort(both < 0, axis=1, kind="stable")[:, :k]
        yield batch._replace(listed=np.take_along_axis(both, kept, axis=1))
