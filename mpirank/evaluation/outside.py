"""Scoring lists that any tool has made, by the same metrics as our own models."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.comm.route import Route, take
from mpirank.data.dataset import Dataset
from mpirank.data.ids import Ids, texts_of
from mpirank.data.pairs import Pairs, offsets_of
from mpirank.data.share import batches
from mpirank.errors import InputError
from mpirank.evaluation.scoring import Figures, Judged, judge_lists, summarise
from mpirank.ingest.options import ReadOptions
from mpirank.storage.spreadsheets import undefuse


def _find(comm: Comm, ids: Ids, texts: pa.LargeStringArray) -> np.ndarray:
    """Collective. Also finds an id that our own CSV output has put an apostrophe before."""
    indexes = ids.find(comm, texts)
    missing = np.flatnonzero(indexes < 0)
    indexes[missing] = ids.find(comm, undefuse(take(texts, missing)))
    return indexes


def evaluate_lists(
    comm: Comm,
    users: pa.Array,
    items: pa.Array,
    test: Dataset,
    ks: Sequence[int],
    train: Dataset | None = None,
) -> Figures:
    """Collective. Score rows of lists, grouped by user and best first; any rank may bring any whole lists.

    With the training data, test pairs that are in it are dropped and coverage is of its items, as for a model.
    Without, coverage is of the test items.
    """
    catalogue, share = (train or test).items, test.users.share
    rows = _find(comm, test.users, users)
    tested = np.flatnonzero(rows >= 0)
    if not comm.total(len(tested)):
        raise InputError("the lists have none of the test users; check that the same columns were read")
    route = Route(comm, share.owners(rows[tested]))
    items = take(items, tested)
    in_test = _find(comm, test.items, items)
    # A test item that the catalogue lacks is numbered after it: another tool may have known the item.
    item_indexes = catalogue.find_all(comm, test.items)
    item_indexes[item_indexes < 0] = len(catalogue) + np.flatnonzero(item_indexes < 0)
    listed = np.where(in_test >= 0, item_indexes[in_test], _find(comm, catalogue, items))
    rows, listed = route.send(rows[tested]) - share.start, route.send(listed)
    order = np.argsort(rows, kind="stable")
    rows, listed = rows[order], listed[order]
    keys = (rows << 32 | listed)[listed >= 0]
    if comm.total(len(keys) - len(np.unique(keys))):
        raise InputError("a list holds the same item twice")
    offsets = offsets_of(np.bincount(rows, minlength=share.count))
    places = np.arange(len(rows)) - offsets[rows]
    width = min(ks[-1], max(comm.allgather(int(places.max(initial=0)) + 1)))
    if width < ks[-1]:
        comm.warn(f"the longest list has {width} item(s), fewer than the cutoff {ks[-1]}")
    seen = Pairs.none(share.count)
    if train:
        seen = train.pairs.fetch(comm, train.users.share, train.users.find(comm, test.users.local))

    def judged() -> Iterator[Judged]:
        for start, stop in batches(comm, share.count, width):
            run = np.arange(offsets[start], offsets[stop])
            run, table = run[places[run] < width], np.full((stop - start, width), -1)
            table[rows[run] - start, places[run]] = listed[run]
            has_list = np.diff(offsets[start : stop + 1]) > 0
            yield judge_lists(
                table, test.pairs.rows(start, stop), item_indexes, seen.rows(start, stop), has_list
            )

    return summarise(comm, judged(), ks, len(catalogue))


def load_lists(comm: Comm, path: Path, options: ReadOptions) -> tuple[pa.Array, pa.Array]:
    """Collective. Rank 0 brings all the rows."""
    from mpirank.ingest.side_files import read_lists

    comm.say(f"{path} is not a model, so it is taken as a file of lists")
    with comm.together():
        return read_lists(path, options) if comm.rank == 0 else (texts_of([]), texts_of([]))
