"""Training a model, and writing it."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model
from mpirank.data.recent import recent_users
from mpirank.errors import InputError
from mpirank.evaluation.metrics import cutoff_of
from mpirank.ingest.inputs import read_data
from mpirank.ingest.options import ReadOptions
from mpirank.methods import METHODS
from mpirank.operations.inputs import checked_call, open_model, read_beside
from mpirank.operations.threads import spread
from mpirank.query.scores import term_of
from mpirank.settings import METRIC, Settings
from mpirank.storage.configs import read_config
from mpirank.storage.exports import GAINS_FILE, GRAPH_FILE, model_tables
from mpirank.storage.models import save_model
from mpirank.storage.outputs import all_or_none
from mpirank.storage.tables import write_table
from mpirank.training import loop
from mpirank.training.checkpointing import CheckpointRule
from mpirank.wording import counted, listed

_MANY_REPEATS = 0.1  # of the pairs


def train(
    comm: Comm,
    data: Any,
    kind: type[Settings],
    given: dict[str, Any],
    reading: ReadOptions,
    *,
    output: Path | None = None,
    config: Path | None = None,
    valid: Any = None,
    metric: str = METRIC,
    init: Model | Path | None = None,
    checkpoints: CheckpointRule | None = None,
    on_step: loop.OnStep | None = None,
    threads: int | None = 1,
) -> Model:
    """The settings that are `given` override those in `config`. `threads` is as for `spread`."""
    method, checkpoint = METHODS[kind.method], checkpoints.path if checkpoints else None
    settings = kind.checked(read_config(config, kind) if config else {}).overridden(given)
    cutoff_of(metric)
    if not method.takes_valid_and_init and comm.any(valid is not None or init is not None):
        raise InputError(f"{method.name} has no model until it ends, so --valid and --init do not apply")

    def work(rank: Comm, training: Dataset, held_out: Dataset | None, earlier: Model | None) -> Model:
        return loop.train(rank, training, settings, loop.Run(held_out, metric, earlier, checkpoints, on_step))

    outputs = (output, "model"), (checkpoint, "checkpoint")
    with checked_call(comm, reading, [data, valid], *outputs, other_inputs=[init, config]):
        dataset = read_data(comm, data, reading, [*method.columns(settings), "events"])
        recent = recent_users(comm, dataset)
        if not settings.as_dict().get("repeats"):
            _point_out_repeats(comm, dataset)
        dataset = dataset.with_only(method.columns(settings))
        held_out = read_beside(comm, dataset, valid, reading, "validation data")
        if earlier := init and open_model(comm, init):
            _point_out_lost_users(comm, earlier, dataset)
        model = Model.join(spread(comm, threads, work, dataset, held_out, earlier), dataset)
        if recent is not None:
            model.item_arrays.setdefault("recent", recent)
        if output:
            save_model(comm, output, model)
        if checkpoint and comm.rank == 0 and model.facts["checkpointed"]:
            checkpoint.unlink(missing_ok=True)
    return model


def _point_out_repeats(comm: Comm, dataset: Dataset) -> None:
    keys = dataset.pairs.repeats.keys() if dataset.pairs.repeats else np.empty(0)
    part = comm.total(np.count_nonzero(np.diff(keys, prepend=-1))) / comm.total(len(dataset.pairs))
    if part >= _MANY_REPEATS:
        comm.say(
            f"{part:.0%} of the pairs occur more than once. These lists will hold new items only;"
            " a blend with --repeats also lists what a user is likely to come back to"
        )


def _point_out_lost_users(comm: Comm, earlier: Model, dataset: Dataset) -> None:
    users = earlier.seen.users
    if (lost := comm.total(int((dataset.users.match(comm, users.local) < 0).sum()))) > len(users) / 2:
        comm.warn(
            f"this data lacks {lost:,} of the earlier model's {counted(len(users), 'user')}, and the new model will not"
            " know them: --init takes only a start from a model. To keep them, train on the earlier data too"
        )


def save(comm: Comm, model: Model, output: Path, read_from: Iterable[Path]) -> None:
    with checked_call(comm, None, filter(Path.exists, read_from), (output, "model")):
        save_model(comm, output, model)


def export(comm: Comm, model: Model | Path, folder: Path, read_from: Iterable[Path] = ()) -> None:
    trained = open_model(comm, model)
    term = term_of(comm, trained, trained.seen.pairs)
    tables, score = model_tables(comm, trained, *((term.scales, term.own) if term else ()))
    try:
        comm.on_first(lambda: folder.mkdir(parents=True, exist_ok=True))
    except OSError as error:
        raise InputError(f"cannot make the folder {folder}: {error.strerror}") from None
    outputs = [(folder / name, "table") for name in tables]
    with checked_call(comm, None, [model, *filter(Path.exists, read_from)], *outputs), all_or_none(comm):
        for name, rows in tables.items():
            write_table(comm, folder / name, rows)
    comm.say(f"wrote {listed((str(path) for path, _ in outputs), 'and')}\nscore = {score}")
    for name in (GRAPH_FILE, GAINS_FILE):
        if name not in tables and (folder / name).exists():
            comm.warn(f"{folder / name} is not of this model, and is no part of its scores")
