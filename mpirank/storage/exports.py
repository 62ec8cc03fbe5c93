"""Models and data sets as tables, for other tools."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers, take
from mpirank.comm.base import Comm
from mpirank.data import Dataset, Ids, Model, Pairs, batches
from mpirank.data.dataset import DISLIKES
from mpirank.data.events import events_of
from mpirank.storage import hdf5
from mpirank.storage.datasets import save_dataset
from mpirank.storage.tables import write_table

GRAPH_FILE, GAINS_FILE = "neighbors.parquet", "own.parquet"


def model_tables(
    comm: Comm, model: Model, scales: np.ndarray | None = None, gains: np.ndarray | None = None
) -> tuple[dict[str, Iterator[pa.Table]], str]:
    """Not collective, but reading a table is. The tables by their files' names, and how they add up to a score.

    `scales` and `gains` are the sparse term of this rank's users.
    """
    seen, score = model.seen, "user vector · item vector"
    scales = scales if model.has_graph else None
    tables = {
        "users.parquet": _vector_rows(comm, seen.users, model.user_vectors, scales),
        "items.parquet": _vector_rows(comm, seen.items, model.item_vectors),
    }
    if scales is not None:
        tables[GRAPH_FILE] = _graph_rows(comm, model)
        score += " + scale × (sum of the weights from the user's items to that item)"
    if gains is not None:
        own = replace(seen, pairs=Pairs(seen.pairs.offsets, seen.pairs.items, gains), aside={})
        tables[GAINS_FILE] = (
            rows.rename_columns(["user", "item", "gain"]) for rows in _event_rows(comm, own)
        )
        score += " + gain"
    return tables, score


def _graph_rows(comm: Comm, model: Model) -> Iterator[pa.Table]:
    ids, (neighbors, weights) = model.seen.items, model.graph
    for start, stop in batches(comm, *neighbors.shape):
        rows, places = np.nonzero(neighbors[start:stop] >= 0)
        rows += start
        columns = [ids.typed(take(ids.local, rows)), ids.names(comm, neighbors[rows, places])]
        yield pa.Table.from_arrays(
            [*columns, arrow_numbers(weights[rows, places])], ["item", "neighbor", "weight"]
        )


def _vector_rows(
    comm: Comm, ids: Ids, vectors: np.ndarray, scales: np.ndarray | None = None
) -> Iterator[pa.Table]:
    factors = vectors.shape[1]
    for start, stop in batches(comm, len(vectors), max(1, factors // 8)):
        column = pa.FixedSizeListArray.from_arrays(arrow_numbers(vectors[start:stop].ravel()), factors)
        table = pa.Table.from_arrays([ids.typed(ids.local[start:stop]), column], ["id", "vector"])
        yield table if scales is None else table.append_column("scale", arrow_numbers(scales[start:stop]))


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
