"""The item graph, and exact lists for a dot product plus a sparse term, against dense numpy."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import mpirank
from mpirank.comm.threads import alone, on_threads
from mpirank.data import Pairs, offsets_of
from mpirank.methods.neighbors import NeighborsSettings, graph
from mpirank.methods.trainer import SparseTerm
from mpirank.query.graph import SparseCatalogue, graph_scores
from mpirank.training.loop import train
from tests.samples import dataset_of, likes, uneven_rows, whole
from tests.support import run_mpirank

LIKED = likes(90, 61, 0.12).toarray()
RANKS = [1, 2, 3, 7]


def trained(comm, liked=LIKED, **settings):
    return train(comm, dataset_of(comm, liked), NeighborsSettings(**settings))


def dense(neighbors, weights):
    table = np.zeros((len(neighbors), len(neighbors) + 1))
    np.put_along_axis(table, neighbors, weights, axis=1)
    return table[:, :-1]


def by_formula(liked, user=0.75, source=0.7, target=0.3):
    liked = liked.astype(float)
    table = liked.T @ (liked * liked.sum(axis=1, keepdims=True) ** -user)
    np.fill_diagonal(table, 0)
    return table * np.outer(liked.sum(axis=0) ** -source, liked.sum(axis=0) ** -target)


def pairs_of(mask):
    return Pairs(offsets_of(mask.sum(axis=1)), mask.nonzero()[1].astype(np.int32))


def check_lists(indexes, found, scores, allowed):
    """Each row has the best of the allowed items, once each, and then -1."""
    for listed, values, row, mask in zip(indexes, found, scores, allowed, strict=True):
        best = np.sort(row[mask])[::-1][: len(listed)]
        assert (listed[len(best) :] == -1).all()
        listed = listed[: len(best)]
        assert len(set(listed) & set(np.flatnonzero(mask))) == len(best)
        assert np.allclose([row[listed], values[: len(best)]], best, 1e-5, 1e-5)


@pytest.fixture
def sampled(monkeypatch):
    """A log with a user of every item and an item of every user, both beyond the bounds."""
    monkeypatch.setattr(graph, "MOST_ITEMS_A_USER", 30)
    monkeypatch.setattr(graph, "MOST_USERS_AN_ITEM", 40)
    monkeypatch.setattr(graph, "_ENTRIES_A_BATCH", 500)
    liked = LIKED.copy()
    liked[70] = liked[:, 50] = 1
    return liked


@pytest.mark.parametrize("kept", [5, 200])
@pytest.mark.parametrize("exponents", [(0.75, 0.7, 0.3), (0, 1, 2)])
def test_the_graph_is_the_formula_cut_to_each_row_s_largest(kept, exponents):
    named = dict(zip(["user_exponent", "source_exponent", "target_exponent"], exponents, strict=True))
    neighbors, weights = trained(alone(), neighbors=kept, **named).graph
    expected = by_formula(LIKED, *exponents)
    assert neighbors.shape == (61, min(kept, 60))
    check_lists(neighbors, weights, expected, expected > 0)


@pytest.mark.parametrize("ranks", RANKS[1:])
@pytest.mark.parametrize("shape", [(90, 61), (4, 3)], ids=["sampled", "fewer items than ranks"])
def test_the_graph_has_the_same_bits_on_any_ranks(sampled, ranks, shape):
    liked = sampled if shape == sampled.shape else np.tri(*shape)
    parts = on_threads(ranks, lambda comm: trained(comm, liked, neighbors=20).graph)
    for found, expected in zip(
        zip(*parts, strict=True), trained(alone(), liked, neighbors=20).graph, strict=True
    ):
        assert np.concatenate(found).tobytes() == expected.tobytes()


def test_samples_differ_by_seed_and_are_right_on_average(sampled):
    tables = np.array([dense(*trained(alone(), sampled, seed=seed).graph) for seed in range(40)])
    expected = by_formula(sampled)
    only_by_the_heavy_user = sampled.T @ sampled * (expected > 0) == 1
    for part in (50, only_by_the_heavy_user):
        assert not np.allclose(tables[0][part], tables[1][part])
        assert tables.mean(axis=0)[part].sum() == pytest.approx(expected[part].sum(), rel=0.06)


@pytest.mark.parametrize("ranks", RANKS)
def test_graph_scores_are_the_sums_of_the_seen_items_rows(ranks):
    wanted = np.random.default_rng(0).random(LIKED.shape) < 0.5

    def scores(comm):
        rows = (pairs_of(uneven_rows(comm, mask)) for mask in (LIKED > 0, wanted))
        return whole(comm, graph_scores(comm, trained(comm), *rows))

    np.testing.assert_allclose(on_threads(ranks, scores)[0], (LIKED @ by_formula(LIKED))[wanted], rtol=1e-5)


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("seen_items", ["barred", "kept", "with gains", "with gains and no graph"])
def test_top_k_with_a_sparse_term_is_exact(ranks, seen_items):
    random, seen = np.random.default_rng(ranks), LIKED > 0
    users, items = (random.normal(size=(count, 5)).astype(np.float32) for count in seen.shape)
    users[:30, 0], items[:, 0] = -9, 1 + abs(items[:, 0])  # all of these users' dot products are negative
    users[30] = 0
    scales = random.choice(np.float32([0, 0.5, 10, 300]), len(users))
    gains = (4 * random.normal(size=seen.shape) * seen * ("gains" in seen_items)).astype(np.float32)
    disliked = (random.random(seen.shape) < 0.1) & ~seen
    disliked[40] = ~seen[40]
    barred = disliked | seen & (seen_items == "barred")
    table = dense(*trained(alone(), neighbors=8).graph) * ("no graph" not in seen_items)
    scores = users.astype(float) @ items.T + scales[:, None] * (LIKED @ table) + gains

    def check(comm):
        model = trained(comm, neighbors=8)
        if "no graph" in seen_items:
            model = replace(model, item_arrays={"factors": model.item_vectors})
        span, rows = model.seen.items.share.span, uneven_rows(comm, np.arange(len(users)))
        term = SparseTerm(scales[rows], gains[rows][seen[rows]] if gains.any() else None)
        for allowed in (None, np.arange(61) % 3 > 0, np.arange(61) > 55):
            catalogue = SparseCatalogue(comm, model, items[span], None if allowed is None else allowed[span])
            for k in (1, 6, 61):
                lists = catalogue.top_k(
                    comm, users[rows], pairs_of(barred[rows]), k, pairs_of(seen[rows]), term
                )
                check_lists(*lists, scores[rows], ~barred[rows] & (True if allowed is None else allowed))

    on_threads(ranks, check)


def test_every_neighbour_comes_before_the_popular_items_that_fill_a_list():
    model = mpirank.Neighbors(neighbors=2, source_exponent=3, target_exponent=3, user_exponent=3)
    model.fit(scipy.sparse.csr_array(np.tile(LIKED, (20, 1))))
    sums, counts = LIKED @ dense(*model._model.graph), LIKED.sum(axis=0)
    for user, listed in model.recommend(range(90), k=61).to_pandas().groupby("user")["item"]:
        reached = np.count_nonzero(sums[user, listed])
        assert sums[user, listed[:reached]].all()
        assert (np.diff(counts[listed[reached:]]) <= 0).all()


def test_a_history_is_scored_like_the_same_items_in_training():
    model = mpirank.Neighbors().fit(scipy.sparse.csr_array(LIKED), ranks=2)
    twin = pd.DataFrame({"user": 1000, "item": np.flatnonzero(LIKED[4])})
    lists = model.recommend(history=twin, k=8), model.recommend(4, k=8), model.recommend(k=8)[32:40]
    assert lists[0]["source"].to_pylist() == ["history"] * 8
    for table in lists:
        found = [table["item"].to_numpy()], [table["score"].to_numpy()]
        check_lists(*found, [LIKED[4] @ by_formula(LIKED)], [LIKED[4] == 0])


def test_the_commands_tune_train_and_evaluate_a_graph(generated_log, tmp_path):
    training, test = mpirank.split(generated_log)
    training.save(tmp_path / "train.h5")
    test.save(tmp_path / "test.h5")
    run_mpirank("tune", "neighbors", "train.h5", "-o", "best.toml", "--trials", 12, cwd=tmp_path)
    run_mpirank("train", "neighbors", "train.h5", "--config", "best.toml", "-o", "model.h5", cwd=tmp_path)
    figures = json.loads(
        run_mpirank("evaluate", "model.h5", "test.h5", "--json", "-n", 3, cwd=tmp_path).stdout
    )
    assert figures["ndcg@10"] == pytest.approx(mpirank.load(tmp_path / "model.h5").evaluate(test)["ndcg@10"])
    assert figures["ndcg@10"] > 1.5 * mpirank.Popular().fit(training).evaluate(test)["ndcg@10"]
