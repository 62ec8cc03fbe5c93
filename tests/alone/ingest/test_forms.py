"""Any table of ids, written in any form, comes back as the same pairs."""

import csv
import gzip
import io
import json
import random
import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mpirank.errors import InputError
from mpirank.ingest.assemble import sharing
from mpirank.ingest.cells import vocabulary
from mpirank.ingest.formats import text_files
from tests.alone.ingest.reading import by_pair, contents, read

HEADER = ["user_id", "item_id", "weight", "timestamp"]
AWKWARD = [
    "007",
    "7",
    "7.0",
    "1e5",
    "NA",
    "null",
    "nan",
    "None",
    str(2**53 + 1),
    "-3",
    "#1",
    "用户",
    "Ж",
    "🙂",
]


def random_rows(seed, letters):
    draw = random.Random(seed)
    made_up = ["".join(draw.choices(letters, k=draw.randint(1, 20))).strip() or "x" for _ in range(25)]
    ids = AWKWARD + made_up
    return [
        [*draw.choices(ids, k=2), draw.randint(1, 10) / 2, draw.randrange(10**9, 2 * 10**9)]
        for _ in range(400)
    ]


def delimited(rows, delimiter=",", header=True, lineterminator="\n", **style):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator=lineterminator, **style)
    writer.writerows([HEADER] * header + rows)
    return text.getvalue()


def table(rows):
    return pa.table(dict(zip(HEADER, zip(*rows, strict=True), strict=True)))


def parquet(rows):
    pq.write_table(table(rows), file := io.BytesIO(), row_group_size=70)
    return file.getvalue()


def json_lines(rows):
    return "".join(json.dumps(dict(zip(HEADER, row, strict=True))) + "\n" for row in rows)


def joined(rows, delimiter):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


QUOTING_FORMS = {
    "csv": delimited,
    "tsv": lambda rows: delimited(rows, "\t"),
    "semicolons": lambda rows: delimited(rows, ";", quoting=csv.QUOTE_ALL),
    "no header": lambda rows: delimited(rows, header=False),
    "bom and crlf": lambda rows: "\ufeff" + delimited(rows, lineterminator="\r\n"),
    "bom, no header": lambda rows: "\ufeff" + delimited(rows, header=False),
    "cr": lambda rows: delimited(rows, lineterminator="\r"),
    "mixed line ends": lambda rows: delimited(rows[:99]) + delimited(rows[99:], ",", False, "\r\n"),
    "title": lambda rows: "Sales,,,\nExported on,2024-01-01\n\n" + delimited(rows),
    "empty rows": lambda rows: delimited(rows[:9]) + "\n,,,\n  \n" + delimited(rows[9:], header=False) + "\n",
    "no last line end": lambda rows: delimited(rows).rstrip("\n"),
    "padded": lambda rows: delimited([[f" {cell}  " for cell in row] for row in rows]),
    "decimal commas": lambda rows: delimited(
        [[u, i, str(v).replace(".", ","), t] for u, i, v, t in rows], ";"
    ),
    "milliseconds": lambda rows: delimited([[*row[:3], row[3] * 1000] for row in rows]),
    "gzip": lambda rows: gzip.compress(delimited(rows).encode()),
    "zstd": lambda rows: pa.compress(delimited(rows).encode(), "zstd", asbytes=True),
    "parquet": parquet,
    "json lines": json_lines,
    "json lines, bom, gzip": lambda rows: gzip.compress(json_lines(rows).encode("utf-8-sig")),
}
PLAIN_FORMS = {
    "colons": lambda rows: joined(rows, "::"),
    "spaces": lambda rows: joined(rows, " "),
    "aligned": lambda rows: joined([[f"{cell:>24}" for cell in row] for row in [HEADER, *rows]], " "),
    "bars": lambda rows: joined(rows, "|"),
}
PLAIN_LETTERS, ANY_LETTERS = "ab01é_-./'\\", "ab01é ,;\t\"'\\|:"
CASES = [(form, PLAIN_LETTERS) for form in QUOTING_FORMS | PLAIN_FORMS]
CASES += [(form, ANY_LETTERS) for form in QUOTING_FORMS]


def assert_holds(dataset, rows):
    sums, earliest = Counter(), {}
    for user, item, value, time in rows:
        sums[user, item] += value
        earliest[user, item] = min(time * 10**6, earliest.get((user, item), 2**63))
    assert by_pair(dataset) == sums
    assert by_pair(dataset, "times") == earliest
    assert list(by_pair(dataset)) == sorted(sums)


@pytest.mark.parametrize(("form", "letters"), CASES)
def test_every_form_gives_the_same_pairs(write, monkeypatch, form, letters):
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(sharing, "MIN_PART_BYTES", 100)
    for ranks in (1, 3):
        rows = random_rows(f"{form} {ranks}", letters)
        assert_holds(read(write((QUOTING_FORMS | PLAIN_FORMS)[form](rows)), ranks, need_time=True), rows)


