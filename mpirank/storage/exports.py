"""Models and data sets as tables, for other tools."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers, take
from mpirank.comm.base import Comm
from mpirank.data import Dataset, Ids, Model, batches
from mpirank.data.dataset import DISLIKES
from mpirank.data.events import events_of
from mpirank.storage import hdf5
from mpirank.storage.datasets import save_dataset
from mpirank.storage.outputs import all_or_none
from mpirank.storage.tables import write_table


def export_vectors(comm: Comm, users: Path, items: Path, model: Model) -> None:
    """Collective. Two tables of ids and vectors, whose plain dot product is the score."""
    with all_or_none(comm):
        write_table(comm, users, _vector_rows(comm, model.seen.users, model.user_vectors))
        write_table(comm, items, _vector_rows(comm, model.seen.items, model.item_vectors))


def _vector_rows(comm: Comm, ids: Ids, vectors: np.ndarray) -> Iterator[pa.Table]:
    factors = vectors.shape[1]
    for start, stop in batches(comm, len(vectors), max(1, factors // 8)):
        column = pa.FixedSizeListArray.from_arrays(arrow_numbers(vectors[start:stop].ravel()), factors)
        yield pa.Table.from_arrays([ids.typed(ids.local[start:stop]), column], ["id", "vector"])


def save_data(comm: Comm, path: Path, dataset: Dataset) -> None:
    """Collective. As a prepared file or as a log, by the file's name."""
    if path.suffix.lower() in hdf5.SUFFIXES:
        save_dataset(comm, path, dataset)
    else:
        write_table(comm, path, _event_rows(comm, dataset))


def _event_rows(comm: Comm, dataset: Dataset, disliked: bool = False) -> Iterator[pa.Table]:
    """Collective. This rank's events as batches of a log. Dislikes follow, with the value -1."""
    events = events_of(dataset.pairs)
    users, values = events.users(), np.full(len(events), -1, np.float32) if disliked else events.values
    for start, stop in batches(comm, len(events), 1):
        columns = {
            "user": dataset.users.typed(take(dataset.users.local, users[start:stop])),
            "item": dataset.items.names(comm, events.items[start:stop]),
        }
        if values is not None:
            columns["value"] = arrow_numbers(values[start:stop])
        if events.times is not None:
            columns["time"] = arrow_numbers(events.times[start:stop]).view(pa.timestamp("us"))
        yield pa.Table.from_arrays(list(columns.values()), list(columns))
    if dislikes := dataset.aside.get(DISLIKES):
        yield from _event_rows(comm, dislikes, disliked=True)
