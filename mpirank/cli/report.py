from pathlib import Path
from typing import TYPE_CHECKING

import click

from mpirank.cli.options import file_option, title_options
from mpirank.cli.ranks import PATH, on_ranks, pairs_in
from mpirank.cli.reading import reading_options
from mpirank.cli.repeats import say_each_message_once
from mpirank.ingest.options import ReadOptions

if TYPE_CHECKING:
    from mpirank.comm.base import Comm


@click.command()
@click.argument("models", metavar="MODEL...", nargs=-1, required=True, type=PATH)
@file_option("-o --output", "The HTML file.", required=True)
@file_option("--test", "Held-out data to score the models on, beside popularity.", multiple=True)
@click.option("-k", default=10, type=click.IntRange(1, 2**31), show_default=True, help="The metrics' cutoff.")
@file_option("--history", "Fold in this log's users.", multiple=True)
@title_options
@reading_options
@on_ranks(lambda options: pairs_in(options["models"] if options["test"] else []) // 4)
def report(
    comm: "Comm",
    models: tuple[Path, ...],
    output: Path,
    test: tuple[Path, ...],
    k: int,
    history: tuple[Path, ...],
    titles: tuple[Path, ...],
    title_column: str | None,
    reading: ReadOptions,
) -> None:
    """Write one self-contained page: quality, learning curves, times and sample recommendations."""
    from mpirank.cli.questions import titles_for
    from mpirank.evaluation.scoring import point_out_other_rules
    from mpirank.ingest.inputs import check_options_apply, files_of, read_data
    from mpirank.report.findings import Entry, examine
    from mpirank.report.page import write_page
    from mpirank.storage.models import load_model
    from mpirank.storage.names import check_suffix
    from mpirank.storage.outputs import check_outputs

    say_each_message_once()
    check_outputs(comm, [output], files_of(models, test, history, titles))
    check_suffix(output, ".html", ".htm")
    check_options_apply(reading, test, history, titles)
    names_differ = len({path.name for path in models}) == len(models)
    entries = []
    for path in models:
        model = load_model(comm, path)
        name = path.name if names_differ else str(path)
        entries.append(Entry(name, model, titles_for(comm, model, titles, title_column, reading)))
    held_out = read_data(comm, test, reading) if test else None
    folded = read_data(comm, history, reading, ["values"]) if history else None
    for dataset, name in ((held_out, "test data"), (folded, "history")):
        for entry in entries:
            if dataset:
                point_out_other_rules(comm, entry.model.seen, dataset, name)
    write_page(comm, output, examine(comm, entries, held_out, folded, k))
    comm.say(f"wrote {output}")
