"""EASE against scikit-learn's ridge regression, alone and in the blend."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.linear_model import Ridge

import mpirank
from mpirank.comm.threads import alone, on_threads
from mpirank.methods.ease import EASESettings, regression, trainer
from mpirank.training.loop import train
from tests.alone.test_neighbors import LIKED, check_lists, dense, similar_lists
from tests.samples import dataset_of, likes


def trained(comm, liked=LIKED, **settings):
    return train(comm, dataset_of(comm, liked), EASESettings(**settings))


def by_regression(liked, regularization, items):
    """Each item on the others. Scaling a column is the same as giving it a ridge of its own."""
    counts, table = liked.sum(axis=0), np.zeros((liked.shape[1],) * 2)
    fitted, roots = np.argsort(-counts, kind="stable")[:items], np.sqrt(regularization + 0.01 * counts)
    for item in fitted:
        others = fitted[fitted != item]
        ridge = Ridge(1, fit_intercept=False).fit(
            liked[:, others].astype(float) / roots[others], liked[:, item]
        )
        table[others, item] = ridge.coef_ / roots[others]
    return table


def kits(users=3000, seed=0):
    """A user has two kits of eight parts, and of each part one of two makes. One make speaks against the other."""
    random = np.random.default_rng(seed)
    parts = np.array([random.choice(150, 8, replace=False) for _ in range(60)])
    chosen = parts[random.integers(60, size=(users, 2))].reshape(users, -1)
    items = 2 * chosen + random.integers(2, size=chosen.shape)
    return pd.DataFrame({"user": np.arange(users).repeat(16), "item": items.ravel()})


@pytest.mark.parametrize(("items", "kept"), [(61, 200), (61, 6), (20, 200)])
def test_the_weights_are_the_largest_of_each_item_s_regression(items, kept, monkeypatch):
    monkeypatch.setattr(trainer, "_ROWS_AT_A_TIME", 7)
    neighbors, weights = trained(alone(), top_items=items, regularization=3, neighbors=kept).graph
    expected = by_regression(LIKED, 3, items)
    expected[abs(expected) < np.sort(abs(expected))[:, [-min(kept, 61)]]] = 0
    assert (expected < 0).any()
    np.testing.assert_allclose(dense(neighbors, weights), expected, atol=1e-5)
    check_lists(neighbors, weights, expected, expected != 0)


@pytest.mark.parametrize("ranks", [2, 3, 7])
@pytest.mark.parametrize("liked", [LIKED, np.tri(4, 3), np.ones((1, 1))], ids=["many", "few", "one"])
def test_it_has_the_same_bits_on_any_ranks(ranks, liked):
    parts = on_threads(ranks, lambda comm: trained(comm, liked, top_items=40).graph)
    for found, expected in zip(
        zip(*parts, strict=True), trained(alone(), liked, top_items=40).graph, strict=True
    ):
        assert np.concatenate(found).tobytes() == expected.tobytes()


@pytest.mark.parametrize("k", [3, 61])
def test_lists_of_users_and_of_a_basket_are_the_best_sums(k):
    model = mpirank.EASE(regularization=3).fit(scipy.sparse.csr_array(LIKED), ranks=2)
    scores = LIKED @ by_regression(LIKED, 3, 61)
    for user, listed in model.recommend(k=k).to_pandas().groupby("user"):
        assert len(listed) == min(k, (LIKED[user] == 0).sum())
        found = [listed["item"].to_numpy()], [listed["score"].to_numpy()]
        check_lists(*found, [scores[user]], [LIKED[user] == 0])
    basket = model.recommend_for(np.flatnonzero(LIKED[4]), k=k)
    assert basket["item"].equals(model.recommend(4, k=k)["item"])


def test_an_item_that_is_spoken_against_is_not_similar():
    table = dense(*trained(alone()).graph)
    check_lists(*similar_lists(alone(), trained(alone()), "items", 60), table, table > 0)
    lists = similar_lists(alone(), trained(alone()), "items", 60, only=range(0, 61, 3))
    check_lists(*lists, table, (table > 0) & (np.arange(61) % 3 == 0))


def test_best_sellers_with_the_same_users_share_a_weight():
    counts = np.triu(np.full((300, 300), 2 * 10**9, np.int32))
    _, weights = regression.strongest(regression.inverted(counts, 0), np.arange(300), 299)
    np.testing.assert_allclose(weights, 1 / 299, rtol=0.05)


def test_by_default_it_fits_nearly_all_pairs_or_says_why_not(monkeypatch, caplog):
    monkeypatch.setattr(trainer, "_FEW_ITEMS", 10)
    rare = scipy.sparse.hstack([likes(500, 40), scipy.sparse.eye_array(500, 30)])
    assert 39 <= trained(alone(), rare).settings.top_items <= 41
    monkeypatch.setattr(trainer, "EASE_ITEMS", 15)
    with pytest.raises(mpirank.InputError, match=r"15 most popular have just 5\d% of the pairs.*--top-items"):
        trained(alone(), rare)
    assert trained(alone(), rare, top_items=100).settings.top_items == 70
    assert not caplog.text
    trained(alone(), rare, top_items=15)
    assert "15 most popular have just" in caplog.text


def test_too_many_items_for_the_memory_are_refused_by_name():
    with pytest.raises(mpirank.MpirankError, match="or fewer items for EASE"):
        mpirank.EASE(top_items=8000).fit(scipy.sparse.eye_array(8000), memory_limit="350MB", ranks=1)


def test_the_blend_takes_it_up_where_items_speak_against_each_other(tmp_path):
    training, test = mpirank.split(kits())
    blend, without = (mpirank.Blend(ease_items=items).fit(training, ranks=2) for items in (None, 0))
    weights = blend.info()["weights"]
    assert weights["ease"] > weights["neighbors"] == 0
    assert "ease" not in without.info()["weights"]
    ours, theirs = (model.evaluate(test)["ndcg@10"] for model in (blend, without))
    assert ours > 1.05 * theirs

    blend.save(tmp_path / "model.h5")
    lists = mpirank.load(tmp_path / "model.h5").recommend(range(20), explain=True).to_pandas()
    np.testing.assert_allclose(lists.filter(like="part_").sum(axis=1), lists["score"], atol=1e-4)
    assert len(blend.similar_items(k=5)) == 5 * len(blend.item_ids_)
    assert mpirank.Blend().fit(training, init=blend).info()["weights"] == weights
    assert mpirank.Blend(ease_items=20).fit(training, init=blend).info()["verdict"].startswith("fitted")


def test_the_blend_leaves_it_out_where_popularity_is_flat():
    flat = scipy.sparse.random_array((2000, 3000), density=0.004, rng=0) > 0
    assert mpirank.Blend(epochs=1).fit(flat).info()["settings"]["ease_items"] == 0
