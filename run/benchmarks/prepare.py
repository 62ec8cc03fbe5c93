"""Time `mpirank prepare` against pandas, category codes and a scipy matrix, on a CSV with text ids.

    python run/benchmarks/prepare.py FOLDER [--rows 20000000] [--tenfold | --shop DAILY_FILES]

Each figure is the median over whole processes, run in turn. mpirank also writes its result to disk.
"""

import argparse
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

PEER = """
import sys, numpy, pandas, scipy.sparse
log = pandas.read_csv(sys.argv[1], {arguments})
users, items = (log[name].astype("category").cat.codes for name in ("user_id", "item_id"))
matrix = scipy.sparse.csr_matrix((log["rating"].to_numpy(numpy.float32), (users, items)))
print(matrix.nnz)
"""
PEERS = {
    "pandas, pyarrow engine": "engine='pyarrow'",
    "pandas, C engine": "dtype={'rating': 'float32'}",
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
    SELECT 'user-' || hash(n) % 1000000 AS user_id,
           'sku-' || floor(pow(hash(-n - 1) % 1000003 / 1000003, 3) * 100000)::INT AS item_id,
           1 + n % 5 AS rating
    FROM range({int(sys.argv[2])}) AS rows(n)''').write_csv(sys.argv[1])
"""


def make_log(folder: Path, rows: int) -> Path:
    """A million users and 100,000 items, some far more popular than others, in no order."""
    path = folder / f"log-{rows}.csv"
    if not path.exists():
        partial = path.with_suffix(".partial")
        # In a process of its own, since a child's peak memory starts from its parent's.
        subprocess.run([sys.executable, "-c", WRITER, partial, str(rows)], check=True)
        partial.rename(path)
    return path


def measure(command: list) -> tuple[float, float]:
    """Seconds, and the peak memory in MB of the largest process."""
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        told = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(told)
    return time.perf_counter() - started, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def compare(commands: dict[str, list], repeats: int) -> None:
    runs = [[measure(command) for command in commands.values()] for _ in range(repeats)]
    for name, figures in zip(commands, zip(*runs, strict=True), strict=True):
        seconds, memory = map(statistics.median, zip(*figures, strict=True))
        print(f"{name:<40}{seconds:8.2f} s{memory:8,.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path, help="for the logs, which are kept for the next run")
    parser.add_argument("--rows", type=int, default=20_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--ranks", type=int, nargs="+", default=[1], help="memory is that of one rank")
    parser.add_argument("--memory-limit", default="1GB")
    parser.add_argument("--tenfold", action="store_true", help="compare with ten times the rows, not pandas")
    parser.add_argument("--shop", type=Path, help="a folder of Online Retail's daily files, to time instead")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    output = options.folder / "prepared.h5"

    if options.shop:
        command = [sys.executable, "-m", "mpirank", "prepare", options.shop, "-o", output]
        compare(
            {"mpirank": command, "pandas": [sys.executable, "-c", SHOP_PEER, options.shop]}, options.repeats
        )
        return

    def ours(rows: int) -> dict[str, list]:
        command = [sys.executable, "-m", "mpirank", "prepare", make_log(options.folder, rows), "-o", output]
        command += ["--memory-limit", options.memory_limit]
        return {f"mpirank -n {n}, {rows:,} rows": [*command, "-n", str(n)] for n in options.ranks}

    commands = ours(options.rows)
    measure(next(iter(commands.values())))  # fills the caches of compiled code and of the disk
    if options.tenfold:
        commands |= ours(10 * options.rows)
    else:
        log = make_log(options.folder, options.rows)
        for name, arguments in PEERS.items():
            commands[name] = [sys.executable, "-c", PEER.format(arguments=arguments), log]
    compare(commands, options.repeats)
    output.unlink()


if __name__ == "__main__":
    main()
