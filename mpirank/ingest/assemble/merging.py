"""The second pass: rows go to the rank that owns their user, and there repeats merge into pairs."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Pairs, Share, offsets_of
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
    own_starts = share.start + _run_starts(users.row_counts, rows_at_once)
    starts, runs = np.concatenate(comm.allgather(own_starts)), Share.of(comm, len(own_starts))
    is_dealt = comm.size > 1 or runs.total > 1
    nothing: Columns = {"keys": np.zeros(0, np.int64)}
    nothing |= {"values": np.zeros(0, np.float32)} if has_values else {}
    nothing |= {"times": np.zeros(0, np.int64)} if microseconds else {}
    no_runs = {"runs": np.zeros(0, np.min_scalar_type(runs.total))} if is_dealt else {}

    def keyed() -> Iterator[Columns]:
        for volume in range(len(users.volumes)):
            user_keys, item_indexes = users.indexes_of_volume(volume), items.indexes_of_volume(volume)
            if is_dealt:
                run_of_user = starts[1:].searchsorted(user_keys, side="right").astype(no_runs["runs"].dtype)
            user_keys = user_keys.astype(np.int64) << item_bits
            for rows in store.take((pile, volume)):
                rows["keys"] = user_keys.take(codes := rows["users"].astype(np.intp))
                rows["keys"] |= item_indexes.take(rows["items"])
                rows |= {"times": microseconds(rows)} if microseconds else {}
                rows |= {"runs": run_of_user.take(codes)} if is_dealt else {}
                yield {name: rows[name] for name in nothing | no_runs}

    if is_dealt:
        for rows in comm.in_step(_gathered(keyed(), min(rows_at_once // 2, _STEP_ROWS)), nothing | no_runs):
            _deal(comm, store, dict(rows), runs)
    else:
        for rows in keyed():
            store.put(0, rows)
    bounds = np.append(own_starts, share.stop)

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


def _run_starts(row_counts: np.ndarray, rows_at_once: int) -> np.ndarray:
    """The users that begin runs of about so many rows."""
    starts, rows_before, last_run = [np.zeros(0, np.int64)], 0, -1
    for first in range(0, len(row_counts), _STEP_ROWS):
        before = rows_before + offsets_of(row_counts[first : first + _STEP_ROWS])
        runs = before[:-1] // rows_at_once
        starts.append(first + np.flatnonzero(np.diff(runs, prepend=last_run)))
        rows_before, last_run = before[-1], runs[-1]
    return np.concatenate(starts)


def _deal(comm: Comm, store: SpillStore, rows: Columns, runs: Share) -> None:
    """Collective. Put each row on the pile of its run, on the rank that has that run. One sort serves for both."""
    order = rows["runs"].argsort(kind="stable")
    offsets = offsets_of(np.bincount(rows.pop("runs"), minlength=runs.total))
    cuts = [offsets[first : last + 1] for first, last in pairwise(runs.bounds)]
    coming = comm.alltoall([theirs - theirs[0] for theirs in cuts])
    others = [rank for rank in range(comm.size) if rank != comm.rank]

    def taken(start: int, stop: int) -> Columns:
        return {name: column.take(order[start:stop]) for name, column in rows.items()}

    sent = {rank: taken(cuts[rank][0], cuts[rank][-1]) for rank in others if cuts[rank][-1] > cuts[rank][0]}
    arrived = {
        rank: {name: np.empty(coming[rank][-1], column.dtype) for name, column in rows.items()}
        for rank in others
        if coming[rank][-1]
    }
    comm.exchange(
        *(
            [(rank, column) for rank, part in parts.items() for column in part.values()]
            for parts in (sent, arrived)
        )
    )
    with comm.together():
        for run in np.flatnonzero(np.diff(sum(coming))).tolist():
            parts = [taken(*cuts[comm.rank][run : run + 2])]
            for rank, part in arrived.items():
                parts.append(
                    {name: column[slice(*coming[rank][run : run + 2])] for name, column in part.items()}
                )
            store.put(run, joined(parts))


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
