"""Making the trainer for some settings. A method's code is imported only when it is used."""

from dataclasses import replace
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data.dataset import Dataset
from mpirank.data.ids import Ids, texts_of
from mpirank.data.model import Model
from mpirank.data.pairs import Pairs
from mpirank.data.share import Share
from mpirank.data.times import parse_time
from mpirank.data.trainer import Trainer
from mpirank.errors import InputError
from mpirank.settings import BPRSettings, PopularSettings, Settings, SVDSettings


def columns_for(settings: Settings) -> tuple[str, ...]:
    """Which optional columns of the data a method reads."""
    return ("values",) * getattr(settings, "use_values", False) + ("times",) * bool(
        getattr(settings, "since", None)
    )


def resolve(comm: Comm, dataset: Dataset, settings: Settings, init: Model | None) -> Any:
    """Collective. The settings with every default filled in."""
    shape = dataset.shape(comm)
    if isinstance(settings, BPRSettings):
        from mpirank.bpr import defaults as bpr

        if init:
            factors = init.user_vectors.shape[1]
            if init.settings.method != "bpr":
                raise InputError(f"the model to start from must be a bpr model, not {init.settings.method}")
            if settings.factors not in (None, factors):
                raise InputError(f"the model to start from has {factors} factors, not {settings.factors}")
            settings = replace(settings, factors=factors)
        return bpr.resolve(settings, shape, comm.size, warm=init is not None)
    from mpirank.svd import defaults as svd

    assert isinstance(settings, SVDSettings)
    resolved = svd.resolve(settings, shape)
    if settings.factors and resolved.factors < settings.factors:
        comm.warn(
            f"{shape.users:,} users by {shape.items:,} items have only {resolved.factors} factors; training those"
        )
    return resolved


def make_trainer(comm: Comm, dataset: Dataset, resolved: Any) -> Trainer:
    """Collective."""
    if resolved.method == "bpr":
        from mpirank.bpr.trainer import BPRTrainer

        return BPRTrainer(comm, dataset, resolved)
    from mpirank.svd.trainer import SVDTrainer

    return SVDTrainer(comm, dataset, resolved)


_WARM: set[tuple[str, int, int, bool]] = set()


def compile_kernels(comm: Comm, resolved: Any, validates: bool) -> None:
    """Collective. Compile or load the kernels that these settings need, outside the timed part of training.

    One rank on each host goes first, so that a cold cache is filled once and not by every rank.
    """
    key = (resolved.method, resolved.factors, getattr(resolved, "oversample", 0), validates)
    goes_first = comm.allgather(comm.host()).index(comm.host()) == comm.rank
    for turn in (goes_first, not goes_first):
        with comm.together():
            if turn and key not in _WARM:
                _train_a_toy(resolved, validates)
                _WARM.add(key)


def _train_a_toy(resolved: Any, validates: bool) -> None:
    comm = alone()
    if resolved.method == "svd":
        from mpirank.svd.products import exercise_kernels

        exercise_kernels(resolved.factors + resolved.oversample)
        return
    ids = Ids(texts_of(["0", "1"]), Share.even(comm, 2), numeric=True)
    toy, other = (
        Dataset(ids, ids, Pairs(np.arange(3), np.array(items, np.int32))) for items in ([0, 1], [1, 0])
    )
    next(make_trainer(comm, toy, replace(resolved, epochs=2)).steps())
    if validates:
        from mpirank.evaluation.scoring import evaluate

        ones = np.ones((2, 1), np.float32)
        evaluate(comm, Model(resolved, toy, ones, ones, toy.item_totals(comm), {}), other, [1])


def popularity(comm: Comm, dataset: Dataset, settings: PopularSettings) -> np.ndarray:
    """Collective. Each item's number of users, since a date if the settings have one; whole on every rank."""
    if settings.since is None:
        return dataset.item_totals(comm)
    recent = dataset.pairs.keep(dataset.times() >= parse_time(settings.since))
    counts = replace(dataset, pairs=recent).item_totals(comm)
    if not counts.any():
        raise InputError(f"no pair was first seen on or after {settings.since}")
    return counts
