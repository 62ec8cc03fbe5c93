from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpirank.cli.options import (
    Decorator,
    data_argument,
    file_option,
    metric_option,
    settings_options,
    stacked,
)
from mpirank.cli.ranks import on_ranks, pairs_in
from mpirank.cli.reading import reading_options
from mpirank.ingest.options import ReadOptions
from mpirank.settings import BPRSettings, PopularSettings, Settings, SVDSettings

if TYPE_CHECKING:
    from mpirank.comm.base import Comm

_CHECKPOINT_SECONDS = 300

_long_run_options = stacked(
    file_option("--config", "Settings from a TOML file, such as `tune` writes. Flags override it."),
    click.option("--resume", is_flag=True, help="Refuse OUTPUT.checkpoint if it is of another run."),
    click.option(
        "--checkpoint-every",
        type=click.FloatRange(0),
        default=_CHECKPOINT_SECONDS,
        show_default=True,
        help="Seconds between checkpoints. A rerun carries on from the last one.",
    ),
    click.option("--stop-on-usr1", is_flag=True, help="Stop after the checkpoint that SIGUSR1 asks for."),
)


@click.group()
def train() -> None:
    """Train a model on a prepared data set or on logs. A setting left open follows from the data."""


def _method(kind: type[Settings], *more: Decorator) -> Decorator:
    return stacked(
        train.command(kind.method),
        data_argument,
        file_option("-o --output", "The model's file.", required=True),
        settings_options(kind),
        *more,
        reading_options,
        on_ranks(lambda options: pairs_in(options["data"])),
    )


@_method(
    BPRSettings,
    file_option("--valid", "Held-out data: keep the best epoch, and stop early."),
    metric_option,
    file_option("--init", "Start from this earlier model, matched by id."),
    _long_run_options,
)
def bpr(comm: "Comm", **options: Any) -> None:
    """Bayesian Personalized Ranking with hard negatives, over pair-block strata."""
    _train(comm, BPRSettings, **options)


@_method(SVDSettings, _long_run_options)
def svd(comm: "Comm", **options: Any) -> None:
    """Randomized SVD of the PMI matrix, or PureSVD."""
    _train(comm, SVDSettings, **options)


@_method(PopularSettings)
def popular(comm: "Comm", **options: Any) -> None:
    """The most popular items: the baseline to beat."""
    _train(comm, PopularSettings, **options)


def _train(
    comm: "Comm",
    kind: type[Settings],
    data: tuple[Path, ...],
    output: Path,
    reading: ReadOptions,
    valid: Path | None = None,
    metric: str = "ndcg@10",
    init: Path | None = None,
    config: Path | None = None,
    resume: bool = False,
    checkpoint_every: float = _CHECKPOINT_SECONDS,
    stop_on_usr1: bool = False,
    **flags: Any,
) -> None:
    from mpirank.cli.progress import progress
    from mpirank.evaluation.metrics import cutoff_of
    from mpirank.ingest.inputs import check_options_apply, files_of, read_data
    from mpirank.storage.configs import read_config
    from mpirank.storage.models import load_model, save_model
    from mpirank.storage.names import check_hdf5_name
    from mpirank.storage.outputs import check_outputs
    from mpirank.training import loop
    from mpirank.training.checkpointing import CheckpointRule
    from mpirank.training.methods import columns_for

    settings = kind.checked(read_config(config, kind) if config else {}).overridden(flags)
    rule = CheckpointRule(
        output.with_name(f"{output.name}.checkpoint"), checkpoint_every, resume, stop_on_usr1
    )
    check_outputs(comm, [output, rule.path], files_of(data, valid, init, config))
    check_hdf5_name(comm, output, "model")
    cutoff_of(metric)
    check_options_apply(reading, data, valid)
    dataset = read_data(comm, data, reading, columns_for(settings))
    held_out = read_data(comm, valid, reading, ["values"]) if valid else None
    with progress(comm) as show:
        run = loop.Run(held_out, metric, load_model(comm, init) if init else None, rule, show)
        model = loop.train(comm, dataset, settings, run)
    save_model(comm, output, model)
    if comm.rank == 0 and model.facts.get("checkpointed"):
        rule.path.unlink(missing_ok=True)
    comm.say(f"trained in {model.facts['train_seconds']:.2f} s on {comm.size} rank(s); wrote {output}")
