"""The blend: its weights against scipy, its lists against its exported tables, and what each signal is for."""

import logging

import numpy as np
import pandas as pd
import pytest
import scipy.optimize
import scipy.special

import mpirank
from mpirank.blending import softmax
from mpirank.comm.threads import alone, on_threads
from mpirank.data.generator import generate
from mpirank.methods.blend import BlendSettings
from mpirank.settings import LogRecipe
from mpirank.training.checkpointing import CheckpointRule
from mpirank.training.loop import Run, train
from tests.samples import whole
from tests.support import run_mpirank


def generated(**recipe):
    tables = generate(alone(), LogRecipe(users=1500, items=400, interactions=40_000, **recipe))
    return pd.concat(table.to_pandas() for table in tables)


@pytest.fixture(scope="module")
def log():
    return generated(trends=0.7, repeats=0.3)


@pytest.fixture(scope="module")
def shop(log):
    return mpirank.split(log, fraction=0.1, repeats=True)


@pytest.fixture(scope="module")
def models(shop):
    return {repeats: mpirank.Blend(repeats=repeats).fit(shop[0], ranks=2) for repeats in (False, True)}


def candidates(users=600, each=20):
    random = np.random.default_rng(0)
    signals = random.normal(size=(4, users, each)) * np.array([1, 5, 1, 1])[:, None, None]
    scores = signals[0] + 0.1 * signals[1] - 0.7 * signals[2] + random.gumbel(size=(users, each))
    return signals, scores == scores.max(axis=1, keepdims=True)


def fitted_on(ranks, signals, wanted, **rules):
    def fit(comm):
        own = (
            slice(None)
            if comm.size == 1
            else slice(comm.rank - 1, None, comm.size - 1)
            if comm.rank
            else slice(0)
        )
        named = {name: rows[own].ravel() for name, rows in zip("abcd", signals, strict=False)}
        counts = np.full(len(wanted[own]), wanted.shape[1])
        return softmax.Softmax(comm, named, wanted[own].ravel(), counts).fit({}, **rules)

    first, *others = on_threads(ranks, fit)
    assert all(other == first for other in others)
    return first


@pytest.mark.parametrize("ranks", [1, 4])
def test_the_weights_are_those_that_scipy_finds(ranks):
    signals, wanted = candidates()
    signals = signals[:3]
    spreads = np.sqrt(signals.var(axis=2).mean(axis=1))

    def loss(weights):
        chances = scipy.special.log_softmax(np.tensordot(weights, signals, 1), axis=1)
        return softmax._RIDGE * np.square(weights * spreads).sum() / 2 - chances[wanted].sum()

    found = fitted_on(ranks, signals, wanted, costs={}, positive=())
    np.testing.assert_allclose(list(found.values()), scipy.optimize.minimize(loss, np.zeros(3)).x, 0.002)


def test_noise_is_dropped_and_so_is_a_signal_of_the_wrong_sign():
    found = fitted_on(2, *candidates(), costs={"b": 0.001, "d": 0.001}, positive="c")
    assert [name for name, weight in found.items() if weight] == ["a", "b"]


def test_of_two_rivals_only_the_better_stays():
    found = fitted_on(2, *candidates(), costs={}, positive=(), rivals="ab")
    assert found["a"] > found["b"] == 0 > found["c"]


def test_trends_and_repeats_beat_every_single_method(shop, models):
    training, test = shop
    for repeats, model in models.items():
        others = [kind().fit(training) for kind in (mpirank.BPR, mpirank.SVD, mpirank.Neighbors)]
        ours, *theirs = (one.evaluate(test, repeats=repeats)["known_ndcg@10"] for one in (model, *others))
        assert ours > 1.1 * max(theirs)
        about = model.info()
        assert about["settings"]["validate_by"] == "time"
        assert about["weights"]["short trend"] + about["weights"]["long trend"] > 0
        assert about["scores"]["blend"] == max(about["scores"].values())
        assert "on the best part" in about["verdict"]


