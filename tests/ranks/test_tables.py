"""Every rank writes its own rows, and the file is what one writer would have made."""

import csv
import io
import itertools
from io import BytesIO

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mpirank import MpirankError
from mpirank.storage import tables, thrift
from mpirank.storage.lines import Lines
from mpirank.storage.tables import write_table

COUNT = 200
ODD = {3: 'say "hi"', 90: "a,b", 91: "a\tb", 150: "two\nlines", 151: "語"}
ROWS = pa.table(
    {
        "title": pa.array([ODD.get(row, f"t{row % 7}") for row in range(COUNT)], pa.large_string()),
        "rank": np.arange(COUNT),
        "score": np.arange(COUNT, dtype=np.float32) / 4 + 0.125,
        "because": pa.array([list(range(2 + row % 2)) for row in range(COUNT)], pa.large_list(pa.int64())),
    }
)


@pytest.fixture(autouse=True)
def in_small_pieces(monkeypatch):
    monkeypatch.setattr(tables, "_BYTES_AT_A_TIME", 700)


def batches_of(comm, seed, count=17):
    """Uneven runs of ROWS, some empty. The rank whose number is the seed has no rows, unless it is alone."""
    sizes = np.random.default_rng(seed).random((comm.size, count)) ** 2
    sizes[seed : seed + (comm.size > 1)] = 0
    cuts = np.append(0, (sizes.cumsum() / sizes.sum() * COUNT).round().astype(int))
    return [ROWS[start:stop] for start, stop in itertools.pairwise(cuts[comm.rank * count :][: count + 1])]


def as_text(delimiter):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n")
    writer.writerow(ROWS.column_names)
    for *cells, because in map(dict.values, ROWS.to_pylist()):
        writer.writerow([*cells, "|".join(map(str, because))])
    return text.getvalue().encode()


@pytest.mark.parametrize(
    ("seed", "name", "delimiter"), [(0, "a.csv", ","), (1, "a.tsv", "\t"), (9, "a.csv", ",")]
)
def test_text_has_the_same_bytes_however_the_rows_are_dealt(comm, folder, seed, name, delimiter):
    write_table(comm, folder / name, batches_of(comm, seed))
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {name: as_text(delimiter)}


def test_stdout_is_in_order(comm, capsysbinary):
    write_table(comm, None, batches_of(comm, 9))
    assert capsysbinary.readouterr().out == (as_text(",") if comm.rank == 0 else b"")


def test_a_quoted_cell_does_not_change_how_others_are_spelled():
    numbers = np.array([1e-7, 3e20, np.nan, -0.0, 1 / 3], np.float32)
    times = pa.array([0, 1, None, 10**15, -1], pa.timestamp("us"))
    table = pa.table({"id": pa.array(["a", "", None, "b", ","], pa.large_string()), "x": numbers, "t": times})
    lines = Lines(table.schema, ",")
    assert (
        lines.encode(table).to_pybytes().startswith(lines.encode(table[:4]).to_pybytes() + b'",",0.33333334,')
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_parquet_is_one_file_for_every_reader(comm, folder, seed):
    write_table(comm, path := folder / "a.parquet", batches := batches_of(comm, seed))
    sizes = [size for theirs in comm.allgather(list(map(len, batches))) for size in theirs if size]
    if comm.rank > 0:
        return
    assert pq.read_table(path).equals(ROWS)
    assert pl.read_parquet(path).to_dicts() == ROWS.to_pylist()
    assert pd.read_parquet(path)["title"].tolist() == ROWS["title"].to_pylist()
    found = duckdb.connect().execute("FROM read_parquet(?) WHERE rank >= 77", [str(path)]).fetchall()
    assert found == [tuple(row.values()) for row in ROWS[77:].to_pylist()]

    # Arrow's own writer, given the same row groups, makes the same pages and says the same of them.
    with pq.ParquetWriter(
        whole := BytesIO(), ROWS.schema, use_dictionary=["title", "rank"], write_page_index=False
    ) as writer:
        for start, stop in itertools.pairwise(np.cumsum([0, *sizes])):
            writer.write_table(ROWS[start:stop])
    ours, theirs = pq.read_metadata(path), pq.read_metadata(whole)
    assert ours.to_dict() | {"serialized_size": 0} == theirs.to_dict() | {"serialized_size": 0}
    footer = whole.getvalue()[-8 - theirs.serialized_size : -8]
    assert thrift.written(thrift.read(BytesIO(footer))) == footer


def test_parquet_without_rows_keeps_its_columns(comm, folder):
    write_table(comm, folder / "a.parquet", [ROWS[:0]])
    assert pq.read_table(folder / "a.parquet").equals(ROWS[:0])
    assert pl.read_parquet(folder / "a.parquet").columns == ROWS.column_names


def test_a_failure_on_the_last_rank_is_an_error_on_all(comm, folder, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    if comm.rank == comm.size - 1:
        monkeypatch.setattr(Lines, "encode", full)
    with pytest.raises(MpirankError, match=r"cannot write .*a\.csv: No space left"):
        write_table(comm, folder / "a.csv", batches_of(comm, 9))
    comm.barrier()
    assert not list(folder.iterdir())
