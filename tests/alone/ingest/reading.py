"""Helpers that read a log and give plain Python values."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpirank.comm.threads import on_threads
from mpirank.data.dataset import Dataset
from mpirank.data.pairs import Pairs, offsets_of
from mpirank.ingest.assemble.logs import read_log
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.purpose import Purpose


def read(source, ranks=1, need_time=False, **options):
    """The whole data set of a path, some paths, or a table that rank 0 has."""

    def on_rank(comm):
        paths = [source] if hasattr(source, "is_file") else source
        own = paths if isinstance(paths, list) or comm.rank == 0 else None
        return read_log(comm, own, ReadOptions.checked(options), Purpose("needed" if need_time else None))

    return joined_shares(on_threads(ranks, on_rank))


def joined_shares(shares):
    def ids(side):
        parts = [getattr(share, side) for share in shares]
        return replace(parts[0], local=pa.concat_arrays([part.local for part in parts]))

    def joined(parts):
        columns = {name: [getattr(part, name) for part in parts] for name in ("items", "values", "times")}
        arrays = {name: None if own[0] is None else np.concatenate(own) for name, own in columns.items()}
        repeats = None if parts[0].repeats is None else joined([part.repeats for part in parts])
        return Pairs(offsets_of(np.concatenate([part.counts() for part in parts])), **arrays, repeats=repeats)

    aside = {name: joined_shares([share.aside[name] for share in shares]) for name in shares[0].aside}
    return Dataset(
        ids("users"), ids("items"), joined([share.pairs for share in shares]), shares[0].origin, aside
    )


def by_pair(dataset, column="values"):
    users, items, pairs = dataset.users.local.to_pylist(), dataset.items.local.to_pylist(), dataset.pairs
    named = ((users[user], items[item]) for user, item in zip(pairs.users(), pairs.items, strict=True))
    return dict(zip(named, getattr(pairs, column).tolist(), strict=True))


def contents(dataset):
    """All that must not depend on how a log was read, in order."""
    pairs = dataset.pairs if dataset.pairs.repeats else replace(dataset.pairs, repeats=None)
    ids = [(ids.local.to_pylist(), ids.numeric) for ids in (dataset.users, dataset.items)]
    arrays = {name: array.tolist() for name, array in pairs.arrays().items()}
    return ids, arrays, {name: contents(part) for name, part in dataset.aside.items()}
