"""The item graph, and the lists, similar items and exports of a model that has one, against dense numpy."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse

import mpirank
from mpirank.arrow import texts_of
from mpirank.comm.threads import alone, on_threads
from mpirank.data import Pairs, offsets_of, share
from mpirank.methods.neighbors import NeighborsSettings, graph
from mpirank.methods.neighbors.trainer import NeighborsTrainer
from mpirank.methods.trainer import SparseTerm
from mpirank.operations.train import export
from mpirank.query.filters import IdList
from mpirank.query.graph import SparseCatalogue, graph_scores
from mpirank.query.recommender import Question, Recommender
from mpirank.storage import exports
from mpirank.training.loop import train
from tests.samples import all_rows, dataset_of, likes, uneven_rows, whole
from tests.support import run_mpirank

LIKED = likes(90, 61, 0.12).toarray()
RANKS = [1, 2, 3, 7]


def trained(comm, liked=LIKED, **settings):
    return train(comm, dataset_of(comm, liked), NeighborsSettings(**settings))


def dense(neighbors, weights):
    table = np.zeros((len(neighbors), len(neighbors) + 1))
    np.put_along_axis(table, neighbors, weights, axis=1)
    return table[:, :-1]


def by_formula(liked, user=0.75, source=0.7, target=0.6):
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
    monkeypatch.setattr(graph, "_ENTRIES_A_BATCH", (500, 500))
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


def signed(model):
    """With weights of one size and mostly below 0, so that sums cancel out and lists sink."""
    neighbors = model.graph[0]
    sources = model.seen.items.share.indexes()[:, None]
    weights = np.where((neighbors + sources) % 3, -0.25, 0.25).astype(np.float32) * (neighbors >= 0)
    return replace(model, item_arrays=model.item_arrays | {"weights": weights})


@pytest.mark.parametrize("ranks", RANKS)
@pytest.mark.parametrize("negatives", [False, True])
@pytest.mark.parametrize("seen_items", ["barred", "kept", "with gains", "with gains and no graph"])
def test_top_k_with_a_sparse_term_is_exact(ranks, negatives, seen_items):
    def model_on(comm):
        return signed(trained(comm, neighbors=50)) if negatives else trained(comm, neighbors=8)

    random, seen = np.random.default_rng(ranks), LIKED > 0
    users, items = (random.normal(size=(count, 5)).astype(np.float32) for count in seen.shape)
    users[:30, 0], items[:, 0] = -9, 1 + abs(items[:, 0])  # all of these users' dot products are negative
    users[30] = 0
    scales = random.choice(np.float32([0, 0.5, 10, 300]), len(users))
    gains = (4 * random.normal(size=seen.shape) * seen * ("gains" in seen_items)).astype(np.float32)
    disliked = (random.random(seen.shape) < 0.1) & ~seen
    disliked[40] = ~seen[40]
    barred = disliked | seen & (seen_items == "barred")
    table = dense(*model_on(alone()).graph) * ("no graph" not in seen_items)
    scores = users.astype(float) @ items.T + scales[:, None] * (LIKED @ table) + gains

    def check(comm):
        model = model_on(comm)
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


def test_a_graph_that_the_commands_tune_and_train_beats_popularity(generated_log, tmp_path):
    training, test = mpirank.split(generated_log)
    training.save(tmp_path / "train.h5")
    run_mpirank("tune", "neighbors", "train.h5", "-o", "best.toml", "--trials", 3, cwd=tmp_path)
    run_mpirank("train", "neighbors", "train.h5", "--config", "best.toml", "-o", "model.h5", cwd=tmp_path)
    models = mpirank.load(tmp_path / "model.h5"), mpirank.Popular().fit(training)
    ours, popular = (model.evaluate(test)["ndcg@10"] for model in models)
    assert ours > 1.3 * popular


def with_vectors(model, graph=True):
    """Like a blend: four columns of taste, and a long one that is not."""
    random, seen = np.random.default_rng(0), model.seen
    users, items = (random.normal(size=(count, 5)) * [1, 1, 1, 1, 9] for count in LIKED.shape)
    arrays = model.item_arrays if graph else {"counts": model.item_arrays["counts"]}
    return replace(
        model,
        user_arrays={"factors": users[seen.users.share.span].astype(np.float32)},
        item_arrays=arrays | {"factors": items[seen.items.share.span].astype(np.float32)},
        facts={"taste_factors": 4},
    )


def cosines(vectors):
    units = vectors[:, :4] / np.linalg.norm(vectors[:, :4], axis=1, keepdims=True)
    return units @ units.T


def similar_lists(comm, model, side, k, only=None):
    """Everyone's lists, as padded rows of indexes and of scores."""
    only = None if only is None else IdList(texts_of([str(index) for index in only]), "only")
    count = len(getattr(model.seen, side))
    indexes, scores = np.full((count, k), -1), np.zeros((count, k))
    for row in all_rows(
        comm, pa.concat_tables(Recommender(model).similar(comm, side, Question(k, only=only)))
    ):
        place = row["id"], row["rank"] - 1
        indexes[place], scores[place] = row["neighbor"], row["score"]
    return indexes, scores


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("parts", ["graph", "vectors", "both"])
def test_similar_items_are_exact(ranks, parts):
    table, others = dense(*trained(alone(), neighbors=8).graph), ~np.eye(61, dtype=bool)
    trust = LIKED.sum(axis=0) / (LIKED.sum(axis=0) + 20)
    by_vectors = cosines(with_vectors(trained(alone())).item_vectors) * trust
    by_graph = table * trust / (table * trust).max(axis=1, keepdims=True)
    scores = {"graph": table, "vectors": by_vectors, "both": (by_vectors + by_graph) / 2}[parts]
    listable = table > 0 if parts == "graph" else others

    def check(comm):
        model = trained(comm, neighbors=8)
        model = model if parts == "graph" else with_vectors(model, graph=parts == "both")
        check_lists(*similar_lists(comm, model, "items", 5), scores, listable)
        for k in (2, 30):
            lists = similar_lists(comm, model, "items", k, only=range(0, 61, 3))
            check_lists(*lists, scores, listable & (np.arange(61) % 3 == 0))

    on_threads(ranks, check)


