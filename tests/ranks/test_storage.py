import csv
from dataclasses import replace

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mpirank.comm import base
from mpirank.comm.threads import alone, on_threads
from mpirank.data import share
from mpirank.data.hashing import fingerprint
from mpirank.errors import InputError
from mpirank.methods.popular import PopularSettings
from mpirank.operations.inputs import open_model
from mpirank.storage import hdf5
from mpirank.storage.claims import claiming
from mpirank.storage.datasets import load_dataset, read_dataset, save_dataset
from mpirank.storage.exports import save_data
from mpirank.storage.models import save_model
from mpirank.storage.reader import reading
from mpirank.storage.tables import write_table
from mpirank.training.loop import train
from tests.samples import dataset_of, likes, named_pairs


def on_first_rank(comm, work):
    comm.barrier()
    with comm.together():
        if comm.rank == 0:
            work()


@pytest.mark.parametrize("shape", [(40, 30), (1, 1), (2, 9)])
@pytest.mark.parametrize("piece_bytes", [2**30, 200])
def test_a_data_set_opens_on_any_number_of_ranks_and_in_plain_h5py(
    comm, folder, monkeypatch, shape, piece_bytes
):
    monkeypatch.setattr(base, "PIECE_BYTES", piece_bytes)
    matrix = likes(*shape) * 2.5
    dataset = dataset_of(comm, matrix)
    dataset = replace(dataset, pairs=replace(dataset.pairs, times=dataset.pairs.items.astype(np.int64) << 40))
    save_dataset(comm, path := folder / "a:b é.h5", dataset)

    expected = {(str(u), str(i)): (2.5, int(i) << 40) for u, i in zip(*matrix.nonzero(), strict=True)}
    loaded = load_dataset(comm, path)
    assert named_pairs(comm, loaded) == expected
    np.testing.assert_array_equal(loaded.users.share.bounds, dataset.users.share.bounds)
    for ranks in (1, 5):
        assert on_threads(ranks, lambda other: named_pairs(other, load_dataset(other, path)))[0] == expected
    assert fingerprint(comm, loaded) == fingerprint(alone(), load_dataset(alone(), path))
    with h5py.File(path, locking=False) as file:
        np.testing.assert_array_equal(file["pairs/offsets"], matrix.indptr)
        np.testing.assert_array_equal(file["pairs/items"], matrix.indices)
    assert list(folder.iterdir()) == [path]


def test_rows_are_written_and_read_past_2_to_the_31(comm, folder, monkeypatch):
    """In a file with a hole: only the rows near the offset take up room."""
    monkeypatch.setattr(hdf5, "_reserve", lambda *_: None)
    dataset, first = dataset_of(comm, likes(20, 10)), 2**31 - 5
    own = share.Share.of(comm, len(dataset.pairs))
    save_dataset(comm, small := folder / "small.h5", dataset)
    with reading(comm, small, "dataset") as file:
        arrays = {name: array[:] for name, array in file.arrays.items() if "/id_" in name}
        arrays["pairs/offsets"], metadata = file.arrays["pairs/offsets"][:] + first, file.metadata
    shapes = {name: (array.shape, array.dtype) for name, array in arrays.items()}
    shapes["pairs/items"] = ((first + own.total,), np.dtype(np.int32))
    with hdf5.create(comm, large := folder / "large.h5", "dataset", metadata, shapes) as write:
        for name, array in arrays.items():
            write(name, 0, array if comm.rank == 0 else array[:0])
        write("pairs/items", first + own.start, dataset.pairs.items)
    monkeypatch.setattr("mpirank.storage.datasets.check_memory", lambda *_: None)
    with reading(comm, large, "dataset") as file:
        assert named_pairs(comm, read_dataset(comm, file, [])) == named_pairs(comm, dataset)


