"""From a log to a data set: in memory, or into a file. Either way the work keeps to a limit on memory."""

import math
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Shape
from mpirank.data.dataset import DISLIKES, OUTSIDE_CORE
from mpirank.errors import NothingLeft
from mpirank.ingest.assemble.first_pass import FirstPass
from mpirank.ingest.assemble.guesses import check_guesses, point_out_odd_ids
from mpirank.ingest.assemble.k_core import core_of
from mpirank.ingest.assemble.merging import merge_rows
from mpirank.ingest.assemble.numbering import number
from mpirank.ingest.assemble.rows import LIKES
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.inputs import is_path, sources_in
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.purpose import Purpose
from mpirank.memory.budget import check_memory
from mpirank.memory.room import free_memory
from mpirank.storage.datasets import DatasetStream, write_file
from mpirank.wording import counted, in_bytes

_LIMIT_BYTES_A_ROW = 256  # of the memory limit, for each row that is sorted at once
_BYTES_A_PAIR = 16  # of a data set, with values and times
_LEAST_LIMIT = 2**28  # that follows from the free memory


def read_log(comm: Comm, source: Any, options: ReadOptions, purpose: Purpose) -> Dataset:
    """Collective. The log as a data set, split among the ranks as it would be after loading.

    `source` is one or a list of these: paths, patterns and folders, the same on every rank; data sets; and
    this rank's own tables of rows, or None. On the way a large log spills to disk, as for `write_log`.
    """
    limit = options.memory_bytes() / 2 if options.memory_limit else math.inf  # the data set needs room too
    if comm.any(any(map(is_path, sources_in(source))) and not options.memory_limit):
        limit = min(limit, max(free_memory(comm), _LEAST_LIMIT))
    with closing(SpillStore(limit)) as store:
        stream = _read(comm, source, options, purpose, store, to_be_joined=True)
        check_memory(comm, _BYTES_A_PAIR * comm.total(sum(stream.sizes.values())))
        with comm.together():
            dataset = stream.in_memory()
    return dataset.rebalance(comm)


def write_log(comm: Comm, source: Any, options: ReadOptions, output: Path) -> None:
    """Collective. Write the log as a data set. What does not fit in memory spills to disk."""
    with closing(SpillStore(options.memory_bytes())) as store:
        write_file(comm, output, _read(comm, source, options, Purpose("if any"), store, to_be_joined=False))
    spilled = comm.total(store.spilled_bytes)
    comm.say(f"wrote {output}" + f", after spilling {in_bytes(spilled)} to disk" * (spilled > 0))


def _read(
    comm: Comm, source: Any, options: ReadOptions, purpose: Purpose, store: SpillStore, to_be_joined: bool
) -> DatasetStream:
    """Collective."""
    read = FirstPass(comm, source, options, purpose, store)
    counts, rules, has_values = read.counts, read.rules, read.reader.has_values
    piles = [LIKES] + [DISLIKES] * bool(counts[DISLIKES])
    users, items = number(comm, read.reader.users, piles), number(comm, read.reader.items, piles)
    read.reader.users.forget(piles)
    read.reader.items.forget(piles)
    for choice in read.choices[:1]:
        check_guesses(comm, choice, {"user": users[LIKES], "item": items[LIKES]})
    if purpose.like is None:
        point_out_odd_ids(comm, {"user": users[LIKES], "item": items[LIKES]})

    def merged(pile: str) -> DatasetStream:
        at_once, rows = int(min(store.limit / _LIMIT_BYTES_A_ROW, 2**62)), counts[pile] // comm.size
        if not to_be_joined or rows > at_once:  # else one run saves dealing and joining
            at_once = min(at_once, max(2**20, rows // 16))  # short runs reuse memory; many are slow to deal
        return merge_rows(
            comm, store, pile, users.pop(pile), items.pop(pile), has_values, read.microseconds, at_once
        )

    likes, aside = merged(LIKES), {pile: merged(pile) for pile in piles[1:]}
    counts["merged"], counts[OUTSIDE_CORE] = counts[LIKES] - comm.total(likes.sizes["pairs"]), 0
    if (least := (rules["min_user_count"], rules["min_item_count"])) != (1, 1):
        likes, outside = core_of(comm, store, likes, *least, purpose.keeps_users)
        counts[OUTSIDE_CORE] = comm.total(outside.sizes["pairs"])
        aside |= {OUTSIDE_CORE: outside} if counts[OUTSIDE_CORE] else {}
    counts["pairs"] = comm.total(likes.sizes["pairs"])
    if not (len(likes.users) if purpose.keeps_users else counts["pairs"]):
        raise NothingLeft(f"no pair is left of {read.name}: {_summary(counts, rules)}")
    comm.say(_summary(counts, rules))
    comm.say(str(Shape(len(likes.users), len(likes.items), counts["pairs"])))
    origin = {"rules": rules, "counts": counts, "logs": sorted(read.logs)}
    origin |= {"no_times": read.no_times} if read.no_times and purpose.times else {}
    return replace(likes, origin=origin, aside=aside)


def _summary(counts: dict[str, int], rules: dict[str, Any]) -> str:
    low = f"below {rules['min_value'] or 0:g}"
    if top := rules["rating_top"]:
        low = f"below {top / 2:g} of {top:g}; set this with --min-value"
    blanks = "counted {:,} with no value as 1" if rules["min_value"] is None else "dropped {:,} with no value"
    phrases = {
        "no_user": "dropped {:,} with no user",
        "no_item": "dropped {:,} with no item",
        "zero": "dropped {:,} with a value of 0",
        "no_value": blanks,
        DISLIKES: f"set aside {counted(counts[DISLIKES], 'dislike')} ({low})",
        "merged": f"merged {counted(counts['merged'], 'repeat')} of a pair",
        OUTSIDE_CORE: f"dropped {counted(counts[OUTSIDE_CORE], 'pair')} for --min-user-count and --min-item-count",
    }
    told = [phrase.format(counts[name]) for name, phrase in phrases.items() if counts[name]]
    return "; ".join([f"read {counted(counts['rows'], 'row')}", *told])
