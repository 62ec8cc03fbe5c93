"""The estimators. Their parameters follow scikit-learn: stored as given, and checked by `fit`."""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from mpirank.api.calls import documented, group_of, parameters_of, public, threads_for
from mpirank.api.data import Data, FilePath, files_behind, source_of
from mpirank.api.fitted import Fitted
from mpirank.api.printing import html_table, origin_of, sizes_of, training_of
from mpirank.api.progress import progress
from mpirank.comm.base import Comm
from mpirank.data import Model
from mpirank.errors import InputError
from mpirank.ingest.inputs import is_path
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
        # Not as_dict, which copies: scikit-learn's clone wants the very objects back.
        return {one.name: getattr(self, one.name) for one in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change some of the settings, for the next `fit`. `params` are those of the constructor."""
        if unknown := sorted(params.keys() - self.as_dict().keys()):
            raise InputError(f"{type(self).__name__} has no parameter {unknown[0]!r}")
        vars(self).update(params)
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags  # only scikit-learn calls this

        takes = InputTags(two_d_array=False, sparse=True, categorical=True, string=True, allow_nan=True)
        return Tags(estimator_type=None, target_tags=TargetTags(required=False), input_tags=takes)

    def __repr__(self) -> str:
        given = ((one.name, repr(getattr(self, one.name)), repr(one.default)) for one in fields(self))
        changed = ", ".join(f"{name}={value}" for name, value, default in given if value != default)
        call = f"{type(self).__name__}({changed})"
        if not self.__sklearn_is_fitted__():
            return call
        return f"<{call} trained on {sizes_of(self._parts()[0], self._model.seen)}>"

    def _repr_html_(self) -> str | None:
        if not self.__sklearn_is_fitted__():
            return None
        return html_table(repr(self)[1:-1], training_of(self._model) + origin_of(self._model.seen))

    def __getstate__(self) -> dict[str, Any]:
        if self.__sklearn_is_fitted__() and self._parts()[0].size > 1:
            raise InputError("a model that is split among MPI ranks cannot be pickled; use save")
        return self.as_dict() | ({"_fitted": self._model} if self.__sklearn_is_fitted__() else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_fitted" in state:
            self._adopt(group_of(None), state["_fitted"], [])

    @public
    def fit(
        self,
        events: Any,
        y: Any = None,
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
            y: For scikit-learn, and not used: values are a column of the data.
            valid: Held-out data. Training then keeps its best step, and stops early. Not every method takes it.
            init: An earlier model to start from, or its file, matched by id. Not every method takes it.
            checkpoint: A file that the same call carries on from after an interruption. It is removed at the end.
            checkpoint_every: Seconds between checkpoints.
            resume: Refuse a checkpoint of another run, which is otherwise replaced.
        """
        threads, group = threads_for(ranks, comm), group_of(comm)
        seconds = check_number("checkpoint_every", checkpoint_every, float, 0)
        _check_unused(y, "valid")
        with one_blas_thread, progress(group, type(self).__name__) as on_step:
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
                on_step=on_step,
                threads=threads,
            )
        return self._adopt(group, model, files_behind(events, valid))

    @public
    def score(self, test: Any, y: Any = None, **options: Any) -> float:
        """NDCG@10, which scikit-learn's searches maximise.

        Args:
            test: Held-out pairs, as any data that `fit` takes but a sparse matrix.
            y: For scikit-learn, and not used.
            options: Those of `evaluate`, such as `repeats` and `history`.
        """
        _check_unused(y, "history")
        # A fold of a matrix's rows can have the very shape of the training matrix, so none can be trusted.
        if hasattr(test, "tocsr"):
            raise InputError(
                "score takes no sparse matrix, since scikit-learn's folds of its rows renumber the users: give"
                " scikit-learn a table with a row for each event. For a matrix with the model's own rows, use evaluate"
            )
        figures = self.evaluate(test, 10, **options)
        if figures["users"] / 2 < figures["unknown_users"] < figures["users"]:
            self._parts()[0].warn(
                "the model does not know most of the test users, so this score is mostly popularity's;"
                " if the rows are in order of user, shuffle the folds"
            )
        return figures["ndcg@10"]


def _check_unused(y: Any, keyword: str) -> None:
    """A second data set in the place of `y` would be ignored in silence."""
    columns = getattr(y, "shape", ())[1:]
    if isinstance(y, Data) or is_path(y) or columns > (1,):
        raise InputError(
            f"the second argument is scikit-learn's y, which is not used; did you mean {keyword}=?"
        )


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
    printing = {"__repr__": Estimator.__repr__}  # the settings come first, and have a dataclass's
    facts = {f"{name}_": property(partial(_fact, name), doc="From training.") for name in method.attributes}
    return type(method.estimator, (method.settings, Estimator), members | printing | facts)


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
