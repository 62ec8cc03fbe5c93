"""Searching for the settings that do best on validation data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset
from mpirank.errors import InputError
from mpirank.evaluation import splits
from mpirank.evaluation.metrics import cutoff_of
from mpirank.evaluation.scoring import check_repeats
from mpirank.ingest.inputs import read_data
from mpirank.ingest.options import ReadOptions
from mpirank.methods import METHODS
from mpirank.operations.inputs import checked_call, read_beside
from mpirank.operations.threads import spread
from mpirank.settings import METRIC, TUNING_SECONDS, Settings, SplitRule, check_number
from mpirank.tuning.search import Budget, Search, journal_of

# The more is held out, the more regularization the rest wants, which then does not suit the whole.
_FRACTION = 0.1


def tune(
    comm: Comm,
    data: Any,
    pinned: Settings,
    reading: ReadOptions,
    held_out: dict[str, Any],
    output: Path | None = None,
    seconds: float | None = None,
    trials: int | None = None,
    metric: str = METRIC,
    valid: Any = None,
    history: Any = None,
    threads: int | None = 1,
    repeats: bool = False,
) -> Settings:
    """Search the settings that `pinned` leaves open. `held_out` has `by`, `fraction` and `at`, as for a split."""
    method, has_valid = METHODS[pinned.method], comm.any(valid is not None)
    if not method.search:
        raise InputError(f"{method.name} has no setting to tune")
    if seconds is not None or trials is None:
        seconds = check_number("--seconds", TUNING_SECONDS if seconds is None else seconds, float, 0.001)
    budget = Budget(seconds, None if trials is None else check_number("--trials", trials, int, 1))
    repeats = bool(repeats)  # the command gives None without the flag
    if hasattr(pinned, "repeats"):
        pinned = pinned.overridden({"repeats": (repeats := repeats or pinned.repeats)})
    rule = SplitRule.checked(held_out | {"seed": pinned.given().get("seed"), "repeats": repeats})
    if has_valid and any(held_out.values()):
        raise InputError("--valid takes the place of a split, so --by, --fraction and --at do not apply")
    if rule.by != "last" and not (rule.fraction or rule.at):
        rule = replace(rule, fraction=_FRACTION)
    if comm.any(history is not None) and not has_valid:
        raise InputError("--history goes with --valid; a split by users makes its own")
    cutoff_of(metric)

    def search(rank: Comm, whole: Dataset, test: Dataset | None, folded: Dataset | None) -> Settings:
        split = splits.Split(whole, test, folded) if test else splits.split(rank, whole, rule)
        with rank.each_message_once():
            return Search(rank, whole, split, pinned, metric, output, repeats).run(budget)

    journal = output and journal_of(output)
    with checked_call(comm, reading, [data, valid, history], (output, "config"), (journal, "journal")):
        columns = method.columns(pinned) + (["events"] * repeats + ["times", "events"] * rule.needs_times) * (
            not has_valid
        )
        dataset = read_data(comm, data, reading, columns)
        test = read_beside(comm, dataset, valid, reading, "validation data")
        check_repeats(test, repeats)
        folded = read_beside(comm, dataset, history, reading, "history")
        return spread(comm, threads, search, dataset, test, folded)[0]
