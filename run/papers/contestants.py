"""Our methods and implicit's, each tuned for the same time on the same split, and scored by one evaluator."""

import subprocess
import sys
import time
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import optuna
import scipy.sparse
from ratings import in_words, saved
from threadpoolctl import threadpool_limits

import mpirank
from mpirank.arrow import take
from mpirank.comm.machine import usable_cpus
from mpirank.comm.threads import alone
from mpirank.data.dataset import Dataset
from mpirank.data.pairs import Pairs
from mpirank.errors import MpirankError
from mpirank.evaluation.given_lists import evaluate_lists
from mpirank.evaluation.list_files import GivenLists, ListRows
from mpirank.evaluation.metrics import cutoff_of
from mpirank.evaluation.splits import Split

# For each of implicit's models: a setting's lowest value, its first trial, and its highest.
_RANGES: dict[str, dict[str, tuple[Any, Any, Any]]] = {
    "als": {
        "factors": (8, 64, 256),
        "regularization": (0.1, 40.0, 300.0),
        "alpha": (0.3, 2.0, 30.0),
        "iterations": (5, 15, 40),
    },
    "bpr": {
        "factors": (16, 64, 256),
        "regularization": (0.001, 0.01, 0.1),
        "learning_rate": (0.002, 0.01, 0.1),
        "iterations": (30, 100, 500),
    },
}


class Result(NamedTuple):
    figures: dict[str, float]
    train_seconds: float


class Tuned(NamedTuple):
    settings: dict[str, Any]
    trials: int


def row(metric: str, name: str, result: Result, tuned: Tuned) -> list[str]:
    """The name, the metric with its confidence interval, the training time, the settings and the trials."""
    score = f"{result.figures[metric]:.4f} ± {result.figures[f'ci95_{metric}']:.4f}"
    return [name, score, f"{result.train_seconds:.2f}", in_words(tuned.settings), str(tuned.trials)]


def command(*arguments: Any) -> str:
    """Run mpirank, on real MPI ranks, and give its messages."""
    done = subprocess.run(
        [sys.executable, "-m", "mpirank", *map(str, arguments)], stderr=subprocess.PIPE, text=True
    )
    if done.returncode:
        raise MpirankError(done.stderr.strip())
    return done.stderr


def tune_ours(
    method: str, data: Split | Dataset, metric: str, seconds: float, folder: Path, *pins: str
) -> Tuned:
    """On a split, or on data that `tune` splits itself."""
    output, split = (
        folder / f"{method}{''.join(pins)}.toml",
        data if isinstance(data, Split) else Split(data, None, None),
    )
    flags = ["-o", output, "--metric", metric, "--seconds", seconds, *pins]
    for name, part in ("valid", split.test), ("history", split.history):
        flags += [f"--{name}", saved(part, folder / f"{name}.h5")] if part else []
    messages = command("tune", method, saved(split.train, folder / "train.h5"), *flags)
    settings = tomllib.loads(output.read_text())
    searched = {name: value for name, value in settings.items() if type(value) in (int, float)}
    del searched["seed"]
    return Tuned(searched, sum(line.startswith("trial ") for line in messages.splitlines()))


def score_ours(
    estimator: mpirank.BPR | mpirank.SVD | mpirank.Popular, split: Split, k: int, folder: Path
) -> Result:
    model = estimator.fit(saved(split.train, folder / "train.h5"))
    history = split.history and saved(split.history, folder / "history.h5")
    figures = model.evaluate(saved(split.test, folder / "test.h5"), k, history=history)
    return Result(figures, model.info()["train_seconds"])


def _matrix(pairs: Pairs, items: int) -> scipy.sparse.csr_matrix:
    ones = np.ones(len(pairs), np.float32)
    return scipy.sparse.csr_matrix((ones, pairs.items, pairs.offsets), shape=(pairs.user_count, items))


def score_implicit(method: str, settings: dict[str, Any], split: Split, k: int) -> Result:
    """Train on every CPU. Held-out users are folded in by implicit's own solve."""
    from implicit.cpu.als import AlternatingLeastSquares
    from implicit.cpu.bpr import BayesianPersonalizedRanking

    train, kind = split.train, AlternatingLeastSquares if method == "als" else BayesianPersonalizedRanking
    asked: Dataset = split.history or train
    matrix = _matrix(train.pairs, len(train.items))
    seen = _matrix(asked.pairs.renumbered(train.items.find_all(alone(), asked.items)), len(train.items))
    rows, listed = np.arange(len(asked.users)), min(k, len(train.items))
    with threadpool_limits(1, "blas"):  # as implicit advises, since it has threads of its own
        model = kind(**settings, num_threads=usable_cpus(), random_state=0)
        started = time.perf_counter()
        model.fit(matrix, show_progress=False)
        seconds = time.perf_counter() - started
        items, _ = model.recommend(rows, seen, listed, recalculate_user=split.history is not None)
    lists = take(asked.users.local, rows.repeat(listed)), take(train.items.local, items.ravel())
    return Result(evaluate_lists(alone(), GivenLists([ListRows(*lists)]), split.test, [k]), seconds)


def tune_implicit(method: str, split: Split, metric: str, seconds: float) -> Tuned:
    """By Optuna's TPE. A trial that is under way when the time ends may finish."""
    from implicit.recommender_base import ModelFitError

    def objective(trial: optuna.Trial) -> float:
        settings = {
            name: (trial.suggest_int if isinstance(low, int) else trial.suggest_float)(
                name, low, high, log=True
            )
            for name, (low, _, high) in _RANGES[method].items()
        }
        return score_implicit(method, settings, split, cutoff_of(metric)).figures[metric]

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(n_startup_trials=5, seed=0)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.enqueue_trial({name: first for name, (_, first, _) in _RANGES[method].items()})
    study.optimize(objective, timeout=seconds, catch=[ModelFitError])
    return Tuned(study.best_params, len(study.trials))
