"""Before the first step: compiling the kernels, and taking over an earlier model's vectors."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data import Model
from mpirank.errors import InputError
from mpirank.methods import METHODS
from mpirank.methods.trainer import Trainer, two_pairs
from mpirank.settings import Settings
from mpirank.wording import counted, listed


def compile_kernels(comm: Comm, settings: Settings, validates: bool) -> None:
    """Collective."""
    comm.compile_first(lambda: _warm_up(settings.method, validates, **settings.as_dict()))


@cache
def _warm_up(method: str, validates: bool, /, **values: Any) -> None:
    METHODS[method].trainer.warm_up(settings := METHODS[method].settings(**values))
    if validates:
        from mpirank.evaluation.scoring import evaluate

        ones = np.ones((2, 1), np.float32)
        evaluate(alone(), Trainer(alone(), two_pairs(), settings).model_of(ones, ones), two_pairs(1, 0), [1])


def fitted_to(given: Any, earlier: Model) -> Settings:
    """The settings of a run that starts from an earlier model, whose number of factors it keeps."""
    if earlier.settings.method not in (fitting := (given.method, *METHODS[given.method].starts_from)):
        raise InputError(
            f"the model for --init must be of the method {listed(fitting)}, not {earlier.settings.method}"
        )
    factors = earlier.settings.as_dict()["factors"]
    if given.factors not in (None, factors):
        raise InputError(f"the model to start from has {counted(factors, 'factor')}, not {given.factors}")
    return replace(given, factors=factors)


def start_from(trainer: Trainer, earlier: Model) -> None:
    """Collective. Give a trainer the vectors of the users and items that an earlier model has, matched by id."""
    comm, state, found = trainer.comm, trainer.state(), []
    for ours, theirs, vectors, old_vectors in (
        (trainer.dataset.users, earlier.seen.users, state.users["factors"], earlier.user_vectors),
        (trainer.dataset.items, earlier.seen.items, state.items["factors"], earlier.item_vectors),
    ):
        indexes = theirs.match(comm, ours.local)
        vectors[indexes >= 0] = theirs.share.fetch(comm, old_vectors, indexes[indexes >= 0])
        found.append(comm.total(int((indexes >= 0).sum())))
    if not found[1]:
        raise InputError("the model to start from has none of this data's items")
    comm.say(f"starting from earlier vectors for {listed(map(counted, found, ('user', 'item')), 'and')}")
    trainer.restore(state)
