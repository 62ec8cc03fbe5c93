"""Time `mpirank prepare` against DuckDB, Polars and pandas, and measure its memory.

    python run/benchmarks/prepare.py FOLDER [--rows 20000000] [--ranks 1 2] [--log FILE | --uuids | --tenfold]
    python run/benchmarks/prepare.py FOLDER --shop DAILY_FILES

Each figure is the median over whole processes, run in turn, on as many cores as mpirank has ranks. Memory is what
cannot be paged out (RssAnon + RssShmem), sampled in the largest process. It needs Linux.

DuckDB and Polars read the log, number its ids, merge its repeats and write the pairs and the ids. Unlike mpirank they
need not sort either, keep the repeats' own rows, or wait for the disk. pandas makes a scipy matrix and writes nothing.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

# Each gets the log, a folder for its results, and the columns of the user, the item, and the rating or the time.
DUCKDB = """
import os, sys, duckdb
log, folder, user, item, third = sys.argv[1:]
merged = "sum(third)::FLOAT AS value" if third == "rating" else "count(*)::FLOAT AS value, min(third) AS time"
duckdb.sql(f'''
    SET enable_progress_bar = false; SET preserve_insertion_order = false;
    SET threads = {len(os.sched_getaffinity(0))};
    CREATE TABLE log AS SELECT "{user}" AS u, "{item}" AS i, "{third}" AS third FROM '{log}';
    CREATE TABLE users AS SELECT u, (row_number() OVER () - 1)::INT AS ui FROM (SELECT DISTINCT u FROM log);
    CREATE TABLE items AS SELECT i, (row_number() OVER () - 1)::INT AS ii FROM (SELECT DISTINCT i FROM log);
    COPY (SELECT ui, ii, {merged} FROM log JOIN users USING (u) JOIN items USING (i) GROUP BY ui, ii)
        TO '{folder}/pairs.parquet' (COMPRESSION uncompressed, DICTIONARY_SIZE_LIMIT 0);
    COPY users TO '{folder}/users.parquet' (COMPRESSION uncompressed);
    COPY items TO '{folder}/items.parquet' (COMPRESSION uncompressed)''')
"""
POLARS = """
import sys, polars as pl
log, folder, user, item, third = sys.argv[1:]
if log.endswith(".csv"):
    types = {name: pl.Categorical(pl.Categories(name)) for name in (user, item)}
    rows = pl.read_csv(log, schema_overrides=types | {third: pl.Float32})
else:
    rows = pl.read_parquet(log, columns=[user, item, third])
for name in user, item:
    ids = rows[name].unique()
    ids.to_frame().write_ipc(f"{folder}/{name}.arrow")
    if ids.dtype == pl.Categorical:
        rows = rows.with_columns(pl.col(name).to_physical())
    else:
        rows = rows.with_columns(pl.col(name).replace_strict(ids, pl.int_range(len(ids), dtype=pl.Int32, eager=True)))
key = pl.col(user).cast(pl.Int64) * 2**32 + pl.col(item)
merged = [pl.col(third).sum()] if third == "rating" else [pl.len(), pl.col(third).min()]
rows.lazy().group_by(key).agg(merged).sink_ipc(f"{folder}/pairs.arrow", compression="uncompressed")
"""
PANDAS = """
import sys, numpy, pandas, scipy.sparse
log = pandas.read_csv(sys.argv[1], {arguments})
users, items = (log[name].astype("category").cat.codes for name in ("user_id", "item_id"))
matrix = scipy.sparse.csr_matrix((log["rating"].to_numpy(numpy.float32), (users, items)))
print(matrix.nnz)
"""
PEERS = {
    "DuckDB": DUCKDB,
    "Polars": POLARS,
    "pandas-pyarrow": PANDAS.format(arguments="engine='pyarrow'"),
    "pandas-C": PANDAS.format(arguments="dtype={'rating': 'float32'}"),
}
SHOP_PEER = """
import glob, sys, pandas
columns = {"usecols": ["CustomerID", "StockCode", "Quantity", "InvoiceDate"], "parse_dates": ["InvoiceDate"]}
log = pandas.concat(pandas.read_csv(day, dtype={"StockCode": str}, **columns) for day in glob.glob(sys.argv[1] + "/*"))
likes = log[log["CustomerID"].notna() & (log["Quantity"] > 0)]
print(len(likes.groupby(["CustomerID", "StockCode"]).agg({"Quantity": "sum", "InvoiceDate": "min"})))
"""
WRITER = """
import sys, duckdb
duckdb.sql('SET enable_progress_bar = false')
duckdb.sql(f'''
    SELECT {sys.argv[3]} AS user_id,
           'sku-' || floor(pow(hash(-n - 1) % 1000003 / 1000003, 3) * 100000)::INT AS item_id,
           1 + n % 5 AS rating
    FROM range({int(sys.argv[2])}) AS rows(n)''').write_csv(sys.argv[1])
