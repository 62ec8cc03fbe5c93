"""What every model must do, through the Python API with comm=, against brute force in numpy."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import mpirank
from mpirank.data import share
from tests.samples import all_rows, likes, whole

LIKED = likes(50, 150, 0.1).toarray() > 0
LIKED[7], LIKED[8] = True, np.arange(150) > 1  # one has seen everything, another all but two items
USERS, ITEMS = [f"user {index:02}" for index in range(50)], [f"é{index:03}" for index in range(150)]
ESTIMATORS = {
    "BPR": {"factors": 12, "epochs": 12},
    "ALS": {"factors": 5, "regularization": 2, "confidence": 4},
    "SVD": {"factors": 5},
    "Popular": {},
}


def shard(comm, pairs):
    """A user's rows are scattered over all ranks but the first."""
    own = pairs if comm.size == 1 else pairs[comm.rank - 1 :: comm.size - 1] if comm.rank else []
    return pa.table(
        {
            name: pa.array([pair[side] for pair in own], pa.string())
            for side, name in enumerate(["user", "item"])
        }
    )


@pytest.fixture(scope="module", params=ESTIMATORS)
def fitted(request, comm):
    kind = getattr(mpirank, request.param)
    pairs = [(USERS[user], ITEMS[item]) for user, item in np.argwhere(LIKED)]
    return kind(**ESTIMATORS[request.param]).fit(shard(comm, pairs), comm=comm.mpi)


@pytest.fixture(params=["fresh", "reloaded"])
def model(request, fitted, comm, folder, monkeypatch):
    if request.param == "fresh":
        return fitted
    monkeypatch.setattr(share, "_ENTRIES_A_BATCH", 100)
    fitted.save(folder / "model.h5")
    loaded = mpirank.load(folder / "model.h5", comm=comm.mpi)
    assert type(loaded) is type(fitted)
    np.testing.assert_array_equal(loaded.item_factors_, fitted.item_factors_)
    return loaded


def scores_of(comm, model):
    return whole(comm, model.user_factors_).astype(float) @ whole(comm, model.item_factors_).T


def lists_of(comm, table):
    lists = defaultdict(list)
    for row in all_rows(comm, table):
        asker, listed, rank, score = list(row.values())[:4]
        lists[asker].append((listed, score))
        assert rank == len(lists[asker])
    return lists


def check_list(found, scores, allowed, names, k):
    """The best k of those allowed. Only scores within rounding may swap, and equal ones go by index."""
    indexes = [names.index(name) for name, _ in found]
    assert len(set(indexes)) == len(indexes) == min(k, allowed.sum())
    assert allowed[indexes].all()
    np.testing.assert_allclose(scores[indexes], np.sort(scores[allowed])[::-1][:k], atol=1e-5)
    np.testing.assert_allclose([score for _, score in found], scores[indexes], atol=1e-5)
    assert found == sorted(found, key=lambda entry: (-entry[1], entry[0]))


def on_last_rank(comm, ids):
    return ids if comm.rank == comm.size - 1 else []


@pytest.mark.parametrize("k", [1, 10, 1000])
def test_recommend_for_everyone(comm, model, k):
    table = model.recommend(k=k)
    assert table.column_names == ["user", "item", "rank", "score"]
    lists, scores = lists_of(comm, table), scores_of(comm, model)
    for user, name in enumerate(USERS):
        check_list(lists[name], scores[user], ~LIKED[user], ITEMS, k)


@pytest.mark.parametrize("keep_seen", [False, True])
def test_filters_apply_before_the_cut(comm, model, keep_seen):
    asked, only, exclude = [USERS[user] for user in (30, 8, 7, 2)], ITEMS[:40:3], ITEMS[:20:2]
    table = model.recommend(
        on_last_rank(comm, asked), 8, only=only, exclude=on_last_rank(comm, exclude), keep_seen=keep_seen
    )
    lists, scores = lists_of(comm, table), scores_of(comm, model)
    assert list(lists) == [name for name in asked if name in lists]
    for name in asked:
        allowed = np.isin(ITEMS, only) & ~np.isin(ITEMS, exclude) & (keep_seen | ~LIKED[USERS.index(name)])
        check_list(lists[name], scores[USERS.index(name)], allowed, ITEMS, 8)


