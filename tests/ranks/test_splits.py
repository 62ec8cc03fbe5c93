from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest

from mpirank.comm.threads import alone
from mpirank.data import share
from mpirank.data.generator import generate
from mpirank.errors import InputError
from mpirank.evaluation.splits import split
from mpirank.methods.popular import PopularSettings
from mpirank.settings import LogRecipe, SplitRule
from mpirank.training.loop import train
from tests.samples import all_rows, dataset_of, likes, named_pairs, whole

DAY = 86_400 * 10**6


def timed(comm):
    """Over the first 20 days of 1970, with many ties."""
    dataset = dataset_of(comm, likes(50, 30, 0.12))
    users = dataset.pairs.users().astype(int) + dataset.users.share.start
    return replace(
        dataset, pairs=replace(dataset.pairs, times=(users * 7 + dataset.pairs.items * 3) % 20 * DAY)
    )


def parts(comm, **rule):
    return [named_pairs(comm, part) for part in split(comm, timed(comm), SplitRule(**rule)) if part]


def users_of(pairs):
    return Counter(user for user, _ in pairs)


@pytest.mark.parametrize("by", ["random", "time", "last", "users"])
def test_parts_share_no_pair_lose_none_and_do_not_depend_on_the_ranks(comm, by):
    found, everything = parts(comm, by=by), named_pairs(comm, timed(comm))
    assert sum(map(len, found)) == len(everything)
    assert {pair: rest for part in found for pair, rest in part.items()} == everything
    assert found == parts(alone(), by=by)
    assert (found == parts(comm, by=by, seed=1)) == (by == "time")


def test_a_random_split_takes_its_fraction_and_keeps_only_its_own_ids(comm):
    training, test = parts(comm, fraction=0.1)
    assert len(test) == round(0.1 * (len(training) + len(test)))
    dataset = split(comm, timed(comm), SplitRule(fraction=0.1)).test
    assert (len(dataset.users), len(dataset.items)) == (len(users_of(test)), len({item for _, item in test}))


def test_nothing_in_training_is_as_late_as_the_cut(comm, caplog):
    def times(**rule):
        return [[time for _, time in part.values()] for part in parts(comm, **rule)]

    training, test = times(by="time", fraction=0.25)
    assert max(training) < min(test) == sorted(training + test)[-round(0.25 * len(training + test))]
    with caplog.at_level("INFO"):
        training, test = times(at="1970-01-08T02:00+02:00")
    assert max(training) < min(test) == 7 * DAY
    assert ("cut at 1970-01-08T00:00:00+00:00" in caplog.text) == (comm.rank == 0)


@pytest.mark.parametrize("fraction", [None, 0.5])
def test_the_last_pairs_of_each_user(comm, fraction):
    training, test = parts(comm, by="last", fraction=fraction)
    for user, count in users_of([*training, *test]).items():
        earlier, later = (
            [time for (who, _), (_, time) in part.items() if who == user] for part in (training, test)
        )
        assert len(later) == (round(count / 2) if fraction else min(1, count - 1))
        assert all(max(earlier) <= time for time in later)


def test_held_out_users_are_whole_and_each_has_a_history(comm):
    training, test, history = parts(comm, by="users")
    assert users_of(test).keys() == users_of(history).keys()
    assert not users_of(test).keys() & users_of(training).keys()
    assert len(users_of(test)) == 10


def test_impossible_splits_say_why(comm):
    with pytest.raises(InputError, match=r"test set empty: the times run from 1970-01-01.* to 1970-01-20"):
        parts(comm, at="2000-01-01")
    with pytest.raises(InputError, match="not a date"):
        parts(comm, at="01/02/2000")
    with pytest.raises(InputError, match="no times"):
        split(comm, dataset_of(comm, likes(5, 5)), SplitRule(by="last"))


def test_recent_popularity(comm):
    model = train(comm, timed(comm), PopularSettings(since="1970-01-11"))
    recent = Counter(
        item for (_, item), (_, time) in named_pairs(comm, timed(comm)).items() if time >= 10 * DAY
    )
    assert whole(comm, model.item_vectors).ravel().tolist() == [recent[str(item)] for item in range(30)]
    with pytest.raises(InputError, match="no pair"):
        train(comm, timed(comm), PopularSettings(since="2000-01-01"))


@pytest.mark.parametrize("planted", [{}, {"trends": 0.5, "repeats": 0.4}])
def test_a_generated_log_does_not_depend_on_the_ranks(comm, monkeypatch, planted):
    recipe = LogRecipe(users=40, items=30, interactions=500, **planted)
    serial = pa.concat_tables(generate(alone(), recipe)).to_pylist()
    monkeypatch.setattr(share, "_ENTRIES_A_BATCH", 100)
    assert all_rows(comm, pa.concat_tables(generate(comm, recipe))) == serial
