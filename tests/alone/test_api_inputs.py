"""What Python callers pass: lists of other tools, data sets, ids and dates."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest

import mpirank

TRAIN = pd.DataFrame(
    {"user": list("abbb"), "item": list("xxyz"), "rating": 5, "time": pd.date_range("2024-01-01", periods=4)}
)
TEST = pd.DataFrame({"user": "a", "item": ["y", "z"], "rating": [1, 4]})


def test_lists_are_scored_by_the_rules_of_their_history():
    model = mpirank.Popular().fit(TRAIN)
    figures = mpirank.evaluate(model.recommend(), TEST, history=TRAIN)
    assert (figures["test_pairs"], figures) == (1, model.evaluate(TEST))


@pytest.mark.parametrize("history", [None, TRAIN])
def test_lists_of_other_items_are_refused(history):
    with pytest.raises(mpirank.InputError, match="none of the test items"):
        mpirank.evaluate(pd.DataFrame({"user": ["a"], "item": "item y"}), TEST, history=history)


def test_lists_of_known_items_may_miss():
    assert mpirank.evaluate(pd.DataFrame({"user": ["a"], "item": "y"}), TEST, history=TRAIN)["recall@10"] == 0


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda data: pickle.loads(pickle.dumps(data))])
def test_a_data_set_can_be_copied(copied):
    data = mpirank.prepare(TRAIN)
    assert copied(data).info() == data.info()
    assert mpirank.Popular().fit(copied(data)).recommend("a")["item"].to_pylist() == ["y", "z"]


@pytest.mark.parametrize("at", ["2024-01-03", "2024-01-02T12:00:00.000000001"])
def test_a_date_may_be_numpy_s(at):
    assert mpirank.split(TRAIN, at=np.datetime64(at))[0].info()["interactions"] == 2


def test_spaces_around_an_id_are_ignored():
    model = mpirank.Popular().fit(TRAIN)
    assert model.recommend([" a", "b\n"]).equals(model.recommend(["a", "b"]))
    assert model.recommend(" a").equals(model.recommend("a"))


def test_no_table_is_saved_among_its_logs(tmp_path):
    TRAIN.to_csv(tmp_path / "log.csv", index=False)
    data = mpirank.prepare(tmp_path)
    with pytest.raises(mpirank.InputError, match="choose another folder"):
        data.save(tmp_path / "train.csv")
    (tmp_path / "log.csv").unlink()
    data.save(tmp_path / "data.h5")
