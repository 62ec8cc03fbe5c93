"""What the benchmarks share: their inputs, their clocks and their table."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import psutil
import scipy.sparse

from mpirank.comm.threads import alone
from mpirank.settings import flag_of
from mpirank.storage.datasets import load_dataset, save_dataset

CORES = 2
MPIRANK = [sys.executable, "-m", "mpirank"]
REAL = ["MovieLens-1M", "Gowalla", "Yelp2018", "Decks"]
LARGE = 10_000_000  # pairs
SHOP, SHOP_CUT = "shop", "2011-10-25"  # a fifth of its pairs are first seen from that day on
SHOP_COLUMNS = {"user": "CustomerID", "item": "StockCode", "value": "Quantity", "time": "InvoiceDate"}
NEARLY = 0.995  # of a best score, which counts as having reached it
LONG = 60  # seconds of a run that is not repeated

# Generated logs: users, items, pairs, skew.
SHAPES = {
    "100k": (2_000, 1_500, 100_000, 1),
    "4M": (70_000, 11_000, 4_000_000, 1),
    "8M, 1M items": (200_000, 1_330_000, 8_000_000, 0.8),  # a million of them get a pair
    "10M": (300_000, 30_000, 10_000_000, 1),
    "20M": (140_000, 27_000, 20_000_000, 1.3),
    "20M, 1M items": (400_000, 1_000_000, 20_000_000, 1),
    "50M": (600_000, 90_000, 50_000_000, 0.8),
}


def call(*command: object) -> str:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def mpirank(*arguments: object) -> str:
    return call(*MPIRANK, *arguments)


def facts_of(path: Path) -> dict:
    with h5py.File(path) as file:
        return json.loads(file.attrs["metadata"])["facts"]


def matrix_of(path: Path) -> scipy.sparse.csr_matrix:
    """A prepared file's pairs as ones."""
    with h5py.File(path) as file:
        items = file["pairs/items"][:]
        return scipy.sparse.csr_matrix((np.ones(len(items), np.float32), items, file["pairs/offsets"][:]))


def holding_out(matrix: scipy.sparse.csr_matrix, fraction: float) -> tuple:
    """Two matrices of the same shape, the second with a random part of the pairs."""
    pairs = matrix.tocoo()
    held = np.random.default_rng(0).random(pairs.nnz) < fraction
    return tuple(
        scipy.sparse.csr_matrix((pairs.data[kept], (pairs.row[kept], pairs.col[kept])), matrix.shape)
        for kept in (~held, held)
    )


def flags_of(settings: dict) -> list[str]:
    """The options of `train` for those settings that are on."""
    return [
        flag_of(name) + ("" if value is True else f"={value}") for name, value in settings.items() if value
    ]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def rest() -> None:
    time.sleep(0.15)  # the threads of the run before spin for a while


class Single(float):
    """The measurement of a run that was too long to repeat."""


def medians(contenders: dict, repeats: int = 3) -> dict:
    """Run the contenders in turn, several times over. Each gives its own measurement."""
    found, single = {who: [] for who in contenders}, {}
    for _ in range(repeats):
        for who, contender in contenders.items():
            if who not in single:
                rest()
                spent = seconds(lambda who=who, contender=contender: found[who].append(contender()))
                if spent > LONG and len(found[who]) == 1:
                    single[who] = Single(found[who][0])
    return {who: statistics.median(values) for who, values in found.items()} | single


def _without_dislikes(path: Path) -> None:
    """Peers know none, and leaving those out of our lists would flatter them."""
    if (dataset := load_dataset(alone(), path)).aside:  # an earlier checkout's file must keep its format
        save_dataset(alone(), path, replace(dataset, aside={}))


def whole_process(command: list) -> tuple[float, list[float]]:
    """A command's seconds, and the peak MB of each of its processes. Needs Linux."""
    peaks: dict[int, float] = {}
    started = time.perf_counter()
    process = psutil.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, OSError, IndexError):  # a process may end at any moment
            for member in [process, *process.children(recursive=True)]:
                status = Path(f"/proc/{member.pid}/status").read_text()
                peaks[member.pid] = int(status.split("VmHWM:")[1].split()[0]) / 1024
        with contextlib.suppress(psutil.TimeoutExpired):
            process.wait(0.05)
    if process.wait():
        sys.exit(f"failed: {' '.join(map(str, command))}")
    return time.perf_counter() - started, list(peaks.values())


