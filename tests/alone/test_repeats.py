"""--repeats in splits, metrics and searches, against pandas."""

import numpy as np
import pandas as pd
import pytest

import mpirank
from mpirank.comm.threads import on_threads
from mpirank.data.events import events_of
from mpirank.evaluation.splits import split
from mpirank.settings import SplitRule
from tests.support import run_mpirank

RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": RANDOM.integers(60, size=1500),
        "item": RANDOM.integers(40, size=1500),
        "time": 17 * 10**8 + 600 * RANDOM.permutation(1500),
    }
)


def rows_of(log):
    return sorted(log.itertuples(index=False, name=None))


def parts(ranks, **rule):
    """The events of the training set and of the test set."""
    data = mpirank.prepare(LOG)._dataset

    def events(comm, part):
        own = events_of(part.pairs)
        columns = (
            part.users.texts(comm, own.users() + part.users.share.start),
            part.items.texts(comm, own.items),
        )
        rows = zip(
            *(map(int, column.to_pylist()) for column in columns), (own.times // 10**6).tolist(), strict=True
        )
        return sorted(row for rows in comm.allgather(list(rows)) for row in rows)

    return on_threads(
        ranks,
        lambda comm: [
            events(comm, part) for part in split(comm, data.part(comm), SplitRule(repeats=True, **rule))[:2]
        ],
    )[0]


@pytest.mark.parametrize("ranks", [1, 3])
def test_every_event_is_on_the_side_that_its_time_says(ranks):
    for rule, late in (
        ({}, LOG.time >= LOG.time.nlargest(300).min()),
        ({"by": "last"}, LOG.time == LOG.groupby("user").time.transform("max")),
    ):
        assert parts(ranks, **rule) == [rows_of(LOG[~late]), rows_of(LOG[late])]


def test_at_random_a_fifth_of_the_events_is_held_out():
    training, test = parts(1, by="random")
    assert (len(test), sorted(training + test)) == (300, rows_of(LOG))
    assert {row[:2] for row in training} & {row[:2] for row in test}
    assert parts(3, by="random") == [training, test]


def test_an_item_bought_again_is_a_hit():
    training, test = mpirank.split(LOG, repeats=True)
    model = mpirank.SVD().fit(training)
    lists = model.recommend(keep_seen=True)
    wanted = LOG.nlargest(300, "time").groupby("user")["item"].agg(set)
    listed = lists.to_pandas().groupby("user")["item"].agg(set)
    recall = np.mean([len(items & listed[user]) / len(items) for user, items in wanted.items()])
    for figures in (
        model.evaluate(test, repeats=True),
        mpirank.evaluate(lists, test, history=training, repeats=True),
    ):
        assert (figures["recall@10"], figures["seen_pairs_dropped"]) == (pytest.approx(recall), 0)
    assert model.evaluate(test)["seen_pairs_dropped"] > 0


def test_a_test_set_without_them_is_refused():
    training, test = mpirank.split(LOG, "time")
    with pytest.raises(mpirank.InputError, match="split with repeats"):
        mpirank.Popular().fit(training).evaluate(test, repeats=True)


@pytest.mark.parametrize("method", ["svd", "blend"])
def test_a_search_scores_them(method, tmp_path):
    LOG.to_csv(tmp_path / "log.csv", index=False)
    run_mpirank("tune", method, "log.csv", "--repeats", "--trials", 1, "-o", "best.toml", cwd=tmp_path)
    run_mpirank("train", method, "log.csv", "--config", "best.toml", "-o", "model.h5", cwd=tmp_path)
    training, test = mpirank.split(LOG, fraction=0.1, repeats=True)
    settings = mpirank.load(tmp_path / "model.h5")
    assert getattr(settings, "repeats", True)
    score = settings.fit(training).evaluate(test, repeats=True)["ndcg@10"]
    assert f"ndcg@10 {score:.4f}" in (tmp_path / "best.toml").read_text()