@pytest.mark.parametrize("repeats", [False, True])
def test_lists_are_the_best_by_the_exported_tables(models, shop, repeats, tmp_path):
    model = models[repeats]
    model.export(tmp_path)
    shop[0].save(tmp_path / "seen.parquet")
    tables = {path.stem: pd.read_parquet(path) for path in tmp_path.glob("*.parquet")}
    users, items = (pd.Index(tables[side].id) for side in ("users", "items"))

    def dense(name, rows, values):
        table, cells = np.zeros((len(rows), len(items))), tables[name].iloc[:, :2].T.to_numpy()
        table[rows.get_indexer(cells[0]), items.get_indexer(cells[1])] = tables[name].get(values, 1)
        return table

    seen, scores = (
        dense("seen", users, None),
        np.stack(tables["users"].vector) @ np.stack(tables["items"].vector).T,
    )
    if "neighbors" in tables:
        scores = scores + tables["users"].scale.to_numpy()[:, None] * (
            seen @ dense("neighbors", items, "weight")
        )
    scores = scores + dense("own", users, "gain") if repeats else np.where(seen, -np.inf, scores)
    scores[:, :50] = -np.inf
    lists = model.recommend(k=7, exclude=items[:50]).to_pandas()
    at = users.get_indexer(lists.user), items.get_indexer(lists["item"])
    best = -np.sort(-scores)[:, :7].ravel()
    np.testing.assert_allclose([scores[at], lists.score], [best, best], 1e-4, 1e-4)
    assert seen[at].any() == repeats


def test_a_saved_model_and_a_single_user_get_the_same_lists(models, tmp_path):
    models[True].save(tmp_path / "model.h5")
    lists, user = models[True].recommend(), models[True].user_ids_[3]
    assert mpirank.load(tmp_path / "model.h5").recommend().equals(lists)
    assert models[True].recommend(user)["item"].to_pylist() == lists["item"][30:40].to_pylist()
    printed = run_mpirank("recommend", tmp_path / "model.h5", "-n", 3).stdout.splitlines()[1:]
    assert [line.split(",")[1] for line in printed] == lists["item"].to_pylist()


def test_a_new_user_is_folded_in_with_their_repeats(models, log):
    model = models[True]
    often, once = model.item_ids_[[200, 201]]

    def score_of_often(times):
        history = pd.DataFrame({"user": "new", "item": [often] * times + [once], "time": log.time.max()})
        return model.recommend(history=history, only=often)["score"][0].as_py(), history

    (first, _), (ninth, history) = map(score_of_often, (1, 9))
    weights = model.info()["weights"]
    assert ninth - first == pytest.approx(
        weights["own count"] * np.log(9) + weights["user returns"] * np.log(3), 0.001
    )
    assert often not in model.recommend(history=history, k=400, keep_seen=False)["item"].to_pylist()


def test_folded_users_get_lists_of_their_own():
    training, test, history = mpirank.split(generated(), "users")
    model = mpirank.Blend().fit(training)
    assert model.info()["settings"]["validate_by"] == "random"
    ours, plain = (
        one.evaluate(test, history=history)["ndcg@10"] for one in (model, mpirank.BPR().fit(training))
    )
    assert ours > 0.97 * plain > mpirank.Popular().fit(training).evaluate(test, history=history)["ndcg@10"]


def test_users_who_come_only_once_are_validated_at_random():
    log = generated()
    visits = log.assign(time=log.groupby("user").time.transform("first"))
    assert mpirank.Blend(epochs=1).fit(visits).info()["settings"]["validate_by"] == "random"


def test_valid_fits_the_weights_and_init_keeps_them(shop, models):
    model = mpirank.Blend().fit(shop[0], valid=shop[1])
    assert len(model.info()["history"]) == model.info()["settings"]["epochs"]
    assert model.info()["scores"]["blend"] == pytest.approx(model.evaluate(shop[1])["known_ndcg@10"])
    again = mpirank.Blend().fit(shop[0], init=models[False])
    assert again.info()["weights"] == models[False].info()["weights"]
    assert len(again.info()["history"]) < len(model.info()["history"])
    assert again.evaluate(shop[1])["ndcg@10"] > 0.95 * models[False].evaluate(shop[1])["ndcg@10"]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("rows", [1, 4])
