"""Lists and neighbours. This rank's rows of an answer are written, or else given as a table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from mpirank.arrow import texts_of
from mpirank.comm.base import Comm
from mpirank.data import Model, Share
from mpirank.errors import InputError
from mpirank.ingest.inputs import files_of
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.paths import unchanged
from mpirank.operations.inputs import checked_call, open_model, read_beside
from mpirank.query.filters import IdList
from mpirank.query.recommender import Question, Recommender, match_titles
from mpirank.storage.tables import write_table

Ids = IdList | Sequence[Path] | None  # the ids themselves, or files of them


@dataclass(frozen=True)
class Request:
    reading: ReadOptions
    k: int
    about: Ids = None
    only: Ids = None
    exclude: Ids = None
    titles: Any = None  # files or a table
    title_column: str | None = None
    output: Path | None = None
    prints: bool = False  # without an output, write CSV to stdout


def recommend(
    comm: Comm,
    model: Recommender | Path,
    request: Request,
    history: Any = None,
    keep_seen: bool | None = None,
) -> pa.Table | None:
    with _opened(comm, model, request, history) as (recommender, question):
        with comm.together():
            if hasattr(history, "tocoo"):
                from mpirank.ingest.assemble.matrices import rows_as_log

                history = rows_as_log(history, question.about.texts if question.about else None)
        folded = read_beside(comm, recommender.model.seen, history, request.reading, "history")
        keep_seen = recommender.model.has_repeats if keep_seen is None else keep_seen
        return _delivered(comm, request, recommender.recommend(comm, question, folded, keep_seen))


def similar(comm: Comm, model: Recommender | Path, side: str, request: Request) -> pa.Table | None:
    if request.titles is not None and side == "users":
        raise InputError("--titles names items, so it does not go with similar users")
    with _opened(comm, model, request) as (recommender, question):
        return _delivered(comm, request, recommender.similar(comm, side, question))


@contextmanager
def _opened(
    comm: Comm, model: Recommender | Path, request: Request, history: Any = None
) -> Iterator[tuple[Recommender, Question]]:
    lists, reading = (request.about, request.only, request.exclude), request.reading
    inputs = [history, request.titles, *(ids for ids in lists if not isinstance(ids, IdList))]
    with checked_call(comm, reading, inputs, (request.output, "table"), other_inputs=[model]):
        recommender = model if isinstance(model, Recommender) else Recommender(open_model(comm, model))
        about, only, exclude = (_read_ids(comm, ids, reading) for ids in lists)
        titles = titles_for(comm, recommender.model, request.titles, request.title_column, reading)
        yield recommender, Question(request.k, about, only, exclude, titles)


def _delivered(comm: Comm, request: Request, batches: Iterator[pa.Table]) -> pa.Table | None:
    if not (request.output or request.prints):
        return pa.concat_tables(batches)
    write_table(comm, request.output, batches)
    if request.output:
        comm.say(f"wrote {request.output}")
    return None


def _read_ids(comm: Comm, ids: Ids, reading: ReadOptions) -> IdList | None:
    """Each rank keeps a run of the files' ids, so answers come in the files' order."""
    if ids is None or isinstance(ids, IdList):
        return ids
    from mpirank.query.side_files import read_ids

    with unchanged(comm, paths := files_of(ids)), comm.together():
        lists = [read_ids(path, reading) for path in paths] if comm.rank == 0 else []
    texts = pa.concat_arrays([texts_of([]), *lists]).unique()
    read = Share.of(comm, len(texts))
    own = read.fetch(comm, texts, Share.even(comm, read.total).indexes())
    return IdList(own, " and ".join(map(str, ids)))


def titles_for(
    comm: Comm, model: Model, source: Any, column: str | None, reading: ReadOptions
) -> pa.Array | None:
    """The titles of this rank's share of the model's items, from rank 0's files or table."""
    if source is None:
        return None
    from mpirank.query.side_files import read_titles

    with unchanged(comm, files_of(source)), comm.together():
        sources = files_of(source) or [source]
        found = read_titles(sources, reading, column) if comm.rank == 0 else [texts_of([])] * 2
    return match_titles(comm, model.seen.items, *found)
