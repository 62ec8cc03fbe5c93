"""One page about some models: the user's own, or those of the demo."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.data import Model
from mpirank.data.generator import generate
from mpirank.data.recent import recent_users
from mpirank.errors import InputError
from mpirank.evaluation.scoring import check_repeats
from mpirank.ingest.options import ReadOptions
from mpirank.methods import BASELINE, METHODS
from mpirank.operations.data import split
from mpirank.operations.inputs import checked_call, open_model, read_beside
from mpirank.operations.query import titles_for
from mpirank.reporting.findings import Entry, Findings, examine
from mpirank.reporting.page import render
from mpirank.settings import DEMO_LOG, SplitRule, check_number
from mpirank.storage.outputs import write_text
from mpirank.training.loop import OnStep, Run, train


def report(
    comm: Comm,
    models: Mapping[str, Model | Path] | Iterable[Model | Path],
    output: Path,
    reading: ReadOptions,
    test: Any = None,
    history: Any = None,
    k: int = 10,
    titles: Any = None,
    title_column: str | None = None,
    repeats: bool = False,
) -> Findings:
    """Models that come without names are named for their files, or for their methods."""
    named = models if isinstance(models, Mapping) else _named(list(models))
    k = check_number("k", k, int, 1, 2**31)
    if not named:
        raise InputError("a report needs at least one model")
    with checked_call(comm, reading, [test, history, titles], (output, "page"), other_inputs=named.values()):
        with comm.each_message_once():
            opened = [open_model(comm, model) for model in named.values()]
            titled = (titles_for(comm, model, titles, title_column, reading) for model in opened)
            entries = list(map(Entry, named, opened, titled))
            held_out = read_beside(comm, opened[0].seen, test, reading, "test data")
            folded = read_beside(comm, opened[0].seen, history, reading, "history")
            check_repeats(held_out, repeats)
            findings = examine(comm, entries, held_out, folded, k, repeats)
        write_text(comm, output, lambda: render(findings))
    comm.say(f"wrote {output}")
    return findings


def _named(models: list[Model | Path]) -> dict[str, Model | Path]:
    names = [model.name if isinstance(model, Path) else model.settings.method for model in models]
    longer = [str(one) if isinstance(one, Path) else f"{names[n]} {n + 1}" for n, one in enumerate(models)]
    return dict(zip(names if len(set(names)) == len(names) else longer, models, strict=True))


def demo(
    comm: Comm, output: Path, progress: Callable[[Comm], AbstractContextManager[OnStep | None]]
) -> Findings:
    with checked_call(comm, None, [], (output, "page")):
        pass  # a wrong name is refused before the training
    comm.say("generating a log with planted tastes, trends and repeats, and holding out its latest fifth")
    log = pa.concat_tables(generate(comm, DEMO_LOG))
    training, test = split(comm, log, SplitRule(repeats=True), ReadOptions())
    comm.say(f"\ntraining on {training.shape(comm)}")
    models, recent = {}, recent_users(comm, training)
    assert recent is not None
    for name, method in METHODS.items():
        if method is BASELINE:
            continue  # the report adds it
        settings = method.settings()
        settings = settings.overridden({"repeats": True}) if "repeats" in settings.as_dict() else settings
        with progress(comm) as show:
            models[name] = train(comm, training, settings, Run(on_step=show))
        models[name].item_arrays["recent"] = recent
        comm.say(f"{name} took {models[name].facts['train_seconds']:.2f} s")
    return report(comm, models, output, ReadOptions(), test=test, repeats=True)