def test_a_tiny_log_gets_fixed_weights_and_is_told_so(rows, ranks, caplog):
    log = pd.DataFrame(
        {"user": list("aabc"), "item": list("xyxz"), "time": [1.7e9 + 1e5 * n for n in range(4)]}
    )
    with caplog.at_level(logging.INFO, "mpirank"):
        model = mpirank.Blend().fit(log[:rows], ranks=ranks)
    assert "too small" in caplog.text
    assert model.recommend(k=1)["item"].to_pylist()[1:2] == ["y"] * (rows > 1)


def test_repeats_need_a_log_that_has_them_and_are_pointed_out(log, caplog):
    with pytest.raises(mpirank.InputError, match="no user has an item twice"):
        mpirank.Blend(repeats=True).fit(generated())
    with caplog.at_level(logging.INFO, "mpirank"):
        mpirank.Popular().fit(generated())
        assert "repeats" not in caplog.text
        mpirank.SVD().fit(log)
    assert "repeats=" in caplog.text


class PowerCut(Exception):
    pass


@pytest.mark.parametrize(("dies_at", "ranks"), [(3, 2), (5, 2), (7, 2), (3, 3), (7, 3)])
def test_a_run_carries_on_from_either_round(shop, tmp_path, dies_at, ranks):
    def run(ranks, path=None, dies_at=None):
        steps = set()

        def on_step(trainer, _):
            steps.add(trainer.done)
            if trainer.done == dies_at:
                raise PowerCut

        def work(comm):
            how = Run(checkpoints=path and CheckpointRule(path, 0, must_match=True), on_step=on_step)
            model = train(comm, shop[0]._dataset.part(comm), BlendSettings(epochs=4, repeats=True), how)
            return whole(comm, model.user_vectors) @ whole(comm, model.item_vectors).T

        return on_threads(ranks, work)[0], sorted(steps)

    with pytest.raises(PowerCut):
        run(2, tmp_path / "checkpoint", dies_at)
    (scores, steps), (expected, _) = run(ranks, tmp_path / "checkpoint"), run(2)
    assert steps == list(range(dies_at, 9))
    assert np.corrcoef(scores.ravel(), expected.ravel())[0, 1] > 0.8  # other ranks draw other negatives
    assert np.array_equal(scores, expected) == (ranks == 2)


def test_similar_items_and_a_report(models, shop, tmp_path):
    for model in models.values():
        assert len(model.similar_items(k=5)) == 5 * len(model.item_ids_)
    mpirank.report(models[True], tmp_path / "page.html", test=shop[1], repeats=True)
    page = (tmp_path / "page.html").read_text()
    assert "own count" in page
    assert f"{models[True].evaluate(shop[1], repeats=True)['ndcg@10']:.4f}" in page


def test_a_few_dates_in_the_far_future_leave_the_trends_alone(log):
    wrong = log.assign(time=np.where(np.arange(len(log)) % 200, log.time, 4 * 10**9))
    clean, dirty = (mpirank.Blend(epochs=1).fit(one).info()["clock"] for one in (log, wrong))
    assert dirty["window"] < 2 * clean["window"]
    assert abs(dirty["now"] - clean["now"]) < clean["window"]


def test_validation_data_of_strangers_is_refused(log):
    with pytest.raises(mpirank.InputError, match="none of the validation data's users"):
        mpirank.Blend().fit(log, valid=log.assign(user=log.user + "?"))


def test_validation_data_that_is_trained_on_is_refused(log):
    with pytest.raises(mpirank.InputError, match="every validation pair is in the training data"):
        mpirank.Blend().fit(log, valid=log[::10], ranks=3)