@pytest.mark.parametrize("letters", [PLAIN_LETTERS, ANY_LETTERS])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "gb18030"])
def test_other_encodings_are_refused_until_named(write, encoding, letters):
    rows = random_rows(encoding, letters)
    path = write(delimited(rows).encode(encoding))
    with pytest.raises(InputError, match="--encoding"):
        read(path)
    assert_holds(read(path, need_time=True, encoding=encoding), rows)


@pytest.mark.parametrize(
    "convert",
    [
        lambda table: table,
        lambda table: table.combine_chunks().to_batches()[0],
        lambda table: table.to_pandas(),
        lambda table: table.to_pandas().astype({"user_id": "category", "item_id": object}),
        pl.from_arrow,
        lambda table: pl.from_arrow(table).cast({"user_id": pl.Categorical}),
    ],
)
def test_tables_in_memory(convert):
    rows = random_rows(0, ANY_LETTERS)
    assert_holds(read(convert(table(rows)), 2, need_time=True), rows)


def test_files_of_different_forms_and_column_orders_make_one_log(write, tmp_path):
    rows = random_rows(1, PLAIN_LETTERS)
    write(delimited(rows[:100]), "a.log")
    write(joined([row[::-1] for row in [HEADER, *rows[100:200]]], ";"), "b.log")
    write(parquet(rows[200:300]), "c.log")
    write(json_lines(rows[300:]), "d.log")
    write("", "empty.log")
    write(delimited([]), "header.log")
    assert_holds(read([tmp_path / "*.log", tmp_path / "a.log"], 3, need_time=True), rows)


@pytest.mark.parametrize(
    ("text", "delimiter"), [("\ufeffa 1  02\r\nb\n\n c\t1 \n", None), ("a,1,02\nb,,\nc,1,", ",")]
)
def test_lists(write, text, delimiter):
    found = by_pair(read(write(text), format="lists", delimiter=delimiter))
    assert found == {("a", "1"): 1, ("a", "02"): 1, ("c", "1"): 1}


def test_the_compiled_hash_table_agrees_with_arrows(write, monkeypatch):
    draw = random.Random(0)
    ids = ["".join(draw.choices("ab", k=draw.randint(0, 26))) for _ in range(3000)]
    path = write(joined([HEADER[:2], *(draw.choices(ids, k=2) for _ in range(9000))], ","))
    expected = contents(read(path))
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(vocabulary, "WORTH_COMPILING", 15_000)  # so that it takes over part of the way
    monkeypatch.setattr(vocabulary, "_STEP_ROWS", 300)
    assert contents(read(path)) == expected
    assert expected[0][0][0] == sorted(set(expected[0][0][0]))


@pytest.mark.parametrize(
    ("users", "expected", "integer"),
    [
        (np.array([10, 9, 2**53 + 1]), ["9", "10", str(2**53 + 1)], True),
        (np.array([3, 0, 3], np.uint8), ["0", "3"], True),
        ([10.0, np.nan, -9.0], ["-9", "10"], True),
        (pd.array([10, None, 9], "Int32"), ["9", "10"], True),
        (pd.Categorical([5, 5, None], categories=[4, 5]), ["5"], True),
        (np.array([1, 2, 2**63], np.uint64), ["1", "2", str(2**63)], False),
        (["10", "9", None], ["9", "10"], False),
    ],
)
def test_integer_columns_are_remembered(users, expected, integer):
    frame = pd.DataFrame({"user": users, "item": "x"})
    before = frame.copy()
    found = read(frame, 2).users
    assert (found.local.to_pylist(), found.integer) == (expected, integer)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize("users", [[1.0, 1.5], [1.0, 2.0**53], np.array([1, 2**24], np.float32), [1, np.inf]])
def test_floats_that_are_not_exact_integers_are_no_ids(users):
    with pytest.raises(InputError, match=r"row 2: the user .* is a float"):
        read(pd.DataFrame({"user": users, "item": "x"}))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (pd.DataFrame({"user": [1, "a"], "item": "x"}), "not of one type"),
        (pa.table({"user": [[1]], "item": ["x"]}), "must be text or an integer"),
        (pd.Series([1, 2]), "single column"),
        ({"user": [1]}, "not dict"),
        (pd.DataFrame(), "empty"),
    ],
)
def test_what_is_no_table_of_ids(source, message):
    with pytest.raises(InputError, match=message):
        read(source)


def test_a_small_log_loads_no_heavy_library(write):
    paths = [
        write('user,item,rating,date\n"a",1,"4,5",13/01/2024\n,2,1,\n'),
        write(parquet([[1.0, 2, 3, 4]]), "b"),
    ]
    script = """if True:
        import sys, pathlib
        from mpirank.comm.threads import alone
        from mpirank.ingest.assemble.logs import read_log
        from mpirank.ingest.options import ReadOptions
        from mpirank.ingest.purpose import Purpose
        read_log(alone(), list(map(pathlib.Path, sys.argv[1:])), ReadOptions(), Purpose("needed"))
        print({"pandas", "polars", "numba"} & set(sys.modules))"""
    assert subprocess.check_output([sys.executable, "-c", script, *paths], text=True) == "set()\n"
