"""A model reads test data and histories as its training data was read."""

import logging

import pandas as pd
import pytest

import mpirank
from tests.samples import likes
from tests.support import run_mpirank

MATRIX = likes(80, 40)
LOG = pd.DataFrame(dict(zip(("who", "what"), MATRIX.nonzero(), strict=True)))
TRAIN, TEST = LOG[LOG.index % 4 > 0], LOG[LOG.index % 4 == 0]


def as_lists(log):
    return "".join(f"{user} {' '.join(map(str, items))}\n" for user, items in log.groupby("who")["what"])


def with_rejected(log, **columns):
    """Each row, and the same user's rejection of the next item."""
    rejected = log.assign(what=log["what"] + 1, **{name: pair[1] for name, pair in columns.items()})
    rows = pd.concat([log.assign(**{name: pair[0] for name, pair in columns.items()}), rejected])
    return rows.rename(columns={"who": "user", "what": "item"}).to_csv(index=False)


FORMS = {
    "two user columns": (
        lambda log: log.assign(user=79 - log["who"]).to_csv(index=False),
        {"user": "who", "item": "what"},
    ),
    "lists": (as_lists, {"format": "lists"}),
    "positions": (lambda log: log[["what", "who"]].to_csv(index=False, header=False), {"user": 2, "item": 1}),
    "encoding": (
        lambda log: log.assign(é=1).to_csv(index=False).encode("utf-16"),
        {"user": "who", "item": "what", "encoding": "utf-16"},
    ),
    "no values": (
        lambda log: log.assign(score=-1).to_csv(index=False),
        {"user": "who", "item": "what", "value": "none"},
    ),
    "min value": (lambda log: with_rejected(log, plays=(9, 2)), {"min_value": 3}),
    "weights": (lambda log: with_rejected(log, event=("buy", "view")), {"event_weights": {"view": 0}}),
}


@pytest.mark.parametrize(("write", "options"), FORMS.values(), ids=FORMS)
def test_test_data_needs_no_options(tmp_path, caplog, write, options):
    for name, log in ("train", TRAIN), ("test", TEST):
        (tmp_path / name).write_bytes(text if isinstance(text := write(log), bytes) else text.encode())
    mpirank.SVD(factors=2).fit(tmp_path / "train", **options).save(tmp_path / "model.h5")
    model = mpirank.load(tmp_path / "model.h5")
    figures = model.evaluate(tmp_path / "test")
    assert figures["test_pairs"] + figures["seen_pairs_dropped"] == len(TEST)
    # The same pairs as `split` writes them, and as a plain table.
    mpirank.prepare(TEST, user="who", item="what").save(tmp_path / "test.csv")
    assert (
        figures
        == model.evaluate(tmp_path / "test.csv")
        == model.evaluate(TEST.set_axis(["user", "item"], axis=1))
    )
    assert "other rules" not in caplog.text


def test_a_history_s_ratings_are_on_the_scale_of_the_training_data():
    model = mpirank.Popular().fit(
        pd.DataFrame({"user": [1, 2, 2], "item": list("xxy"), "rating": [10, 7, 9]})
    )
    history = pd.DataFrame({"user": [3], "item": ["x"], "rating": [4]})
    assert model.recommend(history=history, keep_seen=True)["item"].to_pylist() == ["y"]
    assert model.recommend(history=history, keep_seen=True, min_value=1)["item"].to_pylist() == ["x", "y"]


def test_ids_that_lost_their_zeros_are_matched(caplog):
    def named(log, form):
        return pd.DataFrame({"user": log["who"], "item": log["what"].map(form.format)})

    model = mpirank.SVD(factors=2).fit(named(TRAIN, "{:04}"))
    caplog.set_level(logging.INFO)
    for form in ("{}", "{}.0"):
        assert model.evaluate(named(TEST, form)) == model.evaluate(named(TEST, "{:04}"))
    assert "in another spelling, such as '0' for '0000'" in caplog.text


def test_a_user_in_another_spelling_keeps_their_dislikes_and_is_pointed_out_once(caplog):
    log = pd.DataFrame({"user": ["7.0", "7.0", "8.0", "8.0"], "item": list("xyyz"), "value": [1, -1, 1, 1]})
    model = mpirank.Popular().fit(log)
    caplog.set_level(logging.INFO)
    assert model.recommend(["7"])["item"].to_pylist() == ["z"]
    assert caplog.text.count("in another spelling") == 1


def test_two_spellings_in_the_test_data_stay_two_items():
    model = mpirank.Popular().fit(pd.DataFrame({"user": list("ab"), "item": ["1", "7"]}))
    figures = model.evaluate(pd.DataFrame({"user": "a", "item": ["7", "007"]}))
    assert (figures["recall@10"], figures["unknown_item_pairs"]) == (0.5, 1)


