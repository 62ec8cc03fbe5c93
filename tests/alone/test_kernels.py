"""The compiled kernels against numpy. CI also runs this file compiled for AVX2 and for no CPU in particular."""

import re

import numba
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
from mpirank.jit.cpu import target
from mpirank.jit.draws import fill_normal
from mpirank.jit.rough import LABELS, LEVELS, WORD
from mpirank.jit.vectors import lanes_of, load, padded_zeros
from mpirank.methods.bpr import pool as pools
from mpirank.methods.bpr.hardest import begin, harden, make_search
from mpirank.methods.bpr.sampler import (
    SLAB,
    Stop,
    Triplets,
    draw_triplets,
    make_buffers,
    plan_visits,
    slabs_of,
)
from mpirank.methods.bpr.update import STRANDS, Rates, update
from mpirank.methods.bpr.worker import Worker
from mpirank.query.topk import Catalogue


def random_vectors(random, rows, factors):
    vectors = padded_zeros(rows, factors)
    vectors[:, :factors] = random.normal(0, 1.5 / factors**0.5, (rows, factors))
    return vectors


@pytest.mark.parametrize("factors", [1, 10, 64, 100])
def test_the_kernel_equals_plain_numpy_steps(factors):
    random, count = np.random.default_rng(factors), 203
    users, items = random_vectors(random, 9, factors), random_vectors(random, 60, factors)
    rows = [random.integers(*ends, count, np.uint32) for ends in ((0, 9), (0, 20), (20, 60))]
    triplets = Triplets(*rows, random.uniform(0.3, 3, count).astype(np.float32))
    rate, user_decay, positive_decay, negative_decay = 0.05, 0.1, 0.2, 0.3

    p, q, length = users.astype(float), items.astype(float), -(-count // STRANDS)
    for triplet in sorted(range(count), key=lambda index: index % length):
        u, i, j, weight = (column[triplet] for column in triplets)
        pull = weight * (1 - 1 / (1 + np.exp(-p[u] @ (q[i] - q[j]))))
        p[u], q[i], q[j] = (
            p[u] + rate * (pull * (q[i] - q[j]) - user_decay * p[u]),
            q[i] + rate * (pull * p[u] - positive_decay * q[i]),
            q[j] + rate * (-pull * p[u] - negative_decay * q[j]),
        )

    kept = (1 - rate * decay for decay in (user_decay, positive_decay, negative_decay))
    update(users, items, lanes_of(users), triplets, count, Rates(*np.float32([rate, rate, *kept])))
    np.testing.assert_allclose(users, p, atol=5e-5)
    np.testing.assert_allclose(items, q, atol=5e-5)


@numba.njit
def score_first_tile(pool, users, items, lanes, words, scores):
    pools.fill(pool, items, lanes, 0, 1, np.uint64(0))
    for user in range(len(users)):
        pools.round_user(words, user, load(users, user, lanes))
    pools.score_tile(pool, 0, words, np.arange(len(users)), lanes, scores)


def rough_scores(users, items):
    """The items in the order of their slots, and the users' labelled scores of them."""
    pool, lanes = pools.make_pool(*items.shape), lanes_of(items)
    words, scores = (
        np.zeros((len(users), users.shape[1] // WORD), np.int32),
        padded_zeros(len(users), len(items)),
    )
    score_first_tile(pool, users, items, lanes, words, scores)
    return items[pool.positions[: len(items)]], scores


@pytest.mark.parametrize("factors", [1, 100])
def test_rough_scores_are_those_of_the_rounded_vectors(factors):
    random = np.random.default_rng(factors)
    users, items = (
        random_vectors(random, pools.TOGETHER, factors),
        random_vectors(random, pools.TILE, factors),
    )
    users[0, :factors], items[0, :factors], items[1, :factors], items[2] = (
        1,
        1,
        -1,
        0,
    )  # the largest sums, and none
    items, scores = rough_scores(users, items)

    def rounded(vectors):
        units = np.maximum(np.abs(vectors).max(axis=1, keepdims=True), 1e-30) / LEVELS
        return np.rint(vectors / units), units

    (of_users, _), (of_items, units) = rounded(users), rounded(items)
    np.testing.assert_allclose(scores, of_users @ (of_items * units).T, rtol=LABELS / 2**23, atol=1e-30)
    assert (scores.view(np.int32) % LABELS == np.arange(pools.TILE)).all()


@pytest.mark.skipif("avx2" not in target()[1], reason="reads the assembly of a CPU with AVX2")
def test_scoring_and_steps_are_vector_code():
    vectors = random_vectors(np.random.default_rng(0), pools.TILE, 16)
    rough_scores(vectors[: pools.TOGETHER], vectors)
    triplets = Triplets(*np.zeros((3, 1), np.uint32), np.ones(1, np.float32))
    steps = numba.njit(update.py_func)  # a kernel from the cache has no assembly to show
    steps(vectors, vectors, lanes_of(vectors), triplets, 0, Rates(*np.ones(5, np.float32)))
    for kernel, instruction in (score_first_tile, "vpdpbusd|vpmaddubsw"), (steps, r"vfn?m(add|sub)\d+ps"):
        for assembly in kernel.inspect_asm().values():
            assert len(re.findall(rf"({instruction})\s.*%[yz]mm", assembly)) >= 3


@pytest.mark.parametrize(("negatives", "least", "most"), [(1, 0, 0.3), (128, 0.96, 1)])
def test_a_worker_trains_against_the_item_that_numpy_finds_hardest(negatives, least, most):
    """Each user has one like, and items stay still. So a user's step shows which item it was taken against.

    Rounding to 8 bits may swap two items that nearly tie.
    """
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


def test_a_worker_with_many_users_takes_each_once_and_slab_by_slab():
    """Items stay still, and a user's vector halves at each of their steps."""
    count = 2 * SLAB + 5
    liked = np.random.default_rng(0).integers(0, 8, count)  # the users of the last two have no pair
    users = np.flatnonzero(liked < 6)
    pairs = pairs_of(scipy.sparse.csr_array((np.ones(len(users)), (users, liked[users])), (count, 6)))
    vectors = padded_zeros(count, 1) + np.float32(1)
    worker = Worker(pairs, ItemBlocks(np.ones(6, np.int32), 2), vectors, 1)
    rates = Rates(*np.float32([0, 0, 0.5, 1, 1]))
    assert worker.train((0, 1), padded_zeros(6, 1), True, rates, stream(0))[2] == len(users)
    np.testing.assert_array_equal(vectors[:, 0], np.where(liked < 6, 0.5, 1))

    one, other = (slabs_of(count, stream(seed)) for seed in range(2))
    assert len(one) == 3
    assert max(np.diff(slab).sum() for slab in one) <= SLAB
    assert not np.array_equal(one[0], other[0])


@numba.njit
def hardened(*arguments):
    harden(*arguments)


def drawn(liked, crosses, negatives, passes, item_scores=0):
    """The users, positives, negatives and weights of some stops, where a pair weighs its entry of `liked`.

    Block 0 has the even items, block 1 the odd ones. All users give the items the same scores.
    """
    pairs, items = pairs_of(scipy.sparse.csr_array(liked, dtype=np.float32)), np.arange(liked.shape[1])
    item_blocks = ItemBlocks(np.ones(len(items), np.int32), 2)
    size = item_blocks.size
    item_blocks.slots[:], item_blocks.sizes[:] = items % 2 * size + items // 2, np.bincount(items % 2)
    blocked = BlockedPairs(pairs, item_blocks, pairs.values_or_ones())
    stop = Stop(blocked[0], blocked[1], blocked.weights(0), blocked.weights(1), size, crosses)
    users, held = padded_zeros(len(liked), 1), padded_zeros(2 * size, 1)
    users[:, 0], held[item_blocks.slots, 0] = 1, item_scores
    visits, (triplets, scratch) = (
        np.empty((len(liked), 5), np.uint32),
        make_buffers(size, pairs.counts().max()),
    )
    search, batches = make_search(negatives, size, users.shape[1], len(triplets.users)), []
    for seed in range(passes):
        scratch.state[0] = stream(seed)
        begin(search, stop, stream(seed))
        waiting = visits[: plan_visits(stop, np.uint32([[0, len(liked)]]), scratch, visits)]
        while len(waiting):
            used, count = draw_triplets(stop, waiting, scratch, triplets)
            if negatives > 1:
                batch = waiting[:used], triplets.negatives[:count]
                hardened(search, stop, users, held, lanes_of(users), *batch, scratch.state)
            batches.append([column[:count].astype(int) for column in triplets])
            waiting = waiting[used:]
    users, *rows, weights = map(np.concatenate, zip(*batches, strict=True))
    return users, *(row % size * 2 + row // size for row in rows), weights


@pytest.mark.parametrize("crosses", [True, False])
@pytest.mark.parametrize("negatives", [1, 12])
@pytest.mark.parametrize("density", [0.15, 0.8])
def test_negatives_that_tie_are_uniform_over_the_right_block_s_unliked_items(crosses, negatives, density):
    liked = np.random.default_rng(0).random((3, 41)) < density
    users, positives, found, _ = drawn(liked, crosses, negatives, passes=1500)
    np.testing.assert_array_equal(np.bincount(users * 41 + positives, minlength=123), 1500 * liked.ravel())
    assert not liked[users, found].any()
    assert ((found % 2 != positives % 2) == crosses).all()
    for user, block in np.ndindex(3, 2):
        # One triplet from each stop, since those of one stop share a pool.
        positive = np.flatnonzero(liked[user] & (np.arange(41) % 2 == block))[0]
        counts = np.bincount(found[(users == user) & (positives == positive)], minlength=41)
        allowed = ~liked[user] & ((np.arange(41) % 2 != block) == crosses)
        assert scipy.stats.chisquare(counts[allowed]).pvalue > 1e-4


@pytest.mark.parametrize("negatives", [3, 20])
@pytest.mark.parametrize(("users", "items", "likes"), [(600, 1001, 4), (60, 3000, 90), (150, 40_001, 30)])
def test_a_hard_negative_ranks_as_the_best_of_so_many_draws(negatives, users, items, likes):
    """Of n uniform draws, the best has 1 / (n + 1) of the items above it. The last shape overflows a pool."""
    random = np.random.default_rng(0)
    liked, above = np.zeros((users, items), bool), random.permutation(items) / items
    liked[np.arange(users)[:, None], random.integers(items, size=(users, likes))] = True
    who, _, found, _ = drawn(liked, True, negatives, passes=50, item_scores=-np.log(1e-3 + above))
    assert not liked[who, found].any()
    assert above[found].mean() == pytest.approx(1 / (negatives + 1), rel=0.08)
    assert np.isin(np.flatnonzero(above < 0.01), found).mean() > 0.95


def test_a_user_with_many_pairs_meets_many_hard_negatives_in_a_large_block():
    random, items = np.random.default_rng(0), 65_000
    liked, above = np.zeros((40, items), bool), random.permutation(items) / items
    liked[np.arange(40)[:, None], random.integers(items, size=(40, 600))] = True
    who, _, found, _ = drawn(liked, True, 100, passes=1, item_scores=-np.log(1e-3 + above))
    assert not liked[who, found].any()
    assert len(set(zip(who, found, strict=True))) > 0.95 * len(who)


@pytest.mark.parametrize("density", [0.1, 0.8])
def test_a_pair_s_weight_stays_with_it(density):
    random = np.random.default_rng(0)
    liked = (random.random((50, 30)) < density) * random.integers(1, 100, (50, 30))
    liked[0, ::2] = 7  # so that this user's other pairs are skipped
    users, positives, _, weights = drawn(liked, True, 1, passes=1)
    np.testing.assert_array_equal(weights, liked[users, positives])


@pytest.mark.parametrize("negatives", [1, 4])
def test_users_who_like_nearly_all_or_all_of_a_block(negatives):
    liked = np.ones((3, 20), bool)
    liked[0, 6], liked[1, 1::2], liked[1, 3] = False, False, True  # user 2 likes everything
    users, positives, found, _ = drawn(liked, True, negatives, passes=1)
    assert (sorted(positives[users == 0]), set(found[users == 0])) == (list(range(1, 20, 2)), {6})
    assert sorted(positives[users == 1]) == list(range(0, 20, 2))
    assert 2 not in users


def test_users_come_in_random_order_with_their_two_blocks_mixed():
    users, positives, *_ = drawn(np.random.default_rng(0).random((300, 100)) < 0.3, True, 1, passes=1)
    assert np.count_nonzero(np.diff(users)) == 299
    assert abs(np.corrcoef(users, np.arange(len(users)))[0, 1]) < 0.2
    assert (np.diff(positives % 2) != 0).mean() > 0.45


def test_liked_items_are_never_drawn_after_the_stamps_wrap_around():
    liked = np.arange(12) == np.random.default_rng(0).integers(12, size=(140_000, 1))
    users, _, found, _ = drawn(liked, False, 1, passes=1)
    assert len(users) == len(liked)
    assert not liked[users, found].any()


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
    typical = queries * random.choice([0, 0.1, 1, 30], factors) if seed % 2 else None
    catalogue = Catalogue(Share.even(alone(), items), vectors, eligible, typical)
    found = catalogue.top_k(alone(threads=2), queries, pairs_of(scipy.sparse.csr_array(barred)), k)
    scores = np.where(barred | ~eligible, -np.inf, queries @ vectors.T)
    order = np.argsort(-scores, kind="stable")[:, :k]
    best = np.take_along_axis(scores, order, axis=1)
    np.testing.assert_array_equal(found.indexes[:, :items], np.where(best > -np.inf, order, -1))
    np.testing.assert_array_equal(found.scores[found.indexes >= 0], best[best > -np.inf])
