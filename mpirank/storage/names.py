"""An output named like another kind of file is a slip, and writing it could destroy that file."""

from contextlib import suppress
from pathlib import Path

from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.errors import InputError
from mpirank.storage import hdf5

_NOT_HDF5 = (
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".json",
    ".jsonl",
    ".parquet",
    ".gz",
    ".zst",
    ".toml",
    ".html",
    ".xlsx",
)


def check_suffix(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        choices = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
        raise InputError(f"will not write {path}: end its name in {choices}")


def check_hdf5_name(comm: Comm, path: Path, kind: str) -> None:
    """Collective. A model may replace a model, and a data set a data set."""
    if path.suffix.lower() in _NOT_HDF5:
        raise InputError(f"will not write {path}: {hdf5.KINDS[kind]} is an HDF5 file, so end its name in .h5")
    found = kind
    if comm.rank == 0 and path.is_file():
        with suppress(InputError), hdf5.reading(alone(), path, *hdf5.KINDS) as (file, _):
            found = file.attrs["kind"]
    if (found := comm.broadcast(found)) != kind:
        raise InputError(
            f"will not replace {path}, which is {hdf5.KINDS[found]}, by {hdf5.KINDS[kind]}; choose another name"
        )
