"""Each row of each log counts once, however logs and data sets are put together."""

import gzip

import pytest

import mpirank
from mpirank.errors import InputError
from tests.alone.ingest.reading import by_pair, read
from tests.support import run_mpirank

ROW = "user,item\na,x\n"
LONG = "user,item,count\n" + "".join(f"u{n},i{n % 7},1\n" for n in range(30_000))


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("folder", ["date=2024-01-0{}", "day{}"])
def test_the_same_bytes_in_another_folder_are_new_rows(write, tmp_path, folder, ranks):
    first = write(ROW, f"{folder.format(1)}/part-0.csv")
    data = mpirank.prepare(first, tmp_path / "data.h5")
    second = write(ROW, f"{folder.format(2)}/part-0.csv")
    assert by_pair(read([data, first], ranks)) == {("a", "x"): 1}
    assert by_pair(read([data, first, second], ranks)) == {("a", "x"): 2}
    if "=" in folder:
        assert by_pair(read([data, second.parent], ranks)) == {("a", "x"): 2}


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize("row", ["u7,i0,", "u14000,i0,", "u29995,i0,"])
def test_a_corrected_log_is_refused(write, tmp_path, row, ranks):
    data = mpirank.prepare(path := write(LONG), tmp_path / "data.h5")
    assert set(by_pair(read([data, path], ranks)).values()) == {1}
    with pytest.raises(InputError, match="its rows have changed"):
        read([data, write(LONG.replace(f"{row}1", f"{row}2"))], ranks)


def test_a_name_may_be_used_again_for_other_rows(write, tmp_path):
    data = mpirank.prepare(write(LONG), tmp_path / "data.h5")
    assert len(read([data, write(LONG.replace("\nu", "\nv"))]).pairs) == 60_000


def test_a_log_is_known_after_gzip(write, tmp_path):
    data = mpirank.prepare(write(LONG), tmp_path / "data.h5")
    assert set(by_pair(read([data, write(gzip.compress(LONG.encode()), "log.csv.gz")])).values()) == {1}
    assert len(read([data, write(gzip.compress(b"user,item,count\na,x,1\n"), "log.csv.gz")]).pairs) == 30_001


def test_two_data_sets_that_hold_one_log_are_refused(write, tmp_path):
    a, b = write(ROW, "a.csv"), write(ROW, "b.csv")
    of_a, of_b, of_both = (
        mpirank.prepare(logs, tmp_path / f"{n}.h5") for n, logs in enumerate([a, b, [a, b]])
    )
    assert by_pair(read([of_a, of_b])) == {("a", "x"): 2}
    with pytest.raises(InputError, match=r"0\.h5 and .*2\.h5 both hold a\.csv"):
        read([of_a, of_both], 2)


def test_backups_and_manifests_are_not_logs(write, tmp_path):
    for name in ("a.csv", "a.csv.bak", "a.csv~", "a.csv.orig"):
        write(ROW, name)
    write('{"entries": []}', "manifest.json")
    assert by_pair(read(tmp_path)) == {("a", "x"): 1}
    with pytest.raises(InputError, match=r"a\.csv\.bak seems to be a copy"):
        read(tmp_path / "a*")
    write(gzip.compress(ROW.encode()), "a.csv.gz")
    with pytest.raises(InputError, match=r"a\.csv\.gz seems to be a copy"):
        read(tmp_path)


def test_no_table_is_written_among_the_logs(write, tmp_path):
    write(LONG, "logs/a.csv")
    command = "split", "logs", "--train", "train.csv", "--test"
    assert "choose another folder" in run_mpirank(*command, "logs/t.csv", status=2, cwd=tmp_path).stderr
    run_mpirank(*command, "logs/t.h5", cwd=tmp_path)


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("old", "new"), [("0007", "7"), ("7", "7.0"), ("7.0", "007")])
def test_a_new_log_s_ids_are_matched_in_other_spellings(write, tmp_path, old, new, ranks):
    data = mpirank.prepare(write(f"user,item\n{old},{old}\n", "a.csv"), tmp_path / "data.h5")
    found = read([data, write(f"user,item\n{new},{new}\n8,{new}\n")], ranks)
    assert by_pair(found) == {(old, old): 2, ("8", old): 1}


def test_a_log_with_both_spellings_keeps_them_apart(write, tmp_path, caplog):
    data = mpirank.prepare(write("user,item\n007,x\n", "a.csv"), tmp_path / "data.h5")
    assert by_pair(read([data, write("user,item\n007,x\n7,x\n")], 2)) == {("007", "x"): 2, ("7", "x"): 1}
    assert "'7' and '007' are two users" in caplog.text
