"""An output named like another kind of file is a slip, and writing it could destroy that file."""

from contextlib import suppress
from pathlib import Path

from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.errors import InputError
from mpirank.storage import hdf5, tables
from mpirank.storage.reader import reading
from mpirank.wording import listed

_SUFFIXES = {
    "table": tables.SUFFIXES,
    "data": (*hdf5.SUFFIXES, *tables.SUFFIXES),
    "page": (".html", ".htm"),
    "config": (".toml",),
}
_NOT_HDF5 = (*tables.SUFFIXES, ".txt", ".dat", ".json", ".jsonl", ".gz", ".zst", ".toml", ".html", ".xlsx")


def check_name(comm: Comm, path: Path, kind: str) -> None:
    """Collective. `kind` is one of hdf5.KINDS or of _SUFFIXES; any other may have any name."""
    suffix = path.suffix.lower()
    if kind in _SUFFIXES and suffix not in _SUFFIXES[kind]:
        raise InputError(f"will not write {path}: end its name in {listed(_SUFFIXES[kind])}")
    if kind in hdf5.KINDS or (kind == "data" and suffix in hdf5.SUFFIXES):
        _check_hdf5_name(comm, path, "dataset" if kind == "data" else kind)


def _check_hdf5_name(comm: Comm, path: Path, kind: str) -> None:
    """Collective. A model may replace a model, and a data set a data set."""
    if path.suffix.lower() in _NOT_HDF5:
        raise InputError(f"will not write {path}: {hdf5.KINDS[kind]} is an HDF5 file, so end its name in .h5")
    found = kind
    if comm.rank == 0 and path.is_file():
        with suppress(InputError), reading(alone(), path, *hdf5.KINDS) as file:
            found = file.kind
    if (found := comm.broadcast(found)) != kind:
        what = f"{path}, which is {hdf5.KINDS[found]}, by {hdf5.KINDS[kind]}"
        raise InputError(f"will not replace {what}; choose another name")