@pytest.mark.parametrize("side", ["items", "users"])
def test_similar(comm, model, side):
    names, vectors = (ITEMS, model.item_factors_) if side == "items" else (USERS, model.user_factors_)
    vectors, similar = whole(comm, vectors).astype(float), getattr(model, f"similar_{side}")
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    everything = lists_of(comm, similar(k=4))
    filtered = lists_of(
        comm, similar(on_last_rank(comm, [names[3], "nobody"]), 500, only=names[:20], exclude=names[5])
    )
    for index, name in enumerate(names):
        check_list(everything[name], units @ units[index], np.arange(len(names)) != index, names, 4)
    assert list(filtered) == [names[3]]
    check_list(
        filtered[names[3]],
        units @ units[3],
        np.isin(range(len(names)), [0, 1, 2, 4, *range(6, 20)]),
        names,
        500,
    )


def test_strangers_get_the_popularity_list_and_are_named(comm, model, caplog):
    table = model.recommend(on_last_rank(comm, ["nobody", USERS[0]]), 5, exclude=ITEMS[:70])
    check_list(lists_of(comm, table)["nobody"], LIKED.sum(axis=0), np.arange(150) >= 70, ITEMS, 5)
    assert [row["source"] for row in all_rows(comm, table)] == ["popular"] * 5 + ["model"] * 5
    assert ("`users` has 1 unknown id of 2" in caplog.text and "'nobody'" in caplog.text) == (comm.rank == 0)


def test_histories_fold_new_users_in_and_add_to_known_ones(comm, model):
    before = lists_of(comm, model.recommend(k=10))
    pairs = [(name, ITEMS[item]) for name in ("twin", USERS[4]) for item in np.flatnonzero(LIKED[4])]
    pairs += [("twin", "novelty"), ("lost", "novelty"), (USERS[5], before[USERS[5]][0][0])]
    items_before = model.item_factors_.copy()
    table = model.recommend(k=10, history=shard(comm, pairs))
    lists, sources = lists_of(comm, table), {row["user"]: row["source"] for row in all_rows(comm, table)}

    np.testing.assert_array_equal(model.item_factors_, items_before)
    personal = not isinstance(model, mpirank.Popular)
    folded = {"twin": "history", USERS[5]: "history"} if personal else {"twin": "popular", USERS[5]: "model"}
    assert sources == {"lost": "popular", USERS[4]: "model", **folded}
    assert lists[USERS[4]] == before[USERS[4]]
    assert before[USERS[5]][0][0] not in dict(lists[USERS[5]])
    assert not LIKED[5, [ITEMS.index(name) for name, _ in lists[USERS[5]]]].any()
    check_list(lists["lost"], LIKED.sum(axis=0), np.ones(150, bool), ITEMS, 10)
    if isinstance(model, mpirank.BPR):
        twin = [ITEMS.index(name) for name, _ in lists["twin"]]
        assert not LIKED[4, twin].any()
        assert scores_of(comm, model)[4, twin].mean() > np.quantile(
            scores_of(comm, model)[4, ~LIKED[4]], 0.75
        )
    elif isinstance(model, mpirank.ALS):
        items = whole(comm, model.item_factors_).astype(float)
        normal = items.T * np.where(LIKED[4], 4, 1) @ items + 2 * np.eye(5)
        check_list(lists["twin"], items @ np.linalg.solve(normal, 4 * LIKED[4] @ items), ~LIKED[4], ITEMS, 10)
    else:
        check_list(lists["twin"], scores_of(comm, model)[4], ~LIKED[4], ITEMS, 10)


def test_exported_vectors_give_the_scores(comm, model, folder):
    model.export(folder / "vectors")
    users, items = (
        pq.read_table(folder / "vectors" / f"{side}.parquet").to_pydict() for side in ("users", "items")
    )
    assert (users["id"], items["id"]) == (USERS, ITEMS)
    np.testing.assert_allclose(
        np.array(users["vector"]) @ np.array(items["vector"]).T, scores_of(comm, model)
    )


def test_a_bad_id_on_one_rank_is_refused_on_all(comm, fitted):
    with pytest.raises(mpirank.InputError, match="string or an integer"):
        fitted.recommend(on_last_rank(comm, [1.5]))


@pytest.mark.parametrize("other_rows", [0, 1])
def test_a_user_with_only_returns_gets_the_popularity_list(comm, fitted, other_rows):
    history = pa.table({"user": ["returner", USERS[0]], "item": ITEMS[:2], "quantity": [-1, 1]})[
        : 1 + other_rows
    ]
    lists = lists_of(comm, fitted.recommend(history=history[: 9 * (comm.rank == 0)], k=4))
    assert len(lists) == 1 + other_rows
    check_list(lists["returner"], LIKED.sum(axis=0), np.ones(150, bool), ITEMS, 4)
