"""The second pass: rows go to the rank that owns their user, and there repeats merge into pairs."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Pairs, offsets_of
from mpirank.data.events import pairs_of_events
from mpirank.ingest.assemble.numbering import Numbering
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.cells.arrays import Columns, joined
from mpirank.storage.datasets import DatasetStream, sizes_of

_STEP_ROWS = 2**20
_CACHED_ROWS = 2**16  # temporary arrays of this length cost no fresh memory


def merge_rows(
    comm: Comm,
    store: SpillStore,
    pile: str,
    users: Numbering,
    items: Numbering,
    has_values: bool,
    microseconds: Callable[[Columns], np.ndarray] | None,
    rows_at_once: int,
) -> DatasetStream:
    """Collective. Turn a pile of rows into runs of this rank's users, which stay in the store."""
    # A row's key is its user above its item, in few bits, which leaves room to sort the row's place with it.
    item_bits, share = len(items.ids).bit_length(), users.ids.share
    user_keys = users.indexes.astype(np.int64) << item_bits
    nothing: Columns = {"keys": np.zeros(0, np.int64)}
    nothing |= {"values": np.zeros(0, np.float32)} if has_values else {}
    nothing |= {"times": np.zeros(0, np.int64)} if microseconds else {}

    def keyed(rows: Columns) -> Columns:
        rows["keys"] = user_keys[rows["users"]]
        rows["keys"] |= items.indexes[rows["items"]]
        rows |= {"times": microseconds(rows)} if microseconds else {}
        return {name: rows[name] for name in nothing}

    run_of_user = (np.cumsum(users.row_counts) - users.row_counts) // rows_at_once
    bounds = share.start + np.append(np.unique(run_of_user, return_index=True)[1], share.count)
    steps = map(keyed, store.take(pile))
    if comm.size > 1 or len(bounds) > 2:
        steps = _gathered(steps, min(rows_at_once // 2, _STEP_ROWS))  # type: ignore[assignment]
    for rows in comm.in_step(steps, nothing):
        if comm.size > 1:
            route = Route(comm, _bins(rows["keys"], share.bounds << item_bits))
            rows = {name: route.send(column) for name, column in rows.items()}
        with comm.together():
            _deal(store, rows, bounds << item_bits)

    def merged(run: int, first: int, last: int) -> Pairs:
        pairs = pairs_of_rows(joined(list(store.take(run)) or [dict(nothing)]), item_bits, first, last)
        store.put((pile, "runs"), pairs.arrays())
        return pairs

    with comm.together():
        sizes = sizes_of(merged(run, *ends) for run, ends in enumerate(pairwise(bounds.tolist())))
    columns = ("values", "times") if microseconds else ("values",)
    return DatasetStream(
        users.ids, items.ids, sizes, columns, lambda: map(Pairs.of_arrays, store.look((pile, "runs")))
    )


def _gathered(parts: Iterator[Columns], rows: int) -> Iterator[Columns]:
    """The same rows in fewer parts, of about so many."""
    waiting, count = [], 0
    for part in parts:
        waiting.append(part)
        if (count := count + len(part["keys"])) >= rows:
            yield joined(waiting)
            waiting, count = [], 0
    if waiting:
        yield joined(waiting)


def _bins(keys: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Between which two bounds each key lies."""
    if len(bounds) > 32:
        return (bounds[1:].searchsorted(keys, side="right")).astype(np.min_scalar_type(len(bounds)))
    bins = np.zeros(len(keys), np.uint8)
    for bound in bounds[1:-1]:  # for a few bounds, far faster than a search that the CPU cannot predict
        bins += keys >= bound
    return bins


def _deal(store: SpillStore, rows: Columns, bounds: np.ndarray) -> None:
    """Put each row on the pile of its run."""
    if len(bounds) == 2:
        store.put(0, dict(rows))
        return
    runs = _bins(rows["keys"], bounds)
    order = runs.argsort(kind="stable")
    for run, (start, stop) in enumerate(pairwise(offsets_of(np.bincount(runs)))):
        if stop > start:
            store.put(run, {name: column.take(order[start:stop]) for name, column in rows.items()})


def _sort(rows: Columns, key_bits: int) -> None:
    """Sort by key, in place. numpy sorts plain numbers many times faster than it finds their order."""
    keys, place_bits = rows["keys"], len(rows["keys"]).bit_length()
    if len(rows) == 1:
        keys.sort()
        return
    if key_bits + place_bits > 64:
        order = keys.argsort()
        rows |= {name: column[order] for name, column in rows.items()}
        return
    packed, steps = keys.view(np.uint64), range(0, len(keys), _CACHED_ROWS)
    for start in steps:
        part = packed[start : start + _CACHED_ROWS]
        part <<= place_bits
        part |= np.arange(start, start + len(part), dtype=np.uint64)
    packed.sort()
    for name in rows.keys() - {"keys"}:
        unsorted, rows[name] = rows[name], np.empty_like(rows[name])
        for start in steps:
            span = slice(start, start + _CACHED_ROWS)
            rows[name][span] = unsorted.take(keys[span] & ((1 << place_bits) - 1))
    packed >>= place_bits


def pairs_of_rows(rows: Columns, item_bits: int, first_user: int, last_user: int) -> Pairs:
    """Not collective. It uses up the rows, whose "keys" have the user above so many bits of the item."""
    rows["keys"] -= first_user << item_bits
    _sort(rows, (last_user - first_user - 1).bit_length() + item_bits)
    offsets = rows["keys"].searchsorted(np.arange(last_user - first_user + 1) << item_bits)
    items = rows.pop("keys").astype(np.int32)
    items &= (1 << item_bits) - 1
    return pairs_of_events(Pairs(offsets, items, rows.get("values"), rows.get("times")))
