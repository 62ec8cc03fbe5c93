"""Turning the files that `recommend`, `similar` and `report` take into a question for a model."""

from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.data.ids import texts_of
from mpirank.data.model import Model
from mpirank.data.share import Share
from mpirank.ingest.inputs import files_of
from mpirank.ingest.options import ReadOptions
from mpirank.query.answers import match_titles
from mpirank.query.filters import IdList


def id_list(comm: Comm, paths: Sequence[Path], reading: ReadOptions) -> IdList | None:
    """Collective. Each rank keeps a run of the files' ids, so answers come in the files' order."""
    if not paths:
        return None
    from mpirank.ingest.side_files import read_ids

    with comm.together():
        lists = [read_ids(path, reading) for path in files_of(paths)] if comm.rank == 0 else []
    texts = pa.concat_arrays([texts_of([]), *lists]).unique()
    read = Share.of(comm, len(texts))
    return IdList(
        read.fetch(comm, texts, Share.even(comm, read.total).indexes()), " and ".join(map(str, paths))
    )


def titles_for(
    comm: Comm, model: Model, paths: Sequence[Path], column: str | None, reading: ReadOptions
) -> pa.Array | None:
    """Collective. The titles of this rank's share of the model's items."""
    if not paths:
        return None
    from mpirank.ingest.side_files import read_titles

    with comm.together():
        ids, titles = (
            read_titles(files_of(paths), reading, column) if comm.rank == 0 else (texts_of([]), texts_of([]))
        )
    return match_titles(comm, model.seen.items, ids, titles)
