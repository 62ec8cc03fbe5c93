import itertools
from collections import Counter

import numpy as np
import pytest
import scipy.stats

from mpirank.comm.threads import alone, on_threads
from mpirank.data.hashing import stream
from mpirank.data.item_blocks import ItemBlocks
from mpirank.errors import InputError, MpirankError
from mpirank.jit.vectors import padded, padded_zeros
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.bpr import trainer as bpr
from mpirank.methods.bpr.defaults import Resolved
from mpirank.methods.bpr.sampler import Portion
from mpirank.methods.bpr.strata import Schedule
from mpirank.methods.bpr.weights import weights_of
from mpirank.methods.bpr.worker import Worker
from mpirank.training.loop import Run, train
from tests.samples import dataset_of, likes, whole


def trained(comm, matrix, **settings):
    return train(comm, dataset_of(comm, matrix), BPRSettings(**{"factors": 10, "epochs": 7} | settings))


def graded(matrix):
    """With values at random: 1 for a view, 3 for a cart and 10 for a purchase."""
    matrix.data = np.random.default_rng(0).choice(np.float32([1, 3, 10]), matrix.nnz, p=[0.6, 0.25, 0.15])
    return matrix


def started(comm, matrix, settings):
    """All the vectors before the first epoch."""
    dataset = dataset_of(comm, matrix).with_only(["values"] * settings.use_values)
    model = bpr.BPRTrainer(comm, dataset, Resolved(**settings.as_dict())).model_so_far()
    return whole(comm, model.user_vectors), whole(comm, model.item_vectors)


