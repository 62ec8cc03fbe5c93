"""The estimators. Their parameters follow scikit-learn: stored as given, and checked by `fit`."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from mpirank.api.fitted import FilePath, Fitted
from mpirank.api.groups import checked_ranks, group_of, on_cores, one_blas_thread
from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset
from mpirank.data.model import Model
from mpirank.errors import InputError
from mpirank.ingest.inputs import check_options_apply, files_of, options_from, read_data
from mpirank.settings import METHODS, BPRSettings, PopularSettings, Settings, SVDSettings
from mpirank.storage.models import load_model
from mpirank.training.loop import Run, train
from mpirank.training.methods import columns_for


class Estimator(Settings, Fitted):
    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return self.as_dict()

    def set_params(self, **params: Any) -> Self:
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

    def fit(self, events: Any, *, ranks: int | None = None, comm: Any = None, **reading: Any) -> Self:
        """Train on a path or paths, a pandas, Polars or Arrow table, or a scipy sparse matrix of users by items.

        `ranks` is how many cores to use; by default it follows the CPUs and the data. With `comm`, an mpi4py
        communicator, the call is collective and a table or matrix is this rank's shard. Other keywords say
        how to read the data, as `prepare`'s options do: user=, item=, value=, min_value= and so on.
        """
        return self._fit(events, ranks, comm, reading)

    def _fit(
        self,
        events: Any,
        ranks: int | None,
        comm: Any,
        reading: dict[str, Any],
        valid: Any = None,
        run: Run | None = None,
    ) -> Self:
        settings = METHODS[self.method].checked(self.as_dict())
        ranks, group, options = checked_ranks(ranks, comm), group_of(comm), options_from(reading)
        check_options_apply(options, events, valid)
        dataset, run = read_data(group, events, options, columns_for(settings)), run or Run()
        if any(group.allgather(valid is not None)):
            run = replace(run, valid=read_data(group, valid, options, ["values"]))
        if comm is None:
            model = _train_on_cores(ranks, dataset, settings, run)
        else:
            with one_blas_thread():
                model = train(group, dataset, settings, run)
        return self._adopt(group, model, files_of(events, valid))


def _train_on_cores(ranks: int | None, dataset: Dataset, settings: Settings, run: Run) -> Model:
    def work(comm: Comm) -> Model:
        own = replace(run, valid=run.valid and run.valid.part(comm), init=run.init and run.init.part(comm))
        return train(comm, dataset.part(comm), settings, own)

    return Model.join(on_cores(ranks, len(dataset.pairs), work), dataset)


class BPR(BPRSettings, Estimator):
    """Bayesian Personalized Ranking with hard negatives. docs/dbpr.md explains the parameters."""

    def fit(
        self,
        events: Any,
        *,
        ranks: int | None = None,
        comm: Any = None,
        valid: Any = None,
        metric: str = "ndcg@10",
        init: "BPR | FilePath | None" = None,
        **reading: Any,
    ) -> Self:
        """As `Estimator.fit`. With `valid`, held-out data, it keeps the epoch that is best by `metric`.

        `init` is an earlier model to start from, or its file; users and items are matched by id.
        """
        earlier = None if init is None else init if isinstance(init, Fitted) else load(init, comm=comm)
        if earlier and earlier._parts()[0].size != group_of(comm).size:
            raise InputError("init must be trained or loaded with the same comm= as this call")
        return self._fit(
            events, ranks, comm, reading, valid, Run(metric=metric, init=earlier._model if earlier else None)
        )


class SVD(SVDSettings, Estimator):
    """Truncated SVD of the PMI matrix, or PureSVD. docs/svd.md explains the parameters."""

    @property
    def singular_values_(self) -> np.ndarray:
        return np.array(self._model.facts["singular_values"])


class Popular(PopularSettings, Estimator):
    """The same list for everyone, less what they have seen: the baseline to beat."""


def load(path: FilePath, *, comm: Any = None) -> BPR | SVD | Popular:
    """Read a model. With `comm`, an mpi4py communicator, the call is collective and each rank reads its share."""
    group = group_of(comm)
    model = load_model(group, Path(path))
    kinds: list[type[BPR | SVD | Popular]] = [BPR, SVD, Popular]
    kind = next(kind for kind in kinds if kind.method == model.settings.method)
    params = model.settings.as_dict()
    # Left as they were resolved, the three separate regularizers would defeat a later set_params(regularization=).
    params |= {
        name: None
        for name in params
        if name.endswith("_regularization") and params[name] == params["regularization"]
    }
    return kind(**params)._adopt(group, model, [])
