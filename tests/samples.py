"""Small seeded data, and moving between whole arrays and the ranks' shares of them."""

import numpy as np
import scipy.sparse

from mpirank.ingest.assemble.matrices import read_matrix


def likes(users, items, density=0.2, seed=0):
    """A 0/1 matrix with two tastes, skewed items, and no empty row or column."""
    random = np.random.default_rng(seed)
    same_taste = np.arange(users)[:, None] % 2 == np.arange(items) % 2
    chance = density * np.where(same_taste, 1.8, 0.2) * random.permutation(np.linspace(0.3, 1.7, items))
    liked = random.random((users, items)) < chance
    liked[np.arange(users), np.arange(users) % items] = liked[np.arange(items) % users, np.arange(items)] = (
        True
    )
    return scipy.sparse.csr_array(liked.astype(np.float32))


def uneven_rows(comm, matrix):
    """This rank's run of rows. With several ranks the first has none, and the runs differ in length."""
    weights = np.arange(comm.size) + (comm.size == 1)
    bounds = np.append(0, weights.cumsum()) * matrix.shape[0] // weights.sum()
    return matrix[bounds[comm.rank] : bounds[comm.rank + 1]]


def dataset_of(comm, matrix):
    return read_matrix(comm, uneven_rows(comm, scipy.sparse.csr_array(matrix)))


def whole(comm, rows):
    return np.concatenate(comm.allgather(np.asarray(rows)))


def all_rows(comm, table):
    return [row for part in comm.allgather(table.to_pylist()) for row in part]


def named_pairs(comm, dataset):
    """{(user id, item id): (value, time)} over all the ranks."""
    pairs = dataset.pairs
    users = np.array(dataset.users.local.to_pylist(), object)[pairs.users()]
    items = dataset.items.texts(comm, pairs.items).to_pylist()
    times = [None] * len(pairs) if pairs.times is None else pairs.times.tolist()
    own = dict(
        zip(
            zip(users, items, strict=True),
            zip(pairs.values_or_ones().tolist(), times, strict=True),
            strict=True,
        )
    )
    return {pair: rest for part in comm.allgather(own) for pair, rest in part.items()}