def played_serially(matrix, bounds, settings, first_users, first_items):
    """The same schedule in one process: no block ever moves, and the ranks take turns."""
    ranks, pairs = len(bounds) - 1, dataset_of(alone(), matrix).pairs
    schedule = Schedule(ranks, settings.schedule == "same-block")
    item_blocks = ItemBlocks(np.bincount(pairs.items), 2 * ranks)
    users, items = (
        padded(first_users, settings.factors),
        padded_zeros(2 * ranks * item_blocks.size, settings.factors),
    )
    items[item_blocks.slots, : settings.factors] = first_items
    blocks, workers = items.reshape(2 * ranks, item_blocks.size, -1), []
    for start, stop in itertools.pairwise(bounds):
        rows = pairs.rows(start, stop)
        weights = weights_of(rows) if settings.use_values else None
        workers.append(Worker(rows, item_blocks, users[start:stop], settings.negatives, weights))
    laps = schedule.laps_an_epoch(settings.epochs, matrix.nnz, matrix.shape[1])
    for lap, stop, rank in itertools.product(range(settings.epochs * laps), range(ranks), range(ranks)):
        pair = schedule.blocks(lap, stop, rank)
        held, rates = np.vstack(blocks[list(pair)]), bpr.rates_at(settings, lap / (settings.epochs * laps))
        portion = Portion(lap % laps, laps, stream(settings.seed, lap // laps, bpr._PORTIONS))
        workers[rank].train(
            pair, held, schedule.crosses(lap), rates, stream(settings.seed, lap, stop, rank), portion
        )
        blocks[list(pair)] = np.split(held, 2)
    return users[:, : settings.factors], items[item_blocks.slots, : settings.factors]


@pytest.mark.parametrize(
    "more",
    [{"negatives": 1, "start": "random"}, {"negatives": 5, "use_values": True}, {"schedule": "same-block"}],
)
def test_ranks_give_the_bits_of_the_schedule_played_serially(comm, more):
    matrix = (
        graded(likes(400, 47)) if more.get("use_values") else likes(60, 47)
    )  # the first takes several laps
    model = trained(comm, matrix, **more)
    first = started(comm, matrix, model.settings)
    users, items = played_serially(matrix, model.seen.users.share.bounds, model.settings, *first)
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


def test_a_short_run_on_much_data_still_visits_every_stratum_and_resumes_to_the_bit(comm, monkeypatch):
    matrix, visited, real = likes(1000, 60, 0.15), set(), Worker.train

    def spy(worker, blocks, held, crosses, *rest):
        visited.update([tuple(sorted(blocks))] if crosses else [(block, block) for block in blocks])
        return real(worker, blocks, held, crosses, *rest)

    monkeypatch.setattr(Worker, "train", spy)
    model = trained(comm, matrix, epochs=2)
    assert visited == set(itertools.combinations_with_replacement(range(2 * comm.size), 2))
    assert model.facts["triplets"] == 2 * matrix.nnz

    first, second = (bpr.BPRTrainer(comm, model.seen, Resolved(**model.settings.as_dict())) for _ in range(2))
    next(first.steps())
    second.restore(first.state())
    assert len(list(second.steps())) == 1
    np.testing.assert_array_equal(second.finish().item_vectors, model.item_vectors)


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


def test_the_start_has_the_directions_of_numpy_s_svd(comm):
    """With as many factors as items, a rough SVD is exact. Scores do not depend on the signs that it picks."""
    matrix = likes(60, 12, 0.4).toarray()
    users, items = started(comm, matrix, trained(comm, matrix, factors=20).settings)
    u, values, v = np.linalg.svd(matrix / np.outer(matrix.sum(axis=1), matrix.sum(axis=0)) ** 0.4, False)
    left, right = (side / np.linalg.norm(side, axis=1, keepdims=True) for side in (u * values, v.T * values))
    np.testing.assert_allclose(users @ items.T / (users[0] @ users[0]), left @ right.T, atol=1e-4)


def test_a_random_start_does_not_depend_on_the_rank_count(comm):
    settings = trained(comm, matrix := likes(60, 47), start="random").settings
    for ours, of_one in zip(*(started(group, matrix, settings) for group in (comm, alone())), strict=True):
        np.testing.assert_array_equal(ours, of_one)


def test_one_epoch_from_the_svd_knows_the_tastes_and_one_from_random_vectors_does_not(comm):
    matrix, shares = likes(200, 120, 0.1), {}
    for start in None, "random":
        model = trained(comm, matrix, factors=4, epochs=1, start=start)
        scores = whole(comm, model.user_vectors) @ whole(comm, model.item_vectors).T
        shares[model.settings.start] = (scores.argmax(axis=1) % 2 == np.arange(200) % 2).mean()
    assert shares["svd"] > 0.9 > 0.7 > shares["random"]


def test_values_put_views_below_carts_below_purchases_in_training_and_in_fold_in(comm):
    matrix = graded(likes(200, 300, 0.1))

    def agreement(use_values):
        """How the scores of liked items go with their values, for trained users and for folded ones."""
        model = trained(comm, matrix, factors=32, epochs=None, use_values=use_values)
        folded = bpr.BPRTrainer.fold_in(comm, model, dataset_of(comm, matrix).pairs)
        items = whole(comm, model.item_vectors)
        scores = ((whole(comm, users) @ items.T)[matrix.nonzero()] for users in (model.user_vectors, folded))
        return [scipy.stats.spearmanr(matrix.data, found).statistic for found in scores]

    assert min(agreement(True)) > 0.4
    assert max(np.abs(agreement(False))) < 0.05


def test_weights_follow_the_order_of_the_values_but_not_their_unit():
    values = np.array([[1, 3, 10, 0], [1e-30, 3e-30, 1e-29, 0], [7, 7, 7, 7], [1e-30, 1, 1e15, 3e38]])
    weights = np.split(weights_of(dataset_of(alone(), values).pairs), [3, 6, 10])
    softened = np.log1p(values[0, :3] / 30 ** (1 / 3))
    np.testing.assert_allclose(weights[:2], [softened / softened.mean()] * 2, rtol=1e-5)
    np.testing.assert_array_equal(weights[2], 1)
    assert (np.diff(weights[3]) > 0).all()
    assert weights[3].mean() == pytest.approx(1)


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
    assert model.settings.start == "random"  # which is what new users and items get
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
