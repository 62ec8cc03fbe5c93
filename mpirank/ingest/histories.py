"""Histories to fold in. Unlike in training data, a user who has no usable pair still counts, and gets a list."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Pairs
from mpirank.errors import InputError, NothingLeft
from mpirank.ingest.inputs import is_prepared, read_data
from mpirank.ingest.options import NO_COLUMN, ReadOptions

_DROPS = ("not_positive", "below_min_value", "outside_core")


def read_history(comm: Comm, source: Any, options: ReadOptions) -> Dataset:
    """Collective. Like `read_data`, but with an empty row for each user whose rows were all dropped."""
    try:
        liked = read_data(comm, source, options, ["values"])
    except NothingLeft:
        liked = None
    if liked and (
        is_prepared(source) or not any(liked.origin.get("counts", {}).get(drop) for drop in _DROPS)
    ):
        return liked
    comm.say("reading the history again, for the users of the dropped rows")
    no_rules = replace(options, value=NO_COLUMN, min_value=None, min_user_count=None, min_item_count=None)
    every = read_data(comm, source, no_rules)
    if liked is None:
        return replace(every, pairs=Pairs.none(every.users.share.count), origin={})
    rows = liked.users.find(comm, every.users.local)
    return replace(liked, users=every.users, pairs=liked.pairs.fetch(comm, liked.users.share, rows))


def rows_as_log(matrix: Any, users: pa.LargeStringArray | None) -> pa.Table:
    """A sparse matrix whose rows are the histories of these users, in order. Not collective."""
    if users is None or matrix.ndim != 2 or matrix.shape[0] != len(users):
        raise InputError("with a matrix as the history, `users` must name its rows, one id for each")
    entries, rows = matrix.tocoo(), np.arange(len(users))
    # A further entry of 0 in each row keeps a user whose row is empty.
    columns = list(map(np.append, (entries.row, entries.col, entries.data), (rows, 0 * rows, 0.0 * rows)))
    return pa.table({"user": users.take(columns[0]), "item": columns[1], "value": columns[2]})
