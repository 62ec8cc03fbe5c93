"""The second pass: rows go to the rank that owns their user, and there repeats merge into pairs."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Pairs, offsets_of
from mpirank.ingest.assemble.numbering import Numbering
from mpirank.ingest.assemble.rows import ROWS
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.cells.arrays import Columns, joined

RUNS = "runs"  # the pile in the store

_STEP_ROWS = 2**20
_CACHED_ROWS = 2**16  # temporary arrays of this length cost no fresh memory


def merge_rows(
    comm: Comm,
    store: SpillStore,
    users: Numbering,
    items: Numbering,
    has_values: bool,
    microseconds: Callable[[Columns], np.ndarray] | None,
    rows_at_once: int,
) -> int:
    """Collective. Turn the store's rows into runs of this rank's users, and count this rank's pairs."""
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
    steps = map(keyed, store.take(ROWS))
    if comm.size > 1 or len(bounds) > 2:
        steps = _gathered(steps, min(rows_at_once // 2, _STEP_ROWS))  # type: ignore[assignment]
    for rows in comm.in_step(steps, nothing):
        if comm.size > 1:
            route = Route(comm, _bins(rows["keys"], share.bounds << item_bits))
            rows = {name: route.send(column) for name, column in rows.items()}
        with comm.together():
            _deal(store, rows, bounds << item_bits)

    pair_count = 0
    with comm.together():
        for run, (first, last) in enumerate(pairwise(bounds)):
            pairs = _merged(joined(list(store.take(run))), item_bits, int(first), int(last))
            store.put(RUNS, {name: array for name, array in vars(pairs).items() if array is not None})
            pair_count += len(pairs)
    return pair_count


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


def _merged(rows: Columns, item_bits: int, first_user: int, last_user: int) -> Pairs:
    rows["keys"] -= first_user << item_bits
    _sort(rows, (last_user - first_user - 1).bit_length() + item_bits)
    keys, values, times = rows["keys"], rows.get("values"), rows.get("times")
    is_first = np.append(True, keys[1:] != keys[:-1])
    repeats = np.flatnonzero(~is_first)
    pair_of_repeat = repeats - np.arange(1, len(repeats) + 1)

    def firsts(column: np.ndarray) -> np.ndarray:
        return column[is_first] if len(repeats) else column

    sums = np.ones(len(keys) - len(repeats), np.float32) if values is None else firsts(values)
    if len(repeats):
        starts = np.flatnonzero(np.diff(pair_of_repeat, prepend=-1))
        repeated, counts = pair_of_repeat[starts], np.diff(starts, append=len(repeats)) + 1
        members = ~is_first
        members[repeats[starts] - 1] = True
        sums[repeated] = counts if values is None else _sums(values[members], counts)
    earliest = None
    if times is not None:
        earliest = firsts(times)
        np.minimum.at(earliest, pair_of_repeat, times[repeats])
    user_starts = keys.searchsorted(np.arange(last_user - first_user + 1) << item_bits)
    items = firsts(keys.astype(np.int32))
    items &= (1 << item_bits) - 1
    return Pairs(user_starts - repeats.searchsorted(user_starts), items, sums, earliest)


def _sums(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The sums of runs of positive float32. Each adds from the least up, so row order changes no bit."""
    packed = np.repeat(np.arange(len(counts)) << 32, counts) | values.view(np.int32)
    packed.sort()
    ordered = packed.astype(np.int32).view(np.float32)
    return np.add.reduceat(ordered, offsets_of(counts)[:-1], dtype=np.float64)
