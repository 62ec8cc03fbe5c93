"""Turning the files that `recommend`, `similar` and `report` take into a question for a model."""

from pathlib import Path

import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.data.ids import texts_of
from mpirank.data.model import Model
from mpirank.data.share import Share
from mpirank.ingest.options import ReadOptions
from mpirank.query.answers import match_titles
from mpirank.query.filters import IdList


def id_list(comm: Comm, path: Path | None, reading: ReadOptions) -> IdList | None:
    """Collective. Each rank keeps a run of the file's ids, so answers come in the file's order."""
    if path is None:
        return None
    from mpirank.ingest.side_files import read_ids

    with comm.together():
        texts = read_ids(path, reading) if comm.rank == 0 else texts_of([])
    read = Share.of(comm, len(texts))
    return IdList(read.fetch(comm, texts, Share.even(comm, read.total).indexes()), str(path))


def titles_for(
    comm: Comm, model: Model, path: Path | None, column: str | None, reading: ReadOptions
) -> pa.Array | None:
    """Collective. The titles of this rank's share of the model's items."""
    if path is None:
        return None
    from mpirank.ingest.side_files import read_titles

    with comm.together():
        ids, titles = read_titles(path, reading, column) if comm.rank == 0 else (texts_of([]), texts_of([]))
    return match_titles(comm, model.seen.items, ids, titles)
