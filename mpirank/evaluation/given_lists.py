"""Reading the lists that any tool has made, and scoring them by the same metrics as our own models."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from mpirank.arrow import take
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Dataset, Ids, Pairs, batches, offsets_of
from mpirank.errors import InputError
from mpirank.evaluation.scoring import Figures, Judged, judge_lists, summarise
from mpirank.ingest.assemble.numbering import sorted_distinct
from mpirank.ingest.cells.arrays import distinct
from mpirank.ingest.formats.columns import usual
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.side_tables import open_side_table, side_batches
from mpirank.query.users import dislikes_in, rows_for
from mpirank.storage.spreadsheets import undefuse
from mpirank.wording import counted


def _find(comm: Comm, ids: Ids, texts: pa.LargeStringArray) -> np.ndarray:
    """Collective. Also finds an id that our own CSV output has put an apostrophe before."""
    indexes = ids.match(comm, texts)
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
    repeats: bool = False,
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
    shares_items = bool((item_indexes >= 0).any())
    item_indexes[item_indexes < 0] = len(catalogue) + np.flatnonzero(item_indexes < 0)
    listed = np.where(in_test >= 0, item_indexes[in_test], _find(comm, catalogue, items))
    if not comm.any((in_test >= 0).any() or (shares_items and (listed >= 0).any())):
        raise InputError("the lists have none of the test items; check that the same columns were read")
    rows, listed = route.send(rows[tested]) - share.start, route.send(listed)
    order = np.argsort(rows, kind="stable")
    rows, listed = rows[order], listed[order]
    keys = (rows << 32 | listed)[listed >= 0]
    if comm.total(len(keys) - len(np.unique(keys))):
        raise InputError("a list holds the same item twice")
    offsets = offsets_of(np.bincount(rows, minlength=share.count))
    places = np.arange(len(rows)) - offsets[rows]
    width = min(ks[-1], comm.largest(int(places.max(initial=0)) + 1))
    if width < ks[-1]:
        comm.warn(f"the longest list has {counted(width, 'item')}, fewer than the cutoff {ks[-1]}")
    seen = disliked = Pairs.none(share.count)
    if train:
        seen = rows_for(comm, train, test.users.local)
        if dislikes := dislikes_in(comm, train, catalogue):
            disliked = rows_for(comm, dislikes, test.users.local).without(seen)
    barred = disliked if repeats else seen.merged(disliked)

    def judged() -> Iterator[Judged]:
        for start, stop in batches(comm, share.count, width):
            run = np.arange(offsets[start], offsets[stop])
            run, table = run[places[run] < width], np.full((stop - start, width), -1)
            table[rows[run] - start, places[run]] = listed[run]
            has_list = np.diff(offsets[start : stop + 1]) > 0
            wanted = test.pairs.rows(start, stop)
            yield judge_lists(
                table,
                wanted,
                item_indexes,
                barred.rows(start, stop),
                seen.rows(start, stop).counts(),
                has_list,
            )

    return summarise(comm, judged(), ks, len(catalogue))


def read_lists(path: Any, options: ReadOptions) -> tuple[pa.LargeStringArray, pa.LargeStringArray]:
    """Not collective. Users and items, grouped by user and best first: by rank, else by score, else as in the file."""
    table = open_side_table(path, options)
    heading = table.heading
    try:
        roles = heading.user_and_item(options if heading.has_header else ReadOptions())
    except InputError:
        if not (usual(heading.names, "user") and usual(heading.names, "item")):
            raise
        roles = heading.user_and_item(ReadOptions())  # --user and --item were meant for the log
    if not heading.has_header and len(heading.names) > 2:
        raise heading.doubt("cannot tell a rank from a score; add a header such as user,item,rank")
    for role in ("rank", "score"):
        if len(roles) == 2 and (column := heading.find(role, None, "another name for one")) is not None:
            roles[role] = column
    if len(roles) == 2 and len(values := usual(heading.names, "value")) == 1:
        roles["score"] = values[0]  # a predicted rating

    batches = list(side_batches(table, roles, options))
    if not batches:
        raise InputError(f"{heading.source} has no lists")
    users, items = (pa.concat_arrays([batch[role] for batch in batches]) for role in ("user", "item"))
    keys = [np.concatenate([batch[role] for batch in batches]) for role in list(roles)[2:]]
    if "score" in roles:  # of equal scores, trec_eval puts the greatest id first
        keys = [-sorted_distinct(items, numeric=False)[1], -keys[0].astype(float)]
    order = np.lexsort((*keys, distinct(users)[1]))
    return take(users, order), take(items, order)