@pytest.mark.parametrize("given", [lambda same: same, mpirank.prepare, lambda data: mpirank.split(data)[1]])
def test_a_transposed_matrix_is_refused(given):
    with pytest.raises(mpirank.InputError, match=r"40 by 80, but the model's was 80 by 40"):
        mpirank.Popular().fit(MATRIX).evaluate(given(likes(80, 40, seed=1).T))


def test_a_start_from_a_model_whose_users_are_mostly_missing_says_so(caplog):
    earlier = mpirank.BPR(factors=8, epochs=2).fit(MATRIX)
    mpirank.BPR(epochs=2).fit(MATRIX[:70], init=earlier)
    assert "lacks" not in caplog.text
    mpirank.BPR(epochs=2).fit(MATRIX[:5], init=earlier)
    assert "lacks 75 of the earlier model's 80 users" in caplog.text


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ("user,item,event,date\nb,y,buy,2024-01-02\n", ["--event-weights", "buy=2"], "other --event-weights"),
        ("user,item,event\nb,y,buy\n", [], "no column of times"),
        ("user,item,rating,date\nb,y,1,2024-01-02\n", [], "has values"),
        ("user,item,event,date\na,x,buy,2024-01-01\nb,y,buy,2024-01-02\n", [], "its length has changed"),
    ],
)
def test_a_new_log_that_does_not_fit_the_data_set_is_refused(tmp_path, new, options, message):
    (tmp_path / "day.csv").write_text("user,item,event,date\na,x,buy,2024-01-01\n")
    mpirank.prepare(tmp_path / "day.csv", tmp_path / "data.h5")
    (tmp_path / "day.csv").write_text(new)
    assert (
        message
        in run_mpirank(
            "prepare", "data.h5", "day.csv", "-o", "new.h5", *options, status=2, cwd=tmp_path
        ).stderr
    )


def of_a_new_user(**columns):
    return pd.DataFrame({"user": "new", "item": ["x", "y"], **columns})


@pytest.mark.parametrize(("top", "ratings"), [(5, [1, 4]), (10, [4, 5])])
def test_a_table_from_split_keeps_the_scale_of_its_ratings(tmp_path, top, ratings):
    mpirank.prepare(of_a_new_user(rating=top).assign(user="a")).save(tmp_path / "train.csv")
    lists = (
        mpirank.Popular()
        .fit(tmp_path / "train.csv")
        .recommend(history=of_a_new_user(rating=ratings), keep_seen=True)
    )
    assert lists["item"].to_pylist() == ["y"]


def test_ratings_of_no_known_scale_are_refused():
    model = mpirank.Popular().fit(of_a_new_user().assign(user="a"))
    with pytest.raises(mpirank.InputError, match=r"scale of 'rating', whose highest is 4.*min_value="):
        model.evaluate(of_a_new_user(rating=[1, 4]))
    assert model.evaluate(of_a_new_user(rating=[1, 4]), min_value=3)["test_pairs"] == 1
    assert model.evaluate(of_a_new_user(rating=[1, 5]))["test_pairs"] == 1


@pytest.mark.parametrize(
    ("trained", "tested", "pairs"),
    [("plays", "count", 1), ("plays", "value", 1), ("value", "rating", 1), ("rating", "quantity", 2)],
)
def test_min_value_follows_a_measure_under_another_name(caplog, trained, tested, pairs):
    model = mpirank.Popular().fit(of_a_new_user(**{trained: 5}).assign(user="a"), min_value=4)
    assert model.evaluate(of_a_new_user(**{tested: [3, 4]}))["test_pairs"] == pairs
    assert ("is not applied" in caplog.text) == (pairs == 2)


def test_errors_name_what_python_needs(tmp_path):
    table, model = of_a_new_user(), mpirank.Popular().fit(MATRIX)
    (tmp_path / "log.csv").write_text('user,item,note\nu1,i1,"good\nu2,i2,fine"\n')
    for call, message in [
        (lambda: mpirank.prepare(tmp_path / "log.csv"), "Pass quotes=True if"),
        (lambda: mpirank.prepare([MATRIX, table]), "a sparse matrix cannot be in a list"),
        (lambda: model.recommend(titles={"One"}), "`titles` must be .* not set"),
        (lambda: mpirank.evaluate({"new": ["x"]}, table), "`lists` must be .* not dict"),
        (
            lambda: mpirank.prepare(pd.crosstab(table["user"], table["item"])),
            r"item=\. If it has a column for each",
        ),
    ]:
        with pytest.raises(mpirank.InputError, match=message):
            call()