"""
USERS = {"log": "'user-' || hash(n) % 1000000", "uuids": "md5(n::TEXT)::UUID"}


def make_log(folder: Path, kind: str, rows: int) -> Path:
    """A million users or a UUID for each row, and 100,000 items, some far more popular than others, in no order."""
    path = folder / f"{kind}-{rows}.csv"
    if not path.exists():
        partial = path.with_suffix(".partial")
        subprocess.run([sys.executable, "-c", WRITER, partial, str(rows), USERS[kind]], check=True)
        partial.rename(path)
    return path


def held_megabytes(process: int) -> float:
    with suppress(OSError):  # it has just ended
        status = Path(f"/proc/{process}/status").read_text()
        return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) / 2**10
    return 0


def measure(command: list) -> tuple[float, float]:
    """Seconds, and the peak memory in MB of the largest process."""
    started, peak, polls = time.perf_counter(), 0.0, 0
    with tempfile.TemporaryFile("w+") as told, subprocess.Popen(command, stdout=told, stderr=told) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            if polls % 25 == 0:  # finding them is slow
                family = [root, *root.children(recursive=True)]
            peak, polls = max(peak, *(held_megabytes(one.pid) for one in family)), polls + 1
            time.sleep(0.01)
        seconds = time.perf_counter() - started
        if process.returncode:
            told.seek(0)
            sys.exit(told.read())
    return seconds, peak


def compare(commands: dict[str, list], repeats: int) -> None:
    runs = [[measure(command) for command in commands.values()] for _ in range(repeats)]
    for name, figures in zip(commands, zip(*runs, strict=True), strict=True):
        seconds, memory = map(statistics.median, zip(*figures, strict=True))
        print(f"{name:<50}{seconds:8.2f} s{memory:8,.0f} MB", flush=True)


def python_on(cores: int) -> list:
    return ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores])), sys.executable]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the logs, which are kept for the next run")
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2], help="memory is that of one rank")
    parser.add_argument("--memory-limit", default="1GB")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=["DuckDB", "Polars"])
    parser.add_argument("--uuids", action="store_true", help="give every row a user of its own, a UUID")
    parser.add_argument("--log", type=Path, help="a Parquet log with user, item and date, such as Decks")
    parser.add_argument("--tenfold", action="store_true", help="compare with ten times the rows, not peers")
    parser.add_argument("--shop", type=Path, help="a folder of Online Retail's daily files, to time instead")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)

    with tempfile.TemporaryDirectory(dir=options.folder) as results:
        prepare = ["-m", "mpirank", "prepare", "-o", Path(results, "prepared.h5")]
        if options.shop:
            scripts = {"mpirank": prepare, "pandas": ["-c", SHOP_PEER]}
            compare(
                {name: [sys.executable, *scripts[name], options.shop] for name in scripts}, options.repeats
            )
            return
        kind, sizes = (
            "uuids" if options.uuids else "log",
            [options.rows, 10 * options.rows][: 1 + options.tenfold],
        )
        logs = [options.log] if options.log else [make_log(options.folder, kind, rows) for rows in sizes]
        columns = ["user", "item", "date"] if options.log else ["user_id", "item_id", "rating"]
        commands = {}
        for ranks in options.ranks:
            for log in logs:
                ours = [*prepare, log, "--memory-limit", options.memory_limit, "-n", str(ranks)]
                commands[f"mpirank -n {ranks}, {log.name}"] = [*python_on(ranks), *ours]
            for name in () if options.tenfold else options.peers:
                commands[f"{name}, cores: {ranks}"] = [
                    *python_on(ranks),
                    "-c",
                    PEERS[name],
                    logs[0],
                    results,
                    *columns,
                ]
        if options.repeats > 1:
            measure(next(iter(commands.values())))  # fills the caches of compiled code and of the disk
        compare(commands, options.repeats)


if __name__ == "__main__":
    main()
