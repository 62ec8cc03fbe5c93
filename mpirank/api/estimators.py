"""The estimators. Their parameters follow scikit-learn: stored as given, and checked by `fit`."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from mpirank.api.calls import documented, group_of, parameters_of, public, threads_for
from mpirank.api.data import FilePath, files_behind, source_of
from mpirank.api.fitted import Fitted
from mpirank.comm.base import Comm
from mpirank.data import Model
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.methods import METHODS
from mpirank.methods.base import Method
from mpirank.operations.inputs import open_model
from mpirank.operations.threads import one_blas_thread
from mpirank.operations.train import train
from mpirank.settings import CHECKPOINT_SECONDS, METRIC, Settings, check_number
from mpirank.training.checkpointing import CheckpointRule


class Estimator(Settings, Fitted):
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The settings as they were given. `deep` is for scikit-learn, and changes nothing."""
        return self.as_dict()

    def set_params(self, **params: Any) -> Self:
        """Change some of the settings, for the next `fit`. `params` are those of the constructor."""
        if unknown := sorted(params.keys() - self.as_dict().keys()):
            raise InputError(f"{type(self).__name__} has no parameter {unknown[0]!r}")
        vars(self).update(params)
        return self

    def __getstate__(self) -> dict[str, Any]:
        if "_fitted" in vars(self) and self._parts()[0].size > 1:
            raise InputError("a model that is split among MPI ranks cannot be pickled; use save")
        return self.as_dict() | ({"_fitted": self._model} if "_fitted" in vars(self) else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_fitted" in state:
            self._adopt(group_of(None), state["_fitted"], [])

    @public
    def fit(
        self,
        events: Any,
        *,
        valid: Any = None,
        metric: str = METRIC,
        init: "Estimator | FilePath | None" = None,
        checkpoint: FilePath | None = None,
        checkpoint_every: float = CHECKPOINT_SECONDS,
        resume: bool = False,
        ranks: int | None = None,
        comm: Any = None,
        **reading: Any,
    ) -> Self:
        """Train, and give this estimator.

        Args:
            valid: Held-out data. Training then keeps its best step, and stops early. Not every method takes it.
            init: An earlier model to start from, or its file, matched by id. Not every method takes it.
            checkpoint: A file that the same call carries on from after an interruption. It is removed at the end.
            checkpoint_every: Seconds between checkpoints.
            resume: Refuse a checkpoint of another run, which is otherwise replaced.
        """
        threads, group = threads_for(ranks, comm), group_of(comm)
        seconds = check_number("checkpoint_every", checkpoint_every, float, 0)
        with one_blas_thread:
            model = train(
                group,
                source_of(group, events),
                METHODS[self.method].settings,
                self.as_dict(),
                ReadOptions.checked(reading),
                valid=source_of(group, valid),
                metric=metric,
                init=None if init is None else model_of(group, init),
                checkpoints=None if checkpoint is None else CheckpointRule(Path(checkpoint), seconds, resume),
                threads=threads,
            )
        return self._adopt(group, model, files_behind(events, valid))


def model_of(group: Comm, model: Fitted | FilePath) -> Model | Path:
    """A trained estimator or its file, as the operations take it."""
    if not isinstance(model, Fitted):
        return Path(model)
    if model._parts()[0].size != group.size:
        raise InputError("a model must be trained or loaded with the same comm= as this call")
    return model._model


def _fact(name: str, estimator: Estimator) -> np.ndarray:
    return np.array(estimator._model.facts[name])


def _estimator_for(method: Method) -> type[Estimator]:
    summary = f"{method.settings.__doc__}\n\nA setting that is None follows from the data."
    members = {"__module__": "mpirank", "__doc__": documented(summary, parameters_of(method.settings))}
    facts = {f"{name}_": property(partial(_fact, name), doc="From training.") for name in method.attributes}
    return type(method.estimator, (method.settings, Estimator), members | facts)


ESTIMATORS = {name: _estimator_for(method) for name, method in METHODS.items()}


@public
def load(path: FilePath, *, comm: Any = None) -> Estimator:
    """Read a model. With `comm`, each rank reads its share.

    Args:
        path: What `save` or `mpirank train` wrote.
    """
    group = group_of(comm)
    model = open_model(group, Path(path))
    # In brief, so that a later set_params of a broad setting is not defeated by those that refine it.
    return ESTIMATORS[model.settings.method](**model.settings.in_brief())._adopt(group, model, [])
