"""Helpers that read a log and give plain Python values."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from mpirank.comm.threads import on_threads
from mpirank.data.dataset import Dataset
from mpirank.data.pairs import Pairs, offsets_of
from mpirank.ingest.assemble.logs import read_log
from mpirank.ingest.options import ReadOptions


def read(source, ranks=1, need_time=False, **options):
    """The whole data set of a path, some paths, or a table that rank 0 has."""

    def on_rank(comm):
        paths = [source] if hasattr(source, "is_file") else source
        own = paths if isinstance(paths, list) or comm.rank == 0 else None
        return read_log(comm, own, ReadOptions.checked(options), need_time=need_time)

    return joined_shares(on_threads(ranks, on_rank))


def joined_shares(shares):
    def ids(side):
        parts = [getattr(share, side) for share in shares]
        return replace(parts[0], local=pa.concat_arrays([part.local for part in parts]))

    def column(name):
        parts = [getattr(share.pairs, name) for share in shares]
        return None if parts[0] is None else np.concatenate(parts)

    offsets = offsets_of(np.concatenate([share.pairs.counts() for share in shares]))
    pairs = Pairs(offsets, column("items"), column("values"), column("times"))
    return Dataset(ids("users"), ids("items"), pairs, shares[0].origin)


def by_pair(dataset, column="values"):
    users, items, pairs = dataset.users.local.to_pylist(), dataset.items.local.to_pylist(), dataset.pairs
    named = ((users[user], items[item]) for user, item in zip(pairs.users(), pairs.items, strict=True))
    return dict(zip(named, getattr(pairs, column).tolist(), strict=True))


def contents(dataset):
    """All that must not depend on how a log was read, in order."""
    arrays = [None if array is None else array.tolist() for array in vars(dataset.pairs).values()]
    return [(ids.local.to_pylist(), ids.numeric) for ids in (dataset.users, dataset.items)], arrays
