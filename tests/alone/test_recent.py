"""What is popular now: the list of unknown users, and `popular --since`."""

import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mpirank
from mpirank.comm.threads import alone, on_threads
from mpirank.data import recent
from mpirank.data.generator import generate
from mpirank.methods import METHODS
from mpirank.methods.popular.trainer import PopularTrainer
from mpirank.operations import train
from mpirank.settings import LogRecipe


@pytest.fixture(scope="module")
def log():
    recipe = LogRecipe(users=1200, items=150, interactions=24_000, trends=0.8, repeats=0.4)
    return pa.concat_tables(generate(alone(), recipe)).to_pandas()


def by_formula(log):
    lasts = log.groupby(["item", "user"])["time"].max()
    ages = (lasts.quantile(0.998) - lasts).clip(0)
    return (0.02 + 0.98 * 0.5 ** (ages / ages.quantile(0.052))).groupby("item").sum()


def scores_for_a_stranger(model):
    lists = model.recommend(["nobody", "u0"], k=1000).to_pandas()
    return lists[lists["user"] == "nobody"].set_index("item")["score"].sort_index()


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_an_unknown_user_gets_users_decayed_from_their_last_events(log, tmp_path, method):
    getattr(mpirank, method.estimator)().fit(log, ranks=2).save(tmp_path / "model.h5")
    np.testing.assert_allclose(
        scores_for_a_stranger(mpirank.load(tmp_path / "model.h5")), by_formula(log), 0.05
    )


def test_known_users_of_the_baseline_keep_the_counts_of_all_time(log):
    lists = mpirank.Popular().fit(log).recommend("u0", k=20).to_pandas()
    assert list(lists["score"]) == list(log.groupby("item")["user"].nunique()[lists["item"]])


@pytest.mark.parametrize("ranks", [2, 7])
def test_recent_users_have_the_same_bits_on_any_ranks(log, monkeypatch, ranks):
    monkeypatch.setattr(recent, "_SAMPLE", 3500)
    dataset = mpirank.prepare(log)._dataset
    expected = recent.recent_users(alone(), dataset)
    monkeypatch.setattr(recent, "_PAIRS_A_RUN", 1000)
    parts = on_threads(ranks, lambda comm: recent.recent_users(comm, dataset.part(comm)))
    assert np.concatenate(parts).tobytes() == expected.tobytes()


@pytest.mark.parametrize("rows", [600, 40_000])
def test_a_few_times_in_the_far_future_change_little(log, rows):
    sound, faulty = (mpirank.prepare(log[:rows])._dataset for _ in range(2))
    times = faulty.pairs.times.copy()
    times[[3, 90, 200]] = 2**62
    faulty = replace(faulty, pairs=replace(faulty.pairs, times=times))
    expected, found = (recent.recent_users(alone(), dataset) for dataset in (sound, faulty))
    assert abs(found - expected).sum() < 0.05 * expected.sum()


@pytest.mark.parametrize("days", [None, 1, 2])
def test_times_that_are_coarse_or_missing(log, days):
    log = log.drop_duplicates(["user", "item"])
    ages = log["item"].str[1:].astype(int) % (days or 1)
    log = log.assign(time=1_700_000_000 - ages * 86_400) if days else log.drop(columns="time")
    expected = (0.02 + 0.98 * 0.5**ages).groupby(log["item"]).sum()
    np.testing.assert_allclose(scores_for_a_stranger(mpirank.Popular().fit(log)), expected, 1e-3)


def test_the_times_are_freed_before_training(log, monkeypatch):
    def recent_users(comm, dataset):
        times.append(weakref.ref(dataset.pairs.times))

    def steps(self):
        times.append(times[0]())
        return iter(())

    times = []
    monkeypatch.setattr(train, "recent_users", recent_users)
    monkeypatch.setattr(PopularTrainer, "steps", steps)
    mpirank.Popular().fit(log)
    assert times[1] is None


def test_since_counts_those_who_came_back_too(log):
    late = log[pd.to_datetime(log["time"], unit="s") >= "2024-11-01"]
    model = mpirank.Popular(since="2024-11-01").fit(log, ranks=3)
    expected = late.groupby("item")["user"].nunique().reindex(model.item_ids_, fill_value=0)
    assert list(model.item_factors_[:, 0]) == list(scores_for_a_stranger(model)) == list(expected)
    with pytest.raises(mpirank.InputError, match="no column of times"):
        mpirank.Popular(since="2024-11-01").fit(mpirank.prepare(log.drop(columns="time")))


@pytest.mark.parametrize("merged", [0, 1])
def test_since_says_that_format_1_lacks_later_events(tmp_path, caplog, merged):
    old = shutil.copy(Path(__file__).parents[1] / "formats" / "1" / "data.h5", tmp_path)
    with h5py.File(old, "r+") as file:
        file.attrs["metadata"] = file.attrs["metadata"].replace('"merged": 0', f'"merged": {merged}')
    mpirank.Popular(since="1970-01-01").fit(old)
    assert ("users who came back" in caplog.text) == merged
