"""What the experiments share: reading ratings, splitting them, and printing tables."""

import argparse
import gzip
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from mpirank.comm.threads import alone
from mpirank.data.dataset import Dataset
from mpirank.errors import MpirankError
from mpirank.evaluation.splits import Split, split
from mpirank.ingest.inputs import read_data
from mpirank.ingest.options import ReadOptions
from mpirank.settings import SplitRule
from mpirank.storage.exports import save_data

# The experiments borrow the benchmarks' clocks and peers.
sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))


def parser_for(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "ratings", type=Path, help="user, item, rating; or a Netflix Prize combined_data file"
    )
    parser.add_argument(
        "--min-value", type=float, default=4, help="the lowest rating that counts (default 4)"
    )
    parser.add_argument("--repeats", type=int, default=3, help="a time is the median of so many (default 3)")
    return parser


def run(experiment: Callable[[argparse.Namespace, Path], None], parser: argparse.ArgumentParser) -> None:
    """Call an experiment with its options and a folder for scratch files."""
    options = parser.parse_args()
    try:
        with tempfile.TemporaryDirectory() as folder:
            experiment(options, Path(folder))
    except (MpirankError, OSError) as error:
        parser.error(str(error))


def _as_table(path: Path, folder: Path) -> Path:
    """The Netflix Prize names a movie once, as `17:`, above its lines of user, rating and date."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as lines:
        if not (first := re.fullmatch(rb"(\d+):\s*", lines.readline(100))):
            return path
        movie, table = first[1], folder / "netflix.csv"
        with table.open("wb") as rows:
            rows.write(b"item,user,rating,date\n")
            for line in filter(None, map(bytes.strip, lines)):
                if line.endswith(b":"):
                    movie = line[:-1]
                else:
                    rows.write(b"%s,%s\n" % (movie, line))
    return table


def read_likes(options: argparse.Namespace, folder: Path, min_user_count: int = 1) -> Dataset:
    reading = ReadOptions(min_value=options.min_value, min_user_count=min_user_count)
    likes = read_data(alone(), _as_table(options.ratings, folder), reading)
    print(likes.shape(alone()), end="\n\n")
    return replace(likes, aside={})  # neither the papers nor the peers leave low ratings out of their lists


def hold_out(dataset: Dataset, by: str, seed: int = 0) -> Split:
    """A fifth of the pairs or of the users, as `mpirank split` holds them out."""
    return split(alone(), dataset, SplitRule(by=by, seed=seed))


def saved(dataset: Dataset | None, path: Path) -> Path:
    assert dataset
    save_data(alone(), path, dataset)
    return path


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """In Markdown, each row as soon as it is known."""
    print("|", " | ".join(header), "|")
    print("|---" * len(header) + "|")
    for row in rows:
        print("|", " | ".join(row), "|", flush=True)
