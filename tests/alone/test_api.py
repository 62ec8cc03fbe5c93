import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import sklearn.base

import mpirank
from mpirank.comm.threads import alone, on_threads
from mpirank.data.generator import generate
from mpirank.settings import LogRecipe
from tests.samples import likes

MATRIX = likes(40, 30)
COLUMNS = dict(zip(("user_id", "item_id"), map(np.int64, MATRIX.nonzero()), strict=True))


def fit(events, **options):
    return mpirank.BPR(factors=8, epochs=4).fit(events, **options)


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow", "parquet", "shuffled"])
def test_every_kind_of_table_gives_the_model_of_the_matrix_with_integer_ids(kind, tmp_path):
    frame = pd.DataFrame(COLUMNS)
    frame.to_parquet(tmp_path / "log.parquet")
    events = {
        "pandas": frame,
        "polars": pl.DataFrame(COLUMNS),
        "arrow": pa.table(COLUMNS),
        "parquet": tmp_path / "log.parquet",
        "shuffled": frame.sample(frac=1, random_state=0),
    }[kind]
    lists = fit(events).recommend()
    assert lists.equals(fit(MATRIX).recommend())
    assert lists["user"].type == lists["item"].type == pa.int64()
    assert frame.equals(pd.DataFrame(COLUMNS))


@pytest.mark.parametrize("layout", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_in_any_sparse_format_stored_zeros_and_negatives_are_not_likes(layout):
    rows, columns = np.indices(MATRIX.shape).reshape(2, -1)
    values = np.where(MATRIX.toarray().ravel() > 0, 2, -(rows % 2))
    matrix = scipy.sparse.coo_matrix((values, (rows, columns))).asformat(layout)
    before = pickle.dumps(matrix)
    np.testing.assert_array_equal(fit(matrix).item_factors_, fit(MATRIX).item_factors_)
    assert (matrix != pickle.loads(before)).nnz == 0
    assert matrix.nnz == pickle.loads(before).nnz


def test_an_unsorted_matrix_with_repeats_is_left_as_it_is():
    matrix = scipy.sparse.csr_array((np.float32([1, 1, 1, 1]), [2, 0, 2, 1], [0, 3, 4]), (2, 5))
    model = mpirank.Popular().fit(matrix)
    assert (model.info()["interactions"], model.item_ids_.tolist()) == (3, [0, 1, 2])
    assert matrix.indices.tolist() == [2, 0, 2, 1]


def test_ids_in_any_container():
    model = fit(MATRIX)
    expected = model.recommend([7, 3], k=2)
    assert expected["user"].to_pylist() == [7, 7, 3, 3]
    for ids in (
        [7, 3, 7],
        np.array([7, 3]),
        pd.Series([7.0, 3.0]),
        pl.Series([7, 3]),
        pa.array([7, 3]),
        ("7", "3"),
    ):
        assert model.recommend(ids, k=2).equals(expected)
    assert model.recommend(7, k=2).equals(expected[:2])
    assert model.recommend(["7"], k=99).equals(model.recommend((7,), k=99))
    assert len(fit(scipy.sparse.csr_array(np.ones((2, 2)))).recommend(0)) == 0
    assert model.recommend([7, "0700"], k=1).select(["user", "source"]).to_pydict() == {
        "user": ["7", "0700"],
        "source": ["model", "popular"],
    }


def test_parameters_follow_scikit_learn():
    model = mpirank.BPR(factors=8, epochs=4)
    assert not hasattr(model, "item_factors_")
    assert model.fit(MATRIX) is model
    assert model.get_params()["negatives"] is None
    assert model.info()["settings"]["negatives"] >= 1
    twin = sklearn.base.clone(model).set_params(seed=1)
    assert twin.get_params() == model.get_params() | {"seed": 1}
    assert not hasattr(twin, "item_factors_")
    assert pickle.loads(pickle.dumps(model)).recommend().equals(model.recommend())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mpirank.BPR(factors=0).fit(MATRIX), "factors must be a whole number from 1 to 2048"),
        (lambda: mpirank.SVD(factors=10**6).fit(MATRIX), "from 1 to 2048"),
        (lambda: mpirank.BPR(learning_rate=float("nan")).fit(MATRIX), "learning_rate must be a number"),
        (lambda: mpirank.SVD(weighting="tfidf").fit(MATRIX), "pmi or none"),
        (lambda: mpirank.BPR().set_params(factor=3), "no parameter 'factor'"),
        (lambda: mpirank.BPR().recommend([1]), "not trained"),
        (lambda: fit(MATRIX, usr="a"), "unknown keyword 'usr'"),
        (lambda: fit(MATRIX, ranks=0), "ranks must be"),
        (lambda: fit(MATRIX * np.nan), "NaN"),
        (lambda: fit(-MATRIX), "no entry above 0"),
        (lambda: fit(MATRIX, valid=MATRIX, metric="auc"), "unknown metric"),
        (lambda: fit(MATRIX, init=mpirank.Popular().fit(MATRIX)), "init must be of the method bpr"),
        (lambda: fit(MATRIX).recommend([1], k=0), "k must be"),
        (lambda: mpirank.rsvd(np.eye(3), 1), "sparse matrix"),
        (lambda: mpirank.load("no such file.h5"), "No such file"),
    ],
)
def test_wrong_calls_raise_with_the_cause(call, message):
    with pytest.raises(mpirank.InputError, match=message):
        call()


