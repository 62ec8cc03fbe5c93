from dataclasses import fields, make_dataclass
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
from mpirank.cli.repeats import say_each_message_once
from mpirank.errors import InputError
from mpirank.ingest.options import ReadOptions
from mpirank.settings import BPRSettings, Settings, SplitRule, SVDSettings, check_number

if TYPE_CHECKING:
    from mpirank.comm.base import Comm

_SECONDS = 300
# The more is held out, the more regularization the rest wants, which then does not suit the whole.
_FRACTION = 0.1


@click.group()
def tune() -> None:
    """Search for the settings that do best on validation data, for `train --config`.

    Unless told otherwise it holds out a tenth of the data, where `split` holds out a fifth.
    """


def _method(kind: type[Settings]) -> Decorator:
    with_split = make_dataclass("Options", [], bases=(kind, SplitRule), kw_only=True)  # they share --seed
    return stacked(
        tune.command(kind.method),
        data_argument,
        file_option("-o --output", "The TOML file. A rerun carries on from OUTPUT.journal.", required=True),
        click.option(
            "--seconds", type=float, help=f"Time for this run.  [default: {_SECONDS}, without --trials]"
        ),
        click.option("--trials", type=click.IntRange(1), help="Stop at so many, counting earlier runs'."),
        metric_option,
        file_option("--valid", "Held-out data, in place of a split of DATA."),
        file_option("--history", "With --valid: fold in this log's users.", multiple=True),
        settings_options(with_split),
        reading_options,
        on_ranks(lambda options: pairs_in(options["data"])),
    )


@_method(BPRSettings)
def bpr(comm: "Comm", **options: Any) -> None:
    """Search factors, epochs, negatives, learning rate and regularization. One that is given stays so."""
    _tune(comm, BPRSettings, **options)


@_method(SVDSettings)
def svd(comm: "Comm", **options: Any) -> None:
    """Search factors and shift. One that is given stays so."""
    _tune(comm, SVDSettings, **options)


def _tune(
    comm: "Comm",
    kind: type[Settings],
    data: tuple[Path, ...],
    output: Path,
    seconds: float | None,
    trials: int | None,
    metric: str,
    valid: Path | None,
    history: tuple[Path, ...],
    reading: ReadOptions,
    **flags: Any,
) -> None:
    from mpirank.evaluation import scoring, splits
    from mpirank.evaluation.metrics import cutoff_of
    from mpirank.ingest.inputs import check_options_apply, files_of, read_data
    from mpirank.storage.names import check_suffix
    from mpirank.storage.outputs import check_outputs
    from mpirank.training.methods import columns_for
    from mpirank.tuning import search

    if seconds is not None or trials is None:
        seconds = check_number("--seconds", _SECONDS if seconds is None else seconds, float, 0.001)
    budget = search.Budget(seconds, trials)
    pinned = kind.checked({setting.name: flags[setting.name] for setting in fields(kind)})
    rule = SplitRule.checked({setting.name: flags[setting.name] for setting in fields(SplitRule)})
    if valid and any(flags[name] for name in ("by", "fraction", "at")):
        raise InputError("--valid takes the place of a split, so --by, --fraction and --at do not apply")
    if rule.by != "last" and not (rule.fraction or rule.at):
        rule.fraction = _FRACTION
    if history and not valid:
        raise InputError("--history goes with --valid; a split by users makes its own")
    cutoff_of(metric)
    check_outputs(comm, [output, search.journal_of(output)], files_of(data, valid, history))
    check_suffix(output, ".toml")
    check_options_apply(reading, data, valid, history)
    dataset = read_data(comm, data, reading, columns_for(pinned) + ("times",) * rule.needs_times)
    if valid:
        folded = read_data(comm, history, reading, ["values"]) if history else None
        split = splits.Split(dataset, read_data(comm, valid, reading), folded)
        scoring.point_out_other_rules(comm, dataset, split.test, "validation data")
    else:
        split = splits.split(comm, dataset, rule)
    say_each_message_once()
    search.tune(comm, dataset, split, pinned, metric, budget, output)
