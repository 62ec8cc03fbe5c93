"""Lists and neighbours. Each comes as this rank's rows in batches, for a front end to write or to join."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from mpirank.arrow import texts_of
from mpirank.comm.base import Comm
from mpirank.data import Model, Share
from mpirank.errors import InputError
from mpirank.ingest.histories import rows_as_log
from mpirank.ingest.inputs import files_of
from mpirank.ingest.options import ReadOptions
from mpirank.operations.inputs import check_call, open_model, read_beside
from mpirank.query.filters import IdList
from mpirank.query.recommender import Question, Recommender, match_titles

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
    output: Path | None = None  # to be checked before the work; the caller writes it


def recommend(
    comm: Comm, model: Recommender | Path, request: Request, history: Any = None, keep_seen: bool = False
) -> Iterator[pa.Table]:
    recommender, question = _open(comm, model, request, history)
    with comm.together():
        if hasattr(history, "tocoo"):
            history = rows_as_log(history, question.about.texts if question.about else None)
    folded = read_beside(comm, recommender.model.seen, history, request.reading, "history")
    return recommender.recommend(comm, question, folded, keep_seen)


def similar(comm: Comm, model: Recommender | Path, side: str, request: Request) -> Iterator[pa.Table]:
    if request.titles is not None and side == "users":
        raise InputError("--titles names items, so it does not go with similar users")
    recommender, question = _open(comm, model, request)
    return recommender.similar(comm, side, question)


def _open(
    comm: Comm, model: Recommender | Path, request: Request, history: Any = None
) -> tuple[Recommender, Question]:
    lists, reading = (request.about, request.only, request.exclude), request.reading
    inputs = [history, request.titles, *(ids for ids in lists if not isinstance(ids, IdList))]
    check_call(comm, reading, inputs, (request.output, "table"), other_inputs=[model])
    recommender = model if isinstance(model, Recommender) else Recommender(open_model(comm, model))
    about, only, exclude = (_read_ids(comm, ids, reading) for ids in lists)
    titles = titles_for(comm, recommender.model, request.titles, request.title_column, reading)
    return recommender, Question(request.k, about, only, exclude, titles)


def _read_ids(comm: Comm, ids: Ids, reading: ReadOptions) -> IdList | None:
    """Each rank keeps a run of the files' ids, so answers come in the files' order."""
    if ids is None or isinstance(ids, IdList):
        return ids
    from mpirank.query.side_files import read_ids

    with comm.together():
        lists = [read_ids(path, reading) for path in files_of(ids)] if comm.rank == 0 else []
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

    with comm.together():
        sources = files_of(source) or [source]
        found = read_titles(sources, reading, column) if comm.rank == 0 else [texts_of([])] * 2
    return match_titles(comm, model.seen.items, *found)