def test_wrong_files_get_one_clear_line(comm, folder):
    dataset = dataset_of(comm, likes(40, 30))
    save_dataset(comm, folder / "data.h5", dataset)
    save_model(comm, folder / "model.h5", train(comm, dataset, PopularSettings()))

    def spoil():
        whole = (folder / "data.h5").read_bytes()
        (folder / "cut.h5").write_bytes(whole[:-100])
        (folder / "text.h5").write_text("user,item\n")
        h5py.File(folder / "foreign.h5", "w").close()
        for name in ("newer", "bad-item", "no-ids"):
            (folder / f"{name}.h5").write_bytes(whole)
        with h5py.File(folder / "newer.h5", "r+") as file:
            file.attrs["mpirank_format"] = 99
        with h5py.File(folder / "bad-item.h5", "r+") as file:
            file["pairs/items"][-1] = 30
        with h5py.File(folder / "no-ids.h5", "r+") as file:
            del file["users/id_bytes"]

    on_first_rank(comm, spoil)
    messages = {
        "cut": "is truncated",
        "text": "not a readable HDF5 file",
        "foreign": "not written by mpirank",
        "newer": "needs a newer mpirank",
        "bad-item": "is damaged",
        "no-ids": "is damaged",
        "model": "is a model, but a data set belongs here",
        "missing": "No such file",
    }
    for name, message in messages.items():
        with pytest.raises(InputError, match=f"{name}.h5.*{message}"):
            load_dataset(comm, folder / f"{name}.h5")
    with pytest.raises(InputError, match="is a data set, but a model belongs here"):
        open_model(comm, folder / "data.h5")


def test_an_output_is_never_an_input_or_another_output(comm, folder):
    on_first_rank(comm, lambda: ((folder / "log").touch(), (folder / "link").symlink_to(folder / "log")))
    with pytest.raises(InputError, match="also an input"):
        claiming(comm, [folder / "link"], [folder / "log"]).__enter__()
    with pytest.raises(InputError, match="another output"):
        claiming(comm, [folder / "new", folder / "new"]).__enter__()
    with pytest.raises(InputError, match="No such file"):
        claiming(comm, [folder / "nowhere" / "new"]).__enter__()


FORMULAS = ["=1+1", "+cmd|x", "-SUM(A1)", "@A(1)"]
PLAIN = ["-x9Q", "@ann", "+44", "a=b(", "007", "語", 'say "hi"', "a,b", "a\tb"]


def parts(comm):
    for batch in range(3):
        ids = [] if batch == 1 or comm.rank == 1 else PLAIN[: 6 + 2 * batch] + FORMULAS
        yield pa.table(
            {"id": pa.array(ids, pa.large_string()), "from": pa.array([comm.rank] * len(ids), pa.int64())}
        )


@pytest.mark.parametrize("suffix", ["csv", "tsv", "parquet"])
def test_tables_come_in_rank_order_and_only_text_files_defuse_formulas(comm, folder, caplog, suffix):
    write_table(comm, path := folder / f"out.{suffix}", parts(comm))
    rows = [row for part in comm.allgather(pa.concat_tables(parts(comm)).to_pylist()) for row in part]
    if suffix == "parquet":
        assert pq.read_table(path).to_pylist() == rows
        return
    with path.open(newline="", encoding="utf-8") as file:
        found = list(csv.reader(file, delimiter="," if suffix == "csv" else "\t"))
    assert found == [
        ["id", "from"],
        *(["'" * (row["id"] in FORMULAS) + row["id"], str(row["from"])] for row in rows),
    ]
    count = sum(row["id"] in FORMULAS for row in rows)
    assert (f"{count} cells" in caplog.text) == (comm.rank == 0)


def test_a_failed_write_leaves_the_older_file(comm, folder):
    def failing():
        yield from parts(comm)
        raise InputError("too late")

    on_first_rank(comm, lambda: (folder / "out.csv").write_text("older"))
    with pytest.raises(InputError, match="too late"):
        write_table(comm, folder / "out.csv", failing())
    comm.barrier()
    assert [path.read_text() for path in folder.iterdir()] == ["older"]


def test_a_data_set_is_written_as_a_log_in_bounded_batches(comm, folder, monkeypatch):
    monkeypatch.setattr(share, "_ENTRIES_A_BATCH", 50)
    matrix = likes(40, 30)
    save_data(comm, folder / "log.parquet", dataset_of(comm, matrix))
    table = pq.read_table(folder / "log.parquet")
    np.testing.assert_array_equal([table["user"], table["item"]], matrix.nonzero())
