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


def test_two_spellings_in_the_test_data_stay_two_items():
    model = mpirank.Popular().fit(pd.DataFrame({"user": list("ab"), "item": ["1", "7"]}))
    figures = model.evaluate(pd.DataFrame({"user": "a", "item": ["7", "007"]}))
    assert (figures["recall@10"], figures["unknown_item_pairs"]) == (0.5, 1)


def test_a_transposed_matrix_is_refused():
    with pytest.raises(mpirank.InputError, match=r"40 by 80, but the model's was 80 by 40"):
        mpirank.Popular().fit(MATRIX).evaluate(likes(80, 40, seed=1).T)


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
