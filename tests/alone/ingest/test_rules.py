"""What is dropped and merged, in memory and when spilling."""

import logging
from collections import Counter

import numpy as np
import pytest

from mpirank.comm.threads import alone, on_threads
from mpirank.errors import InputError
from mpirank.ingest.assemble import merging
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.formats import text_files
from mpirank.ingest.options import ReadOptions
from mpirank.operations.data import prepare_file
from mpirank.storage.datasets import load_dataset
from tests.alone.ingest.reading import by_pair, contents, read
from tests.support import run_mpirank


def random_log(seed=0, rows=6000):
    draw = np.random.default_rng(seed)
    users, items = (draw.random((2, rows)) ** 3 * [[900], [500]]).astype(int)
    cells = zip(users, items, 10 ** draw.uniform(-9, 9, rows), draw.integers(1, 10**9, rows), strict=True)
    return [f"{user},i{item},{value},{time}\n" for user, item, value, time in cells]


def prepared(path, ranks=1, **options):
    output = path.with_name("data.h5")
    on_threads(ranks, lambda comm: prepare_file(comm, [path], ReadOptions.checked(options), output))
    return load_dataset(alone(), output)


def test_rows_are_filtered_before_they_merge_and_each_rule_is_counted(write):
    rows = [
        "a,x,3,20",
        "a,x,4,10",
        "a,x,1,5",
        "a,x,-9,1",
        "b,y,2,1",
        "b,y,2,1",
        " ,x,5,1",
        "c,,5,1",
        "c,z,0,1",
    ]
    found = read(write("\n".join(rows)), 2, need_time=True, min_value=3)
    assert (by_pair(found), by_pair(found, "times")) == ({("a", "x"): 7}, {("a", "x"): 10 * 10**6})
    assert (len(found.users), len(found.items)) == (1, 1)
    dropped = {"no_user": 1, "no_item": 1, "no_value": 0, "zero": 0, "outside_core": 0}
    assert found.origin["counts"] == {
        "rows": 9,
        "likes": 2,
        "dislikes": 5,
        "merged": 1,
        "pairs": 1,
        **dropped,
    }
    assert by_pair(found.aside["dislikes"]) == {("a", "x"): -8, ("b", "y"): 4, ("c", "z"): 0}


@pytest.mark.parametrize(
    ("column", "ratings", "options", "liked"),
    [
        ("rating", [1, 2, 2.5, 5], {}, [2.5, 5]),
        ("Book-Rating", [0, 4, 5, 10], {}, [5, 10]),
        ("stars", [1, "", 5], {}, [1, 5]),
        ("rating", [1, 2, 5], {"min_value": 0}, [1, 2, 5]),
        ("rating", [1, 3, 5], {"min_value": 4}, [5]),
        ("rating", [1, 2, 7], {}, [1, 2, 7]),
        ("quantity", [1, 2, 5], {}, [1, 2, 5]),
        ("quantity", [-1, 2], {}, [2]),
    ],
)
def test_which_values_are_likes(write, column, ratings, options, liked):
    found = read(
        write(f"user,item,{column}\n" + "".join(f"a,{n},{x}\n" for n, x in enumerate(ratings))), 2, **options
    )
    assert list(by_pair(found).values()) == liked
    assert sum(len(part.pairs) for part in found.aside.values()) == len(ratings) - len(liked)


@pytest.mark.parametrize(
    ("weights", "liked"),
    [
        (None, {"view": 2, "addToCart": 2, "purchase": 2, "return_visit": 2, "": 2}),
        (
            {"View": 0, "addtocart": 3, "refund": 1},
            {"addToCart": 6, "purchase": 2, "return_visit": 2, "": 2, "refund": 2},
        ),
    ],
)
def test_kinds_of_event(write, caplog, weights, liked):
    rejecting = {
        "dislike",
        "removeFromCart",
        "Product Removed",
        "refund",
        "thumbs_down",
        "Order Cancelled",
        "unlike",
    }
    kinds = [*rejecting, "view", "addToCart", "purchase", "return_visit", "", "impression"]
    caplog.set_level(logging.INFO, "mpirank")
    found = read(
        write("user,item,event_type,quantity\n" + "".join(f"a,i{kind},{kind},2\n" for kind in kinds)),
        2,
        event_weights=weights,
    )
    assert by_pair(found) == {("a", f"i{kind}"): value for kind, value in liked.items()}
    assert {item[1:] for _, item in by_pair(found.aside["dislikes"])} == rejecting - liked.keys()
    assert "'dislike' 1 (dislikes)" in caplog.text
    assert "'impression' 1 (dropped)" in caplog.text
    assert len(read(write("user,item,event\na,b,dislike\n"), event="none").pairs) == 1


