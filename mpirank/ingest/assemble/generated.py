"""The data set that `prepare` would make of a generated log, without the log: users are drawn in their ids' order."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Ids, Pairs, Shape, Share, offsets_of
from mpirank.data.generator import COLUMN_NAMES, GeneratedLog, id_texts
from mpirank.ingest.assemble.merging import pairs_of_rows
from mpirank.settings import LogRecipe
from mpirank.storage.datasets import DatasetStream, write_file

_PAIRS_A_RUN = 2**18
_MOST_DIGITS = 10


def write_generated(comm: Comm, recipe: LogRecipe, output: Path) -> None:
    """Collective. Memory grows with the users and the items, and not with the pairs."""
    with comm.together():
        log = GeneratedLog(recipe)
    users = _in_text_order(recipe.users)
    offsets = offsets_of(np.diff(log.offsets)[users])
    share = Share.balanced(comm, offsets)
    users, offsets = users[share.span].copy(), offsets[share.start : share.stop + 1]
    pairs = int(offsets[-1] - offsets[0])
    cuts = offsets.searchsorted(np.arange(offsets[0], offsets[-1], _PAIRS_A_RUN))
    groups = [users[start:stop] for start, stop in pairwise(np.union1d(cuts, [share.count]))]
    del offsets

    with comm.together():
        drawn, further_rows, repeats = _survey(log, groups)
    is_drawn = np.zeros(recipe.items, bool)
    is_drawn[log.item_numbers] = comm.reduce(drawn, np.maximum)
    items = _in_text_order(recipe.items)
    items, indexes = items[is_drawn[items]], np.zeros(recipe.items, np.int32)
    indexes[items] = np.arange(len(items))
    indexes, item_bits = indexes[log.item_numbers], len(items).bit_length()

    def runs() -> Iterator[Pairs]:
        for group in groups:
            keys, places, times = log.rows(group)
            keys <<= item_bits
            keys |= indexes.take(places)
            times *= 10**6
            yield pairs_of_rows({"keys": keys, "times": times}, item_bits, 0, len(group))

    item_share = Share.even(comm, len(items))
    stream = DatasetStream(
        Ids(id_texts("user", users), share, numeric=False),
        Ids(id_texts("item", items[item_share.span]), item_share, numeric=False),
        {"pairs": pairs, "repeats": repeats},
        ("values", "times"),
        runs,
        _origin(recipe.interactions, comm.total(further_rows)),
    )
    write_file(comm, output, stream)
    comm.say(f"wrote {output}: {Shape(recipe.users, len(items), recipe.interactions)}")


def _in_text_order(count: int) -> np.ndarray:
    """The numbers below `count`, sorted by their digits: 0, 1, 10, 11, 2."""
    keys = np.arange(count)
    for digits in range(1, _MOST_DIGITS + 1):
        keys[10 ** (digits - 1) : 10**digits] *= 10 ** (_MOST_DIGITS - digits)
    return keys.argsort(kind="stable")


def _survey(log: GeneratedLog, groups: list[np.ndarray]) -> tuple[np.ndarray, int, int]:
    """What laying out the file needs: the items that are drawn, the further rows, and the rows of repeated pairs."""
    drawn, further, repeats = np.zeros(log.recipe.items, np.uint8), 0, 0
    for group in groups:
        users, items, _ = log.rows(group)
        drawn[items] = 1
        again = (items[1:] == items[:-1]) & (users[1:] == users[:-1])
        further += int(np.count_nonzero(again))
        repeats += int(np.count_nonzero(np.append(again, False) | np.append(False, again)))
        if not log.recipe.repeats and drawn.all():
            break
    return drawn, further, repeats


def _origin(pairs: int, further_rows: int) -> dict[str, Any]:
    """So that test data and new logs are read as they would be after `prepare`."""
    rules = {name: name for name in COLUMN_NAMES} | {"columns": list(COLUMN_NAMES), "had_header": True}
    rows = pairs + further_rows
    return {"rules": rules, "counts": {"rows": rows, "likes": rows, "merged": further_rows, "pairs": pairs}}
