import itertools
from collections import Counter

import numpy as np
import pytest

from mpirank.comm.threads import alone, on_threads
from mpirank.data.hashing import stream
from mpirank.data.item_blocks import ItemBlocks
from mpirank.errors import InputError, MpirankError
from mpirank.jit.vectors import padded_zeros
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.bpr import trainer as bpr
from mpirank.methods.bpr.defaults import Resolved
from mpirank.methods.bpr.strata import Schedule
from mpirank.methods.bpr.worker import Worker
from mpirank.training.loop import Run, train
from tests.samples import dataset_of, likes, whole


def trained(comm, matrix, **settings):
    return train(comm, dataset_of(comm, matrix), BPRSettings(**{"factors": 10, "epochs": 7} | settings))


def played_serially(matrix, bounds, settings):
    """The same schedule in one process: no block ever moves, and the ranks take turns."""
    ranks, pairs = len(bounds) - 1, dataset_of(alone(), matrix).pairs
    schedule = Schedule(ranks, settings.schedule == "same-block")
    item_blocks = ItemBlocks(np.bincount(pairs.items), 2 * ranks)
    users = padded_zeros(matrix.shape[0], settings.factors)
    bpr.fill_first(users, np.arange(len(users)), settings, bpr._USERS)
    items = padded_zeros(2 * ranks * item_blocks.size, settings.factors)
    blocks = items.reshape(2 * ranks, item_blocks.size, -1)
    for block in range(2 * ranks):
        bpr.fill_first(blocks[block], item_blocks.items_in(block), settings, bpr._ITEMS)
    workers = [
        Worker(pairs.rows(start, stop), item_blocks, users[start:stop], settings.negatives)
        for start, stop in itertools.pairwise(bounds)
    ]
    for epoch, stop, rank in itertools.product(range(settings.epochs), range(ranks), range(ranks)):
        pair = schedule.blocks(epoch, stop, rank)
        held, rates = np.vstack(blocks[list(pair)]), bpr.rates_at(settings, epoch / settings.epochs)
        workers[rank].train(
            pair, held, schedule.crosses(epoch), rates, stream(settings.seed, epoch, stop, rank)
        )
        blocks[list(pair)] = np.split(held, 2)
    return users[:, : settings.factors], items[item_blocks.slots, : settings.factors]


@pytest.mark.parametrize("more", [{"negatives": 1}, {"negatives": 5}, {"schedule": "same-block"}])
def test_ranks_give_the_bits_of_the_schedule_played_serially(comm, more):
    matrix = likes(60, 47)
    model = trained(comm, matrix, **more)
    users, items = played_serially(
        matrix, model.seen.users.share.bounds, Resolved(**model.settings.as_dict())
    )
    np.testing.assert_array_equal(whole(comm, model.user_vectors), users)
    np.testing.assert_array_equal(whole(comm, model.item_vectors), items)


def test_the_seed_decides_the_bits_whether_ranks_are_processes_or_threads(comm):
    def items(group, seed):
        return whole(group, trained(group, likes(60, 47), seed=seed).item_vectors)

    np.testing.assert_array_equal(items(comm, 1), on_threads(comm.size, lambda group: items(group, 1))[0])
    assert not np.array_equal(items(comm, 1), items(comm, 2))


def test_a_cycle_visits_every_pair_block_once_and_each_pair_once_an_epoch(comm, monkeypatch):
    visited, real = [], Worker.train

    def spy(worker, blocks, held, crosses, *rest):
        visited.extend([tuple(sorted(blocks))] if crosses else [(block, block) for block in blocks])
        return real(worker, blocks, held, crosses, *rest)

    matrix, n = likes(60, 200, 0.05), comm.size
    trained(comm, matrix, epochs=2 * n)  # so that the warming of the kernels is not seen
    monkeypatch.setattr(Worker, "train", spy)
    model = trained(comm, matrix, epochs=2 * n)
    assert Counter(visited) == Counter(itertools.combinations_with_replacement(range(2 * n), 2))
    strata = list(zip(*comm.allgather(visited), strict=True))
    assert len(strata) == n * (2 * n + 1)
    assert all(
        len({block for pair in stratum for block in pair}) == sum(len(set(pair)) for pair in stratum)
        for stratum in strata
    )
    assert model.facts["triplets"] == 2 * n * matrix.nnz


@pytest.mark.parametrize(
    "matrix", [[[1]], [[1, 1, 1]], [[1], [1], [1], [1]], [[1, 0], [0, 1]], np.ones((5, 9))]
)
@pytest.mark.parametrize("negatives", [1, 4])
def test_ranks_without_users_empty_blocks_and_users_who_like_everything(comm, matrix, negatives):
    model = trained(comm, np.array(matrix), negatives=negatives)
    scores = whole(comm, model.user_vectors) @ whole(comm, model.item_vectors).T
    assert scores.shape == np.shape(matrix)
    assert np.isfinite(scores).all()
    if np.all(matrix):
        assert model.facts["triplets"] == 0


def test_it_learns_the_planted_tastes(comm):
    matrix = likes(200, 120, 0.1)
    model = trained(comm, matrix, epochs=30)
    scores = whole(comm, model.user_vectors) @ whole(comm, model.item_vectors).T
    best_unseen = np.where(matrix.toarray() > 0, -np.inf, scores).argmax(axis=1)
    assert (best_unseen % 2 == np.arange(200) % 2).mean() > 0.9
    assert model.facts["history"][-1]["loss"] < model.facts["history"][0]["loss"]


def test_vectors_that_collapse_are_pointed_out(comm, caplog):
    trained(comm, likes(60, 200), epochs=30)
    assert "shrunk" not in caplog.text
    trained(comm, likes(60, 200), epochs=30, regularization=1)
    assert ("shrunk" in caplog.text) == (comm.rank == 0)


def test_divergence_stops_with_advice(comm):
    with pytest.raises(MpirankError, match=r"diverged.*lower the learning rate"):
        trained(comm, likes(60, 47), learning_rate=30, regularization=0)
    with pytest.raises(InputError, match="below 1"):
        trained(comm, likes(60, 47), learning_rate=2, regularization=1)


def test_a_warm_start_matches_by_id_with_users_and_items_added_and_gone(comm):
    matrix = likes(60, 47).toarray()
    yesterday, today = matrix.copy(), matrix.copy()
    yesterday[:10], yesterday[:, :5], today[50:], today[:, 40:] = 0, 0, 0, 0
    earlier = trained(comm, yesterday)
    model = train(comm, dataset_of(comm, today), BPRSettings(learning_rate=1e-9, epochs=1), Run(init=earlier))
    for side, name in (("users", "user_vectors"), ("items", "item_vectors")):
        old, new = (
            dict(
                zip(
                    whole(comm, getattr(one.seen, side).local.to_pylist()),
                    whole(comm, getattr(one, name)),
                    strict=True,
                )
            )
            for one in (earlier, model)
        )
        assert old.keys() - new.keys()
        assert new.keys() - old.keys()
        for kept in old.keys() & new.keys():
            np.testing.assert_allclose(new[kept], old[kept], atol=1e-6)
    with pytest.raises(InputError, match="has 10 factors, not 12"):
        train(comm, dataset_of(comm, today), BPRSettings(factors=12), Run(init=earlier))
