import numpy as np
import pytest
import scipy.sparse
import scipy.stats

from mpirank.comm.threads import alone
from mpirank.data.blocks import BlockedPairs
from mpirank.data.hashing import random_keys, stream
from mpirank.data.item_blocks import ItemBlocks
from mpirank.data.share import Share
from mpirank.ingest.assemble.matrices import pairs_of
from mpirank.jit.draws import fill_normal
from mpirank.jit.vectors import lanes_of, padded_zeros
from mpirank.methods.bpr.sampler import Triplets, draw_triplets, make_buffers, plan_visits
from mpirank.methods.bpr.update import STRANDS, Rates, put_hardest_first, update
from mpirank.methods.bpr.worker import Worker
from mpirank.query.topk import Catalogue


def random_vectors(random, rows, factors):
    vectors = padded_zeros(rows, factors)
    vectors[:, :factors] = random.normal(0, 1.5 / factors**0.5, (rows, factors))
    return vectors


@pytest.mark.parametrize("factors", [1, 10, 64, 100])
@pytest.mark.parametrize("negatives", [1, 5, 21])
def test_the_kernel_equals_plain_numpy_steps(factors, negatives):
    random, count = np.random.default_rng(factors), 203
    users, items = random_vectors(random, 9, factors), random_vectors(random, 60, factors)
    columns = (
        random.integers(9, size=count),
        random.integers(20, size=count),
        random.integers(20, 60, (count, negatives)),
    )
    rate, user_decay, positive_decay, negative_decay = 0.05, 0.1, 0.2, 0.3

    p, q, length = users.astype(float), items.astype(float), -(-count // STRANDS)
    for triplet in sorted(range(count), key=lambda index: index % length):
        u, i, candidates = (column[triplet] for column in columns)
        j = candidates[np.argmax(items[candidates] @ users[u])]  # by the vectors before the batch
        pull = 1 - 1 / (1 + np.exp(-p[u] @ (q[i] - q[j])))
        p[u], q[i], q[j] = (
            p[u] + rate * (pull * (q[i] - q[j]) - user_decay * p[u]),
            q[i] + rate * (pull * p[u] - positive_decay * q[i]),
            q[j] + rate * (-pull * p[u] - negative_decay * q[j]),
        )

    rates = Rates(
        *np.float32(
            [rate, rate, *(1 - rate * decay for decay in (user_decay, positive_decay, negative_decay))]
        )
    )
    triplets = Triplets(*(column.astype(np.uint32) for column in columns))
    put_hardest_first(users, items, lanes_of(users), triplets, count)
    update(users, items, lanes_of(users), triplets, count, rates)
    np.testing.assert_allclose(users, p, atol=3e-5)
    np.testing.assert_allclose(items, q, atol=3e-5)


@pytest.mark.parametrize(("negatives", "least", "most"), [(1, 0, 0.3), (128, 0.99, 1)])
def test_a_worker_trains_against_the_item_that_numpy_finds_hardest(negatives, least, most):
    """Each user has one like, and items stay still. So a user's step shows which item it was taken against."""
    random, count = np.random.default_rng(0), 400
    users, held = random_vectors(random, count, 16), random_vectors(random, 16, 16)
    liked, item_blocks = np.arange(count) % 16, ItemBlocks(np.ones(16, np.int32), 2)
    pairs = pairs_of(scipy.sparse.csr_array(np.eye(16)[liked]))
    before, items, blocks = users.copy(), held[item_blocks.slots], item_blocks.slots // item_blocks.size
    rates = Rates(*np.float32([0.1, 0, 1, 1, 1]))
    Worker(pairs, item_blocks, users, negatives).train((0, 1), held, True, rates, stream(0))

    hardest = np.where(blocks != blocks[liked, None], before @ items.T, -np.inf).argmax(axis=1)
    difference = items[liked] - items[hardest]
    pull = 1 / (1 + np.exp((before * difference).sum(axis=1, keepdims=True)))
    agrees = np.isclose(users, before + 0.1 * pull * difference, atol=1e-5).all(axis=1)
    assert least <= agrees.mean() <= most


def drawn(liked, crosses, negatives, passes):
    """The users, positives and candidates of some stops. Block 0 has the even items, block 1 the odd ones."""
    pairs, items = pairs_of(scipy.sparse.csr_array(liked)), np.arange(liked.shape[1])
    item_blocks = ItemBlocks(np.ones(len(items), np.int32), 2)
    item_blocks.slots[:] = items % 2 * item_blocks.size + items // 2
    item_blocks.sizes[:] = np.bincount(items % 2)
    blocked, visits = BlockedPairs(pairs, item_blocks), np.empty((len(liked), 5), np.uint32)
    triplets, scratch = make_buffers(item_blocks.size, liked.sum(axis=1).max(), negatives)
    batches = []
    for seed in range(passes):
        scratch.state[0] = stream(seed)
        waiting = visits[: plan_visits(blocked[0], blocked[1], item_blocks.size, scratch, visits)]
        while len(waiting):
            used, count = draw_triplets(
                blocked[0], blocked[1], item_blocks.size, crosses, waiting, scratch, triplets
            )
            batches.append([column[:count].astype(int) for column in triplets])
            waiting = waiting[used:]
    users, *rows = map(np.concatenate, zip(*batches, strict=True))
    return users, *(row % item_blocks.size * 2 + row // item_blocks.size for row in rows)


@pytest.mark.parametrize("crosses", [True, False])
@pytest.mark.parametrize("negatives", [1, 12])
@pytest.mark.parametrize("density", [0.15, 0.8])
def test_negatives_are_uniform_over_the_right_block_s_unliked_items(crosses, negatives, density):
    liked = np.random.default_rng(0).random((3, 41)) < density
    users, positives, candidates = drawn(liked, crosses, negatives, passes=1500)
    np.testing.assert_array_equal(np.bincount(users * 41 + positives, minlength=123), 1500 * liked.ravel())
    assert not liked[users[:, None], candidates].any()
    assert ((candidates % 2 != positives[:, None] % 2) == crosses).all()
    for user, block, place in np.ndindex(3, 2, 2):
        # One triplet from each stop, since those of one stop share a pool of draws.
        positive = np.flatnonzero(liked[user] & (np.arange(41) % 2 == block))[0]
        counts = np.bincount(candidates[(users == user) & (positives == positive), -place], minlength=41)
        assert (
            scipy.stats.chisquare(counts[~liked[user] & ((np.arange(41) % 2 != block) == crosses)]).pvalue
            > 1e-4
        )


@pytest.mark.parametrize("negatives", [1, 4])
def test_users_who_like_nearly_all_or_all_of_a_block(negatives):
    liked = np.ones((3, 20), bool)
    liked[0, 6], liked[1, 1::2], liked[1, 3] = False, False, True  # user 2 likes everything
    users, positives, candidates = drawn(liked, True, negatives, passes=1)
    assert (sorted(positives[users == 0]), set(candidates[users == 0].flat)) == (list(range(1, 20, 2)), {6})
    assert sorted(positives[users == 1]) == list(range(0, 20, 2))
    assert 2 not in users


def test_users_come_in_random_order_with_their_two_blocks_mixed():
    users, positives, _ = drawn(np.random.default_rng(0).random((300, 100)) < 0.3, True, 1, passes=1)
    assert np.count_nonzero(np.diff(users)) == 299
    assert abs(np.corrcoef(users, np.arange(len(users)))[0, 1]) < 0.2
    assert (np.diff(positives % 2) != 0).mean() > 0.45


def test_liked_items_are_never_drawn_after_the_stamps_wrap_around():
    liked = np.arange(12) == np.random.default_rng(0).integers(12, size=(140_000, 1))
    users, _, candidates = drawn(liked, False, 1, passes=1)
    assert len(users) == len(liked)
    assert not liked[users[:, None], candidates].any()


def test_random_rows_are_normal_and_uncorrelated():
    fill_normal(matrix := padded_zeros(4000, 16), 16, random_keys(np.arange(4000), stream(0)))
    assert scipy.stats.kstest(matrix.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(matrix.T) - np.eye(16)).max() < 0.07


@pytest.mark.parametrize("seed", range(12))
def test_top_k_is_exact_with_ties_pruning_and_barred_items(seed):
    """Small whole numbers make every score exact, and ties common."""
    random = np.random.default_rng(seed)
    users, items, factors, k = (int(random.integers(1, most)) for most in (500, 3000, 9, 40))
    queries = random.integers(-3, 4, (users, factors)).astype(np.float32)
    vectors = (random.integers(-2, 3, (items, factors)) * random.geometric(0.5, (items, 1))).astype(
        np.float32
    )
    barred, eligible = random.random((users, items)) < random.random() ** 3, random.random(items) < 0.9
    catalogue = Catalogue(Share.even(alone(), items), vectors, eligible)
    found = catalogue.top_k(alone(threads=2), queries, pairs_of(scipy.sparse.csr_array(barred)), k)
    scores = np.where(barred | ~eligible, -np.inf, queries @ vectors.T)
    order = np.argsort(-scores, kind="stable")[:, :k]
    best = np.take_along_axis(scores, order, axis=1)
    np.testing.assert_array_equal(found.indexes[:, :items], np.where(best > -np.inf, order, -1))
    np.testing.assert_array_equal(found.scores[found.indexes >= 0], best[best > -np.inf])
