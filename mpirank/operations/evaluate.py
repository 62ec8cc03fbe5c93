"""Scoring a model, or any tool's lists, on held-out pairs."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.errors import InputError
from mpirank.evaluation import scoring
from mpirank.ingest.inputs import files_of, is_prepared
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.paths import unchanged
from mpirank.operations.inputs import checked_call, open_model, read_beside


def evaluate(
    comm: Comm,
    subject: Any,
    test: Any,
    ks: int | Iterable[int],
    reading: ReadOptions,
    history: Any = None,
    repeats: bool = False,
) -> scoring.Figures:
    """`subject` is a model, or a file or rank 0's table of lists. For lists, `history` is the training data."""
    cutoffs = scoring.checked_ks(ks)
    with checked_call(comm, reading, [subject, test, history]):
        model = open_model(comm, subject) if is_prepared(subject) else None
        known = read_beside(comm, model.seen if model else None, history, reading, "history")
        held_out = read_beside(comm, model.seen if model else known, test, reading, "test data")
        if held_out is None:
            raise InputError("there is no test data")
        scoring.check_repeats(held_out, repeats)
        if model:
            return scoring.evaluate(comm, model, held_out, cutoffs, known, repeats)
        from mpirank.evaluation.given_lists import evaluate_lists
        from mpirank.evaluation.list_files import read_lists

        if isinstance(subject, Path):
            comm.say(f"{subject} is not a model, so it is taken as a file of lists")
        with unchanged(comm, files_of(subject)):
            return evaluate_lists(comm, read_lists(comm, subject, reading), held_out, cutoffs, known, repeats)
