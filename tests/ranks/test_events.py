"""Events and dislikes, from a log through splits and files to lists, against plain pandas."""

import numpy as np
import pandas as pd
import pytest

import mpirank
from mpirank.comm.threads import alone
from mpirank.data.events import events_of
from mpirank.methods import METHODS
from mpirank.storage.datasets import load_dataset
from tests.alone.ingest.reading import contents, joined_shares
from tests.samples import all_rows, uneven_rows

RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": [f"u{n}" for n in RANDOM.integers(60, size=1500)],
        "item": [f"i{n}" for n in RANDOM.integers(40, size=1500)],
        "rating": RANDOM.integers(1, 6, 1500),
        "time": pd.to_datetime(RANDOM.integers(100, size=1500), unit="D", origin="2024-01-01"),
    }
)
LOG.loc[:2, ["user", "rating"]] = "grump", 1
CUT = pd.Timestamp("2024-03-01")


def prepared(comm, log=LOG, **options):
    return mpirank.prepare(uneven_rows(comm, log), comm=comm.mpi, **options)


def rows_of(log):
    return sorted(
        zip(log["user"], log["item"], log["rating"], log["time"].dt.as_unit("us").astype(int), strict=True)
    )


def events_in(comm, data, kind=None):
    dataset = data._dataset.aside.get(kind) if kind else data._dataset
    if dataset is None:
        return []
    events = events_of(dataset.pairs)
    users, items = (
        np.array(dataset.users.local.to_pylist())[events.users()],
        dataset.items.texts(comm, events.items),
    )
    own = list(
        zip(users.tolist(), items.to_pylist(), events.values.tolist(), events.times.tolist(), strict=True)
    )
    return sorted(row for part in comm.allgather(own) for row in part)


def pairs_in(rows):
    return {row[:2] for row in rows}


LIKES, DISLIKES = rows_of(LOG[LOG["rating"] >= 3]), rows_of(LOG[LOG["rating"] < 3])


@pytest.mark.parametrize("name", ["data.h5", "data.parquet"])
def test_every_event_is_kept_in_a_file(comm, folder, name):
    prepared(comm).save(folder / name)
    data = mpirank.prepare(folder / name, comm=comm.mpi)
    assert events_in(comm, data) == LIKES
    assert [
        row[:2] + row[3:]
        for row in sorted(events_in(comm, data, "dislikes"), key=lambda row: row[:2] + row[3:])
    ] == sorted(row[:2] + row[3:] for row in DISLIKES)
    assert (data.info()["interactions"], data.info()["users"]) == (len(pairs_in(LIKES)), 60)


