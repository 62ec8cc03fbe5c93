import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.validation import check_is_fitted

import mpirank
from mpirank.api.estimators import ESTIMATORS

FOLDS = KFold(2, shuffle=True, random_state=0)


@pytest.fixture(scope="module")
def events():
    """In order of user. Each user keeps to one of four groups of items."""
    random = np.random.default_rng(0)
    rows = [(user, 4 * item + user % 4) for user in range(100) for item in random.permutation(20)[:14]]
    return pd.DataFrame(rows, columns=["user", "item"])


@pytest.mark.parametrize("kind", ESTIMATORS.values())
def test_every_estimator_is_cross_validated_in_a_pipeline(kind, events):
    pipeline = make_pipeline(FunctionTransformer(lambda frame: frame[frame["item"] > 3]), kind())
    train, test = (events.iloc[rows].query("item > 3") for rows in next(FOLDS.split(events)))
    expected = kind().fit(train).evaluate(test)["ndcg@10"]
    assert cross_val_score(pipeline, events, cv=FOLDS, error_score="raise")[0] == expected
    with pytest.raises(NotFittedError):
        check_is_fitted(pipeline)
    check_is_fitted(pipeline.fit(train)[-1])


def test_a_search_finds_the_planted_groups_in_columns_of_any_name(events):
    search = GridSearchCV(mpirank.SVD(), {"factors": np.array([1, 4])}, cv=FOLDS, error_score="raise")
    search.fit(events.set_axis(["a", "b"], axis=1)[["b", "a"]], events["user"], user="a", item="b")
    assert search.best_estimator_.item_factors_.shape == (80, 4)
    assert clone(search.best_estimator_).get_params()["factors"] == 4


def test_folds_of_a_matrix_are_refused_even_when_their_shapes_agree(events):
    matrix = scipy.sparse.csr_array((np.ones(len(events)), (events["user"], events["item"])))
    with pytest.raises(mpirank.InputError, match="renumber the users"):
        cross_val_score(mpirank.Popular(), matrix, cv=2, error_score="raise")


def test_folds_of_whole_users_are_pointed_out(events, caplog):
    cross_val_score(mpirank.Popular(), events, cv=3)
    assert "shuffle the folds" in caplog.text


def test_data_in_the_place_of_y_is_refused(events):
    with pytest.raises(mpirank.InputError, match="did you mean valid="):
        mpirank.BPR().fit(events, events)
