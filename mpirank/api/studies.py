"""Finding out what works: tuning, scoring and reports."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mpirank.api.calls import group_of, public, threads_for
from mpirank.api.data import FilePath, source_of
from mpirank.api.estimators import Estimator, model_of
from mpirank.api.fitted import Fitted
from mpirank.api.printing import Metrics
from mpirank.errors import InputError
from mpirank.ingest.inputs import is_path
from mpirank.ingest.options import ReadOptions
from mpirank.methods import METHODS
from mpirank.operations import evaluate as evaluating
from mpirank.operations.threads import one_blas_thread
from mpirank.settings import METRIC


@public
def tune(
    estimator: Estimator,
    data: Any,
    *,
    seconds: float | None = None,
    trials: int | None = None,
    metric: str = METRIC,
    by: str | None = None,
    fraction: float | None = None,
    at: Any = None,
    valid: Any = None,
    history: Any = None,
    repeats: bool = False,
    output: FilePath | None = None,
    ranks: int | None = None,
    comm: Any = None,
    **reading: Any,
) -> Estimator:
    """A new estimator, not yet trained, with the settings that did best on validation data.

    Args:
        estimator: Such as `BPR()`. The settings that it leaves as None are searched.
        seconds: Time for the search. By default 300, unless `trials` is given.
        trials: Stop at so many.
        by: How to hold validation data out, as in `split`.
        fraction: The part held out. By default 0.1.
        at: Hold out from this date on.
        valid: Validation data, in place of a split.
        history: With `valid`, data whose users are folded in.
        output: A .toml file for `train --config`. The same call then carries on an interrupted search.
    """
    from mpirank.operations.tune import tune

    if not isinstance(estimator, Estimator):
        raise InputError(f"tune takes an estimator, such as mpirank.BPR(), not {estimator!r}")
    threads, group = threads_for(ranks, comm), group_of(comm)
    pinned = METHODS[estimator.method].settings.checked(estimator.as_dict())
    options, path = ReadOptions.checked(reading), None if output is None else Path(output)
    data, valid, history = (source_of(group, source) for source in (data, valid, history))
    held_out = {"by": by, "fraction": fraction, "at": at}
    with one_blas_thread:
        best = tune(
            group,
            data,
            pinned,
            options,
            held_out,
            path,
            seconds,
            trials,
            metric,
            valid,
            history,
            threads,
            repeats,
        )
    return type(estimator)(**best.as_dict())


@public
def evaluate(
    lists: Any,
    test: Any,
    k: int | Iterable[int] = 10,
    *,
    history: Any = None,
    repeats: bool = False,
    comm: Any = None,
    **reading: Any,
) -> dict[str, float]:
    """Ranking metrics of any tool's lists, by names such as "ndcg@10".

    Args:
        lists: A file or a table of user, item, and rank or score; with `comm`, rank 0's. A model will do too.
        test: Held-out pairs, as any data that `fit` takes.
        k: One cutoff or several.
        history: The training data, so that pairs seen there are not scored.
    """
    group, options = group_of(comm), ReadOptions.checked(reading)
    subject = model_of(group, lists) if isinstance(lists, Fitted) or is_path(lists) else lists
    test, history = source_of(group, test), source_of(group, history)
    return Metrics(evaluating.evaluate(group, subject, test, k, options, history, repeats))


@public
def report(
    models: Any,
    output: FilePath,
    *,
    test: Any = None,
    history: Any = None,
    repeats: bool = False,
    k: int = 10,
    titles: Any = None,
    title_column: str | None = None,
    comm: Any = None,
    **reading: Any,
) -> None:
    """Write one self-contained page: quality, learning curves, times and sample recommendations.

    Args:
        models: A trained estimator or its file, a list of them, or a dict of them by name.
        output: The .html file.
        test: Held-out data to score the models on, beside simple baselines.
        history: Data whose users are folded in.
        k: The metrics' cutoff.
    """
    from mpirank.operations.report import report

    group, options = group_of(comm), ReadOptions.checked(reading)
    if isinstance(models, Mapping):
        models = {str(name): model_of(group, model) for name, model in models.items()}
    else:
        several = models if isinstance(models, list | tuple) else [models]
        models = [model_of(group, model) for model in several]
    test, history = source_of(group, test), source_of(group, history)
    report(group, models, Path(output), options, test, history, k, titles, title_column, repeats)