def test_a_loaded_model_can_be_refitted_with_another_regularization(tmp_path):
    fit(MATRIX).save(tmp_path / "model.h5")
    model = mpirank.load(tmp_path / "model.h5").set_params(regularization=0.001).fit(MATRIX)
    assert model.info()["settings"]["user_regularization"] == 0.001


def test_a_model_is_not_saved_over_its_data(tmp_path):
    pd.DataFrame(COLUMNS).to_csv(log := tmp_path / "log.csv", index=False)
    with pytest.raises(mpirank.InputError, match="also an input"):
        fit(log).save(log)


def test_threads_as_ranks_validate_warm_start_and_decompose():
    earlier = fit(MATRIX, ranks=2)
    model = fit(MATRIX, ranks=3, init=earlier, valid=likes(40, 30, seed=1))
    assert model.info()["ranks"] == 3
    assert model.info()["validation"]["score"] == pytest.approx(
        model.evaluate(likes(40, 30, seed=1))["ndcg@10"]
    )
    assert np.corrcoef(model.item_factors_.ravel(), earlier.item_factors_.ravel())[0, 1] > 0.8
    u, s, vt = mpirank.rsvd(MATRIX, 30, ranks=3)
    np.testing.assert_allclose(u * s @ vt, MATRIX.toarray(), atol=1e-5)


def test_a_failing_thread_ends_the_others():
    def work(comm):
        if comm.rank == 1:
            raise ZeroDivisionError
        comm.exchange([], [(1, np.empty(1))]) if comm.rank else comm.allgather(0)

    with pytest.raises(ZeroDivisionError):
        on_threads(3, work)


def test_mpi_is_not_started_without_comm():
    script = """
import sys, mpirank
assert "numpy" not in sys.modules
import scipy.sparse
mpirank.BPR(factors=8).fit(scipy.sparse.eye_array(5), ranks=2).recommend()
assert "mpi4py.MPI" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=100)


@pytest.mark.parametrize(("skew", "items_share", "users_share"), [(0, 0.11, 0.1), (1, 0.52, 0.38)])
def test_the_generated_log_has_its_size_and_skew(skew, items_share, users_share):
    recipe = LogRecipe(users=6000, items=3500, interactions=575_000, skew=skew)
    log = pa.concat_tables(generate(alone(), recipe)).to_pandas()
    assert (len(log.drop_duplicates(["user", "item"])), log["user"].nunique()) == (575_000, 6000)
    assert log["item"].value_counts(normalize=True)[:350].sum() == pytest.approx(items_share, abs=0.03)
    assert log["user"].value_counts(normalize=True)[:600].sum() == pytest.approx(users_share, abs=0.03)


def test_the_rows_of_a_matrix_history_belong_to_the_users_named():
    model = mpirank.SVD().fit(MATRIX)
    rows = scipy.sparse.vstack([MATRIX[[5]], scipy.sparse.csr_array((1, 30))])
    lists = model.recommend([1000, 1001], k=3, history=rows).to_pydict()
    assert lists["item"][:3] == model.recommend(5, k=3)["item"].to_pylist()
    assert (lists["user"][::3], lists["source"][::3]) == ([1000, 1001], ["history", "popular"])
    with pytest.raises(mpirank.InputError, match="must name its rows"):
        model.recommend(history=MATRIX[[5]])


def test_ids_that_pandas_has_respelled_are_the_same_users(tmp_path):
    (log := tmp_path / "log.csv").write_text("user,item\n17850.0,a\n12583.0,b\n")
    model = fit(log)
    frame = pd.read_csv(log)
    assert model.recommend(17850)["source"].to_pylist() == ["model"]
    assert model.recommend(history=frame)["source"].to_pylist() == ["model"] * 2
    assert model.evaluate(frame.assign(item=["b", "a"]))["unknown_users"] == 0


def test_default_factors_leave_a_tiny_svd_something_to_say():
    assert np.abs(mpirank.SVD().fit(likes(6, 9, 0.5)).recommend(k=1)["score"]).max() > 0.1
