"""What the benchmarks share: their inputs, their clocks and their table."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import psutil
import scipy.sparse

from mpirank.comm.threads import alone
from mpirank.evaluation.scoring import evaluate
from mpirank.ingest.assemble.matrices import read_matrix
from mpirank.methods.popular import PopularSettings
from mpirank.storage.datasets import load_dataset
from mpirank.training.loop import train

CORES = 2
MPIRANK = [sys.executable, "-m", "mpirank"]

# Generated logs: users, items, pairs, skew.
SHAPES = {
    "100k": (2_000, 1_500, 100_000, 1),
    "4M": (70_000, 11_000, 4_000_000, 1),
    "10M": (300_000, 30_000, 10_000_000, 1),
    "20M": (140_000, 27_000, 20_000_000, 1.3),
    "20M, 1M items": (400_000, 1_000_000, 20_000_000, 1),
    "50M": (600_000, 90_000, 50_000_000, 0.8),
}


def mpirank(*arguments: object) -> str:
    done = subprocess.run([*MPIRANK, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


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


def ndcg(vectors, training, test):
    """NDCG@10 by mpirank's evaluator, of vectors that have a row for each row and column of `training`."""
    comm, model = alone(CORES), train(alone(), read_matrix(alone(), training), PopularSettings())
    users, items = (
        side[training.getnnz(axis) > 0].astype(np.float32) for side, axis in zip(vectors, (1, 0), strict=True)
    )
    if not np.isfinite([users.sum(), items.sum()]).all():
        return 0.0
    return evaluate(
        comm,
        replace(model, user_arrays={"factors": users}, item_arrays=model.item_arrays | {"factors": items}),
        read_matrix(comm, test),
        [10],
    )["ndcg@10"]


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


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

    def log(self, shape: str, suffix: str = "parquet") -> Path:
        users, items, pairs, skew = SHAPES[shape]
        path = self.work / f"{users}-{items}-{pairs}.{suffix}"
        if not path.exists():
            sizes = ["--users", users, "--items", items, "--interactions", pairs]
            mpirank("generate", "-o", path, *sizes, "--skew", skew, "--seed", pairs + items)
        return path

    def prepared(self, name: str) -> Path:
        """A generated shape, or the training part of "MovieLens-1M" or "Gowalla"."""
        if name not in SHAPES:
            return self.split(name)[0]
        path = self.log(name).with_suffix(".h5")
        if not path.exists():
            mpirank("prepare", self.log(name), "--time", "none", "-o", path)
        return path

    def whole_movielens(self) -> Path:
        if not (path := self.work / "MovieLens-1M.h5").exists():
            mpirank("prepare", next(self.data.glob("ml-1m/ratings.dat*")), "--min-value", 4, "-o", path)
        return path

    def split(self, name: str) -> tuple[Path, Path]:
        train, test = (self.work / f"{name}-{part}.h5" for part in ("train", "test"))
        if not test.exists() and name == "Gowalla":
            for part, path in ("train", train), ("test", test):
                mpirank(
                    "prepare", next(self.data.glob(f"gowalla/{part}.txt*")), "--format", "lists", "-o", path
                )
        elif not test.exists():
            mpirank("split", self.whole_movielens(), "--train", train, "--test", test)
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
        """Run the contenders in turn, several times over. Each gives its own measurement."""

        def rested(contender: Callable[[], float]) -> float:
            time.sleep(0.15)  # the threads of the one before spin for a while
            return contender()

        rounds = [list(map(rested, contenders.values())) for _ in range(repeats or self.repeats)]
        return dict(zip(contenders, map(statistics.median, zip(*rounds, strict=True)), strict=True))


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
    texts = [
        (f"{cell:.3g}" if cell < 1000 else f"{cell:,.0f}") if isinstance(cell, float) else str(cell)
        for cell in cells
    ]
    print(f"| {' | '.join(texts)} |", flush=True)


def times(ratio: float) -> str:
    return f"{ratio:.2f}×" if ratio < 10 else f"{ratio:.1f}×"


def main(sections: list[Callable[[Bench], None]], description: str | None) -> None:
    named = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "data", type=Path, help="holds ml-1m/ratings.dat and gowalla/{train,test}.txt, or .gz"
    )
    parser.add_argument("work", type=Path, help="for generated inputs, which are kept for the next run")
    parser.add_argument("--only", nargs="+", choices=named, default=list(named))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.only:
        named[name](Bench(options.data, options.work, options.repeats))