@dataclass
class Bench:
    data: Path
    work: Path
    repeats: int
    release: Path | None = None  # an earlier checkout

    def log(self, shape: str, suffix: str = "parquet") -> Path:
        users, items, pairs, skew = SHAPES[shape]
        path = self.work / f"{users}-{items}-{pairs}.{suffix}"
        if not path.exists():
            sizes = ["--users", users, "--items", items, "--interactions", pairs]
            mpirank("generate", "-o", path, *sizes, "--skew", skew, "--seed", pairs + items)
        return path

    def prepared(self, name: str) -> Path:
        """A generated shape, or the training part of a real set."""
        if name not in SHAPES:
            return self.split(name)[0]
        path = self.log(name).with_suffix(".h5")
        if not path.exists():
            mpirank("prepare", self.log(name), "--time", "none", "-o", path)
        return path

    def whole_movielens(self) -> Path:
        if not (path := self.work / "MovieLens-1M.h5").exists():
            mpirank("prepare", next(self.data.glob("ml-1m/ratings.dat*")), "--min-value", 4, "-o", path)
            _without_dislikes(path)
        return path

    def shop_logs(self) -> list[Path]:
        """A file for each day, named by its date."""
        if not (folder := self.work / "shop-year").exists():
            with tarfile.open(next(self.data.glob("shop-year/*.tar*"))) as archive:
                archive.extractall(folder, filter="data")
        return sorted(folder.rglob("*.csv"))

    def split(self, name: str) -> tuple[Path, Path]:
        train, test = (self.work / f"{name}-{part}.h5" for part in ("train", "test"))
        if test.exists():
            return train, test
        if name == "MovieLens-1M":
            mpirank("split", self.whole_movielens(), "--train", train, "--test", test)
        elif name == SHOP:
            mpirank(
                "prepare", *self.shop_logs(), *flags_of(SHOP_COLUMNS), "-o", whole := self.work / "shop.h5"
            )
            _without_dislikes(whole)
            mpirank("split", whole, "--by", "time", "--at", SHOP_CUT, "--train", train, "--test", test)
        elif name == "Decks":
            mpirank("prepare", self.data / "decks/decks.parquet", "-o", whole := self.work / "Decks.h5")
            mpirank("split", whole, "--train", train, "--test", test)
        else:
            for part, path in ("train", train), ("test", test):
                lists = next(self.data.glob(f"{name.lower()}/{part}.txt*"))
                mpirank("prepare", lists, "--format", "lists", "-o", path)
        return train, test

    def train(self, method: str, data: Path, *flags: object, ranks: int | None = CORES) -> dict:
        """Train by the command line into `self.model`, and give what the model recorded."""
        mpirank("train", method, data, "-o", self.model, *flags, *(["-n", ranks] if ranks else []))
        return facts_of(self.model)

    @property
    def model(self) -> Path:
        return self.work / "model.h5"

    def medians(
        self, contenders: dict[str, Callable[[], float]], repeats: int | None = None
    ) -> dict[str, float]:
        return medians(contenders, repeats or self.repeats)


def aligned_split(bench: Bench, name: str) -> list:
    """The training and test pairs, with the same rows and columns."""
    ids = []
    for path in bench.split(name):
        data = load_dataset(alone(), path)
        users, items = (np.array(side.local.to_pylist(), int) for side in (data.users, data.items))
        ids.append((users[data.pairs.users()], items[data.pairs.items]))
    users, items = (np.union1d(*side) for side in zip(*ids, strict=True))
    places = [(users.searchsorted(rows), items.searchsorted(columns)) for rows, columns in ids]
    return [
        scipy.sparse.csr_matrix((np.ones(len(at[0]), np.float32), at), (len(users), len(items)))
        for at in places
    ]


def table(title: str, *columns: str) -> None:
    print(f"\n### {title}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    def text(cell: object) -> str:
        if not isinstance(cell, float):
            return str(cell)
        return (f"{cell:.3g}" if cell < 1000 else f"{cell:,.0f}") + " (one run)" * isinstance(cell, Single)

    print(f"| {' | '.join(map(text, cells))} |", flush=True)


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def in_words(settings: dict) -> str:
    return ", ".join(
        f"{name.replace('_', ' ')} {value:{'' if isinstance(value, int) else '.3g'}}"
        for name, value in settings.items()
    )


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.1f}×"


def parser_for(description: str | None, parts: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "data",
        type=Path,
        help="holds ml-1m/ratings.dat, {gowalla,yelp2018}/{train,test}.txt or .gz, decks/decks.parquet,"
        " and an archive of daily files in shop-year/",
    )
    parser.add_argument("work", type=Path, help="for generated inputs, which are kept for the next run")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--release", type=Path, help="an earlier checkout, for first_answer to compare with")
    return parser


def bench_of(options: argparse.Namespace) -> Bench:
    options.work.mkdir(parents=True, exist_ok=True)
    return Bench(options.data, options.work, options.repeats, options.release)


def main(sections: list[Callable[[Bench], None]], description: str | None) -> None:
    named = {section.__name__: section for section in sections}
    options = parser_for(description, list(named)).parse_args()
    for name in options.only:
        named[name](bench_of(options))