def test_a_split_by_time_leaves_later_events_out_of_training(comm):
    training, test = mpirank.split(prepared(comm), at=CUT, comm=comm.mpi)
    earlier = [row for row in LIKES if row[3] < CUT.value // 1000]
    assert events_in(comm, training) == earlier
    assert events_in(comm, training, "dislikes") == [row for row in DISLIKES if row[3] < CUT.value // 1000]
    assert events_in(comm, test) == [row for row in LIKES if row[:2] not in pairs_in(earlier)]
    assert comm.total(float(training._dataset.pairs.values.sum())) == sum(row[2] for row in earlier)
    assert not events_in(comm, test, "dislikes")


def test_a_split_by_last_leaves_out_what_a_user_did_afterwards(comm):
    training, test = mpirank.split(prepared(comm), by="last", fraction=0.3, comm=comm.mpi)
    starts = pd.DataFrame(events_in(comm, test)).groupby(0)[3].min()
    kept = events_in(comm, training) + events_in(comm, training, "dislikes")
    assert all(time <= starts.get(user, time) for user, _, _, time in kept)
    tested = pairs_in(events_in(comm, test))
    assert events_in(comm, training) == [
        row for row in LIKES if row[:2] not in tested and row[3] <= starts[row[0]]
    ]


@pytest.mark.parametrize("by", ["random", "last", "users"])
def test_dislikes_are_dealt_alike_on_any_ranks_and_never_bar_a_target(comm, by):
    parts = mpirank.split(prepared(comm), by=by, comm=comm.mpi)
    dealt = [events_in(comm, part, "dislikes") for part in parts]
    assert dealt == [events_in(alone(), part, "dislikes") for part in mpirank.split(LOG, by=by)]
    only_disliked, kept = (
        pairs_in(DISLIKES) - pairs_in(LIKES),
        pairs_in(row for part in dealt for row in part),
    )
    assert kept <= only_disliked
    assert 0.7 < len(kept) / len(only_disliked) < 1
    assert not dealt[1]
    if by == "users":
        assert {row[0] for row in dealt[2]} <= {row[0] for row in events_in(comm, parts[2])}


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_a_disliked_item_is_never_listed_unless_it_is_liked_too(comm, folder, method):
    def listed(*users, **options):
        table = model.recommend(*(users if comm.rank == 0 else [[]] * len(users)), k=40, **options)
        return {(row["user"], row["item"]) for row in all_rows(comm, table)}

    getattr(mpirank, method.estimator)().fit(prepared(comm), comm=comm.mpi).save(folder / "model.h5")
    model, barred = mpirank.load(folder / "model.h5", comm=comm.mpi), pairs_in(DISLIKES) - pairs_in(LIKES)
    everything = {(user, f"i{item}") for user in LOG["user"] for item in range(40)}
    assert listed(["grump", "u7"]) == {
        pair for pair in everything - barred - pairs_in(LIKES) if pair[0] in ("grump", "u7")
    }
    everything -= {pair for pair in everything if pair[0] == "grump"}
    assert listed() == everything - barred - pairs_in(LIKES)
    assert listed(keep_seen=True) == everything - barred
    alone_model = mpirank.load(folder / "model.h5")
    assert alone_model.recommend("u7", k=40).equals(alone_model.recommend(("u7",), k=40))

    user, item = min(barred - {pair for pair in barred if pair[0] == "grump"})
    history = pd.DataFrame({"user": ["new", "new", user], "item": ["i1", "i2", item], "rating": [2, 4, 3]})
    found = listed(history=history[: 3 * (comm.rank == 0)], keep_seen=True)
    assert (("new", "i1") in found, ("new", "i2") in found, (user, item) in found) == (False, True, True)


@pytest.mark.parametrize(
    "options", [{}, {"min_value": 4}, {"min_user_count": 7, "min_item_count": 10}], ids=str
)
def test_a_data_set_and_a_new_log_give_what_all_the_rows_give(comm, folder, options):
    log = LOG.astype({"rating": float}).assign(time=LOG["time"].dt.strftime("%d/%m/%Y"))
    log.loc[5:9, "rating"], log.loc[10:12, "user"] = np.nan, None
    log.loc[1400:, "time"] = "01/02/2024"  # alone, this could be in January

    def write():
        for name, rows in ("a", log[:1200]), ("b", log[1200:1400]), ("c", log[1400:]):
            rows.to_csv(folder / f"{name}.csv", index=False)

    def prepare(names, output, **options):
        mpirank.prepare([folder / name for name in names.split()], folder / output, comm=comm.mpi, **options)
        return joined_shares(comm.allgather(load_dataset(comm, folder / output)))

    comm.on_first(write)
    expected = prepare("a.csv b.csv c.csv", "all.h5", **options)
    prepare("a.csv", "1.h5", **options)
    prepare("1.h5 b.csv", "2.h5", memory_limit="64KB")
    for found in prepare("2.h5 c.csv", "3.h5"), prepare("3.h5 a.csv c.csv", "again.h5"):
        assert contents(found) == contents(expected)
        assert found.origin == expected.origin
    assert expected.pairs.times is not None
    assert len(expected.aside) == 1 + (len(options) == 2)


def test_data_in_memory_takes_new_rows(comm):
    both = mpirank.prepare([prepared(comm, LOG[:900]), uneven_rows(comm, LOG[900:])], comm=comm.mpi)
    assert (events_in(comm, both), events_in(comm, both, "dislikes")) == (LIKES, DISLIKES)


def test_an_id_in_another_spelling_finds_its_one_match(comm):
    users = ["17850.0", "0042", "9", "07", "007", "x"]
    log = pd.DataFrame({"user": users, "item": ["01", "02", "03", "04", "05", "06"]})
    model = mpirank.Popular().fit(uneven_rows(comm, log), comm=comm.mpi)

    def unlisted(user, **options):
        rows = all_rows(comm, model.recommend([user, "x"] if comm.rank == comm.size - 1 else [], **options))
        return set(log["item"]) - {row["item"] for row in rows if row["user"] != "x"}

    assert [unlisted(user) for user in (17850, "42.0", "009", "8")] == [{"01"}, {"02"}, {"03"}, set()]
    assert unlisted("9", exclude=[5]) == {"03", "05"}
    with pytest.raises(mpirank.InputError, match=r"'7' is unknown, and several"):
        unlisted(7)
