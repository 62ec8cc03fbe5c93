"""Folders as Spark and Hive write them, and the types that Parquet and pandas have."""

import logging
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import mpirank
from tests.alone.ingest.reading import by_pair, read

DAY = 86_400 * 10**6


def put(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_a_folder_is_its_data_files(tmp_path):
    folder = tmp_path / "log.parquet"
    put(folder / "part-0.parquet", user=["a"], item=["x"])
    put(folder / "more" / "part-1.parquet", user=["b"], item=["y"])
    put(folder / "_temporary" / "part-2.parquet", user=["c"], item=["z"])
    for name in ("_SUCCESS", ".part-0.parquet.crc", "README.txt"):
        (folder / name).write_text("not a log")
    (folder / "more" / "back").symlink_to(folder)
    assert by_pair(read(folder, 2)) == {("a", "x"): 1, ("b", "y"): 1}


@pytest.mark.parametrize(
    "day", ["date=1970-01-0{}", "year=1970/month=1/day={}", "dt=1970-01-0{} 00%3A00%3A00"]
)
def test_partitions_supply_the_columns_that_files_lack(tmp_path, day):
    put(tmp_path / day.format(2) / "label=1" / "a.parquet", user=["a"], item=["x"])
    put(tmp_path / day.format(3) / "label=0" / "a.parquet", user=["a"], item=["y"])
    put(tmp_path / day.format(4) / "label=0" / "a.parquet", user=["a"], item=["z"], label=[2])
    found = read(tmp_path, 2, need_time=True)
    assert (by_pair(found), by_pair(found, "times")) == (
        {("a", "x"): 1, ("a", "z"): 2},
        {("a", "x"): DAY, ("a", "z"): 3 * DAY},
    )


def test_a_partition_gives_times_to_a_file_without_a_header(write, tmp_path):
    write("a,x\n", "date=1970-01-02/part-0.csv")
    assert by_pair(read(tmp_path, need_time=True), "times") == {("a", "x"): DAY}


def test_many_files_show_progress(write, tmp_path, caplog):
    for day in range(40):
        write(f"user,item\nu{day},x\n", f"{day}.csv")
    caplog.set_level(logging.INFO, "mpirank")
    assert len(read(tmp_path).pairs) == 40
    assert "read 20 of 40 files" in caplog.text


@pytest.mark.parametrize(
    ("ids", "kind", "texts"),
    [
        ([Decimal(0), Decimal(10)], pa.decimal128(38, 9), ["0", "10"]),
        ([Decimal("0.5"), Decimal(10)], pa.decimal128(9, 2), ["0.5", "10"]),
        ([UUID(int=1), UUID(int=2)], pa.uuid(), [str(UUID(int=1)), str(UUID(int=2))]),
        ([b"\x00\xff", b"ab"], pa.binary(), ["00ff", "ab"]),
        ([np.float32(3), np.float32(20)], pa.float32(), ["3", "20"]),
        (["one", "two\nlines"], pa.string(), ["one", "two\nlines"]),
    ],
    ids=["whole decimals", "decimals", "UUID", "bytes", "float32", "line break"],
)
def test_any_type_of_id_is_read_and_can_be_asked_for(tmp_path, ids, kind, texts):
    stored = pa.array([one.bytes if isinstance(one, UUID) else one for one in ids], kind)
    put(path := tmp_path / "log.parquet", user=stored, item=["x", "y"])
    for source in (path, pd.DataFrame({"user": ids, "item": ["x", "y"]})):
        assert read(source).users.local.to_pylist() == texts
        lists = mpirank.Popular().fit(source).recommend(ids[1:])
        assert (lists["item"].to_pylist(), lists["source"].to_pylist()) == (["x"], ["model"])


def test_the_fields_of_a_struct_are_columns(tmp_path):
    put(path := tmp_path / "log.parquet", user=["a"], properties=[{"sku": "x", "n": 3}])
    for source in (path, pq.read_table(path)):
        assert by_pair(read(source, value="properties.n")) == {("a", "x"): 3}


def test_what_groupby_gives():
    groups = pd.DataFrame({"user": list("aab"), "item": list("xxy"), "quantity": [1, 2, 4]}).groupby(
        ["user", "item"]
    )
    assert (
        by_pair(read(groups.sum()))
        == by_pair(read(groups["quantity"].sum()))
        == {("a", "x"): 3, ("b", "y"): 4}
    )
    assert by_pair(read(groups.size())) == {("a", "x"): 2, ("b", "y"): 1}


@pytest.mark.parametrize("name", ["transaction_timestamp", "happened"])
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_a_column_of_timestamps_is_found_by_its_type(name, convert):
    frame = pd.DataFrame({"user": ["a"], "item": ["x"], name: pd.to_datetime(["1970-01-02"])})
    assert by_pair(read(convert(frame), need_time=True), "times") == {("a", "x"): DAY}


def test_a_zone_may_be_a_z(write):
    path = write("user,item,time\na,x,1970-01-02T00:00:00Z\na,y,1970-01-02T02:00:00+0200\n")
    assert set(by_pair(read(path, need_time=True, time_format="%Y-%m-%dT%H:%M:%S%z"), "times").values()) == {
        DAY
    }


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_sparse_matrix_costs_by_its_entries(layout):
    """An array with an entry for each of these columns could not be made at all."""
    matrix = scipy.sparse.coo_array(([1, 1, 1], ([0, 0, 4], [7, 10**12, 7]))).asformat(layout)
    assert mpirank.Popular().fit(matrix).recommend(4)["item"].to_pylist() == [10**12]


@pytest.mark.parametrize(
    ("folder", "own", "day"),
    [
        ("day=1970-02-01", {}, 31),
        ("day=19700201", {}, 31),
        ("year=1970/month=2", {}, 31),
        ("year=1970/month=2/day=1970-02-03", {}, 33),
        ("year=1970/month=2", {"created_at": ["1970-02-05"]}, 35),
    ],
)
def test_a_partition_s_date_is_the_time_if_there_is_no_better(tmp_path, folder, own, day):
    put(tmp_path / folder / "a.parquet", user=["a"], item=["x"], **own)
    assert by_pair(read(tmp_path, need_time=True), "times") == {("a", "x"): day * DAY}


USER = UUID(int=10**30 + 0xAB)


@pytest.mark.parametrize(
    ("stored", "asked"), [(USER.bytes, USER), (USER.hex, str(USER).upper()), (USER, USER.bytes)]
)
def test_a_uuid_is_found_in_any_of_its_forms(stored, asked):
    model = mpirank.Popular().fit(pd.DataFrame({"user": [stored], "item": "x"}))
    assert model.recommend([asked], keep_seen=True)["source"].to_pylist() == ["model"]