def test_similar_users_need_vectors_and_use_only_those_of_taste():
    model = with_vectors(trained(alone()))
    check_lists(
        *similar_lists(alone(), model, "users", 5), cosines(model.user_vectors), ~np.eye(90, dtype=bool)
    )
    with pytest.raises(mpirank.InputError, match="no vectors by which to compare users"):
        similar_lists(alone(), trained(alone()), "users", 5)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("parts", ["graph", "gains", "graph and gains"])
def test_the_exported_tables_add_up_to_the_scores(tmp_path, monkeypatch, caplog, ranks, parts):
    def sparse_term(comm, model, pairs):
        gains = np.sin(pairs.items, dtype=np.float32) if "gains" in parts else None
        return SparseTerm(9 / pairs.counts().astype(np.float32), gains)

    def export_and_recommend(comm):
        export(comm, model := with_vectors(trained(comm, neighbors=8), "graph" in parts), tmp_path)
        lists = Recommender(model).recommend(comm, Question(61), keep_seen=True)
        return all_rows(comm, pa.concat_tables(lists))

    monkeypatch.setattr(NeighborsTrainer, "sparse_term", staticmethod(sparse_term))
    monkeypatch.setattr(share, "_ENTRIES_A_BATCH", 100)
    caplog.set_level("INFO", "mpirank")
    listed = pd.DataFrame(on_threads(ranks, export_and_recommend)[0])
    tables = {path.stem: pd.read_parquet(path) for path in tmp_path.iterdir()}
    users, items = tables.pop("users"), tables.pop("items")
    scores = np.stack(users["vector"]) @ np.stack(items["vector"]).T
    if "graph" in parts:
        rows = tables.pop("neighbors")
        table = scipy.sparse.coo_array((rows["weight"], (rows["item"], rows["neighbor"])), (61, 61))
        scores += users.pop("scale").to_numpy()[:, None] * (LIKED @ table)
    if "gains" in parts:
        rows = tables.pop("own")
        scores[rows["user"], rows["item"]] += rows["gain"]
    assert (tables, list(users), len(listed)) == ({}, ["id", "vector"], LIKED.size)
    np.testing.assert_allclose(scores[listed["user"], listed["item"]], listed["score"], atol=1e-4)
    assert ("+ scale ×" in caplog.text, "+ gain" in caplog.text) == ("graph" in parts, "gains" in parts)


def test_an_export_is_whole_or_absent_and_points_out_another_model_s_table(tmp_path, monkeypatch, caplog):
    def fail(*_):
        yield 1 / 0

    export(alone(), trained(alone()), tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    monkeypatch.setattr(exports, "_graph_rows", fail)
    with pytest.raises(ZeroDivisionError):
        export(alone(), with_vectors(trained(alone())), tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
    export(alone(), with_vectors(trained(alone()), graph=False), tmp_path)
    assert "neighbors.parquet is not of this model" in caplog.text