def test_a_weight_for_a_kind_that_is_not_there_is_pointed_out(write, caplog):
    read(write("user,item,event\na,b,purchase\n"), event_weights="purchse=5")
    assert "'purchse', which no row here has" in caplog.text


@pytest.mark.parametrize(
    ("ids", "numeric"),
    [(["0", "9", "10", "100"], True), (["9", "9" * 19, "1" + "0" * 30], True), (["010", "10", "9"], False)],
)
def test_plain_numbers_sort_as_numbers(write, ids, numeric):
    found = read(write("user,item\n" + "".join(f"{user},x\n" for user in ids[::-1]) + "dropped,\n"), 2).users
    assert (found.local.to_pylist(), found.numeric) == (ids, numeric)


def test_the_order_of_rows_changes_no_bit_of_a_sum(write):
    rows = ["a,x,16777216\n", "a,x,1\n", *["a,x,1e-9\n"] * 4]
    assert by_pair(read(write("".join(rows)))) == by_pair(read(write("".join(rows[::-1]))))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("core", [{}, {"min_user_count": 4, "min_item_count": 5}])
def test_spilling_changes_nothing_and_leaves_nothing(write, tmp_path, monkeypatch, caplog, ranks, core):
    lines = random_log()
    expected = contents(read(write("".join(lines)), need_time=True, **core))
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 10_000)
    caplog.set_level(logging.INFO, "mpirank")
    assert contents(prepared(write("".join(lines[::-1])), ranks, memory_limit="64KB", **core)) == expected
    assert "after spilling" in caplog.text
    assert {path.name for path in tmp_path.iterdir()} == {"log.csv", "data.h5"}


@pytest.mark.parametrize("ranks", [1, 3])
def test_the_core_is_that_of_a_plain_loop(write, ranks):
    path = write("".join(random_log(rows=3000)))
    pairs, rounds = by_pair(read(path)), 0
    while True:
        users, items = map(Counter, zip(*pairs, strict=True))
        kept = {(u, i): value for (u, i), value in pairs.items() if users[u] >= 3 and items[i] >= 4}
        if kept == pairs:
            break
        pairs, rounds = kept, rounds + 1
    found = read(path, ranks, min_user_count=3, min_item_count=4)
    assert rounds > 2
    assert by_pair(found) == pairs
    assert (len(found.users), len(found.items)) == (len(users), len(items))


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_chain_that_unravels_link_by_link_takes_few_passes(write, monkeypatch, ranks):
    passes, look = [], SpillStore.look
    monkeypatch.setattr(
        SpillStore, "look", lambda *arguments: passes.append(arguments[1]) or look(*arguments)
    )
    chain = [f"u{n},i{n + step}\n" for n in range(500) for step in (0, 1)]
    found = read(write("".join([*chain, "a,x\na,y\nb,x\nb,y\n"])), ranks, min_user_count=2, min_item_count=2)
    assert sorted(by_pair(found)) == [("a", "x"), ("a", "y"), ("b", "x"), ("b", "y")]
    assert len(found.aside["outside_core"].pairs) == 1000
    assert 0 < passes.count(("likes", "runs")) <= 6 * ranks


def test_keys_too_wide_to_pack_still_sort():
    rows = {"keys": np.array([2**62, 5, 2**61, 0]), "values": np.arange(4)}
    merging._sort(rows, 63)
    assert (rows["keys"].tolist(), rows["values"].tolist()) == ([0, 5, 2**61, 2**62], [3, 1, 2, 0])


@pytest.mark.parametrize("date", ["01/02/2024", "soon"])
def test_prepare_leaves_out_doubtful_times_unless_they_were_asked_for(write, caplog, date):
    path = write(f"user,item,date\na,x,{date}\n")
    found = prepared(path, 2)
    assert found.pairs.times is None
    assert "--time-format" in found.origin["no_times"]
    assert found.origin["no_times"].partition(";")[0] in caplog.text
    with pytest.raises(InputError, match="--time-format"):
        prepared(path, 2, time="date")


def test_the_command(write, tmp_path):
    path = write("CustomerID;StockCode;Quantity\nJosé;x;2\n;y;1\n".encode("cp1252"))
    told = run_mpirank("prepare", path, "-o", tmp_path / "data.h5", "--encoding", "cp1252").stderr
    assert "user = 'CustomerID', item = 'StockCode', value = 'Quantity'" in told
    assert "dropped 1 with no user" in told
    assert by_pair(load_dataset(alone(), tmp_path / "data.h5")) == {("José", "x"): 2}
    assert "also an input" in run_mpirank("prepare", tmp_path / "*.csv", "-o", path, status=2).stderr
    assert (
        "--memory-limit must"
        in run_mpirank("prepare", path, "-o", "x", "--memory-limit", "1", status=2).stderr
    )
