"""`train` and `tune`, each with a command for every method in the registry."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mpirank.cli import options as common
from mpirank.cli.options import file_option, reading_of
from mpirank.cli.ranks import on_ranks, pairs_in
from mpirank.methods import METHODS
from mpirank.methods.base import Method
from mpirank.settings import CHECKPOINT_SECONDS, TUNING_SECONDS, SplitRule
from mpirank.wording import counted, listed

if TYPE_CHECKING:
    from mpirank.comm.base import Comm

_EVERY = f"Seconds between checkpoints. A rerun carries on from the last.  [default: {CHECKPOINT_SECONDS}]"
_refining_options = common.stacked(
    file_option(
        "--valid", "Held-out data: to keep the best step and stop early, or to fit a blend's weights."
    ),
    common.metric_option,
    file_option("--init", "Start from this earlier model, matched by id."),
)
_config_option = file_option(
    "--config", "Settings from a TOML file, such as `tune` writes. Flags override it."
)
_long_run_options = common.stacked(
    click.option("--resume", is_flag=True, help="Refuse OUTPUT.checkpoint if it is of another run."),
    click.option("--checkpoint-every", type=click.FloatRange(0), default=CHECKPOINT_SECONDS, help=_EVERY),
    click.option("--stop-on-usr1", is_flag=True, help="Stop after the checkpoint that SIGUSR1 asks for."),
)


@click.group()
def train() -> None:
    """Train a model on a prepared data set or on logs. A setting left open follows from the data."""


@click.group()
def tune() -> None:
    """Search for the settings that do best on validation data, for `train --config`.

    Unless told otherwise it holds out a tenth of the data, where `split` holds out a fifth.
    """


def _add_training(method: Method) -> None:
    @train.command(method.name, help=method.settings.__doc__)
    @common.data_argument
    @file_option("-o --output", "The model's file.", required=True)
    @common.settings_options(method.settings)
    @common.stacked(*[_config_option] * bool(method.search))
    @common.stacked(*[_refining_options] * method.takes_valid_and_init)
    @common.stacked(*[_long_run_options] * bool(method.step))
    @common.reading_options
    @on_ranks(lambda options: pairs_in(options["data"]))
    def command(comm: "Comm", data: tuple[Path, ...], output: Path, **options: Any) -> None:
        from mpirank.cli.progress import progress
        from mpirank.operations.train import train
        from mpirank.training.checkpointing import CheckpointRule

        given, reading = common.taken(method.settings, options), reading_of(options)
        if method.step:
            seconds, resume, stop = map(options.pop, ("checkpoint_every", "resume", "stop_on_usr1"))
            options["checkpoints"] = CheckpointRule(
                Path(f"{output}.checkpoint"), seconds, resume, stop, output
            )
        with progress(comm) as show:
            model = train(comm, data, method.settings, given, reading, output=output, on_step=show, **options)
        seconds = model.facts["train_seconds"]
        comm.say(f"trained in {seconds:.2f} s on {counted(comm.size, 'rank')}; wrote {output}")


def _add_tuning(method: Method) -> None:
    searched = listed((name.replace("_", " ") for name in method.search), "and")

    @tune.command(method.name, help=f"Search {searched}. One that is given stays so.")
    @common.data_argument
    @file_option("-o --output", "The TOML file. A rerun carries on from OUTPUT.journal.", required=True)
    @click.option(
        "--seconds", type=float, help=f"Time for this run.  [default: {TUNING_SECONDS}, without --trials]"
    )
    @click.option("--trials", type=int, help="Stop at so many, counting earlier runs'.")
    @common.metric_option
    @file_option("--valid", "Held-out data, in place of a split of DATA.")
    @file_option("--history", "With --valid: fold in this log's users.", multiple=True)
    @common.settings_options(SplitRule, "seed", *method.settings().as_dict())
    @common.settings_options(method.settings)
    @common.reading_options
    @on_ranks(lambda options: pairs_in(options["data"]))
    def command(comm: "Comm", data: tuple[Path, ...], **options: Any) -> None:
        from mpirank.operations.tune import tune

        pinned = method.settings.checked(common.taken(method.settings, options))
        held_out = {name: options.pop(name) for name in ("by", "fraction", "at")}
        tune(comm, data, pinned, reading_of(options), held_out, **options)


for _method in METHODS.values():
    _add_training(_method)
    if _method.search:
        _add_tuning(_method)
