"""HDF5 files of which every rank reads and writes its own slice. docs/files.md gives the layout."""

import ctypes
import errno
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import h5py
import numpy as np

from mpirank.comm.base import Comm, pieces
from mpirank.errors import InputError
from mpirank.storage.outputs import replacing

FORMAT_VERSION = 1
SUFFIXES = (".h5", ".hdf5")
KINDS = {"dataset": "a data set", "model": "a model", "checkpoint": "a checkpoint"}

File: TypeAlias = h5py.File
Shapes = Mapping[str, tuple[tuple[int, ...], Any]]  # each array's global shape and dtype
WriteRows = Callable[[str, int, np.ndarray], None]  # collective: an array's name, a first row, and the rows

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_ROOM_FOR_METADATA = 2**16
_OPEN_FOR_MPIO: dict[Path, object] = {}


def has_mpio() -> bool:
    return bool(h5py.get_config().mpi)


def version() -> str:
    return f"h5py {h5py.version.version}, HDF5 {h5py.version.hdf5_version}"


def is_hdf5(path: Path) -> bool:
    """Whether a file is, or is named as, HDF5 and so is not a log."""
    if path.suffix.lower() in SUFFIXES:
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(_SIGNATURE)) == _SIGNATURE


def _lay_out(path: Path, shapes: Shapes, header: str) -> dict[str, int]:
    """Create the file with room for every array, and give the arrays' byte offsets."""
    # HDF5 recovers badly from a full disk, so find out before it does.
    path.write_bytes(bytes(len(header) + _ROOM_FOR_METADATA))
    offsets = {}
    with h5py.File(path, "w", locking=False) as file:
        file.attrs["metadata"] = header
        for name, (shape, dtype) in shapes.items():
            creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
            creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
            array = file.create_dataset(name, shape, dtype, dcpl=creation, fill_time="never")
            offsets[name] = array.id.get_offset() or 0
    _reserve(path)
    return offsets


def _reserve(path: Path) -> None:
    """Claim the file's blocks where the file system can, so that a full disk shows before the writing.

    Where it cannot, as on NFS 3, os.posix_fallocate would write to every block, from this one rank.
    """
    if fallocate := getattr(ctypes.CDLL(None, use_errno=True), "fallocate64", None):
        with path.open("r+b") as file:
            failed = fallocate(file.fileno(), 0, ctypes.c_int64(0), ctypes.c_int64(path.stat().st_size))
        if failed and (code := ctypes.get_errno()) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise OSError(code, os.strerror(code))


@contextmanager
def _writer(comm: Comm, path: Path, shapes: Shapes, offsets: dict[str, int]) -> Iterator[WriteRows]:
    """The one place where the two ways of writing in parallel differ."""
    # MPI may take what precedes a colon for the name of a file system; only `shared_file` guards against it.
    if has_mpio() and hasattr(comm, "mpi") and ":" not in str(path):
        file = h5py.File(path, "r+", driver="mpio", comm=comm.mpi)
        arrays = {name: file[name] for name in shapes}

        def write_by_mpio(name: str, start: int, rows: np.ndarray) -> None:
            if rows.size:
                step = max(1, len(pieces(rows)[0]) // rows[:1].nbytes)
                for first in range(0, len(rows), step):
                    part = rows[first : first + step]
                    arrays[name][start + first : start + first + len(part)] = part

        # Closing is collective, so a rank that fails must not close, not even by dropping its last reference.
        _OPEN_FOR_MPIO[path] = file, arrays
        yield write_by_mpio
        file.flush()
        file.close()
        del _OPEN_FOR_MPIO[path]
    else:
        with comm.shared_file(path) as write_at:

            def write_by_offset(name: str, start: int, rows: np.ndarray) -> None:
                row_bytes = math.prod(shapes[name][0][1:]) * rows.itemsize
                write_at(offsets[name] + int(start) * row_bytes, rows)

            yield write_by_offset


@contextmanager
def create(
    comm: Comm, path: Path, kind: str, metadata: dict[str, Any], shapes: Shapes
) -> Iterator[WriteRows]:
    """Collective. Make a file whose arrays the ranks then fill, in as many calls as they like."""
    with replacing(comm, path) as partial:
        with comm.timed("io"):
            offsets = comm.on_first(lambda: _lay_out(partial, shapes, json.dumps(metadata)))
        with _writer(comm, partial, shapes, offsets) as write:

            def write_rows(name: str, start: int, rows: np.ndarray) -> None:
                with comm.timed("io"):
                    write(name, start, np.ascontiguousarray(rows, shapes[name][1]))

            yield write_rows
        comm.barrier()
        with comm.together():
            if comm.rank == 0:
                # The mark goes on last, so a file that was cut short never has it.
                with h5py.File(partial, "r+", locking=False) as file:
                    file.attrs.update(kind=kind, mpirank_format=FORMAT_VERSION)


@contextmanager
def reading(comm: Comm, path: Path, *kinds: str) -> Iterator[tuple[File, dict[str, Any]]]:
    """Collective. Open a file of one of these kinds on every rank; give it and its metadata."""
    with comm.timed("io"):
        with comm.together():
            file = _open(path, kinds)
        with file:
            try:
                yield file, json.loads(file.attrs["metadata"])
            except (KeyError, OSError, RuntimeError, json.JSONDecodeError) as error:
                raise damaged(path, error) from None


def damaged(path: Path | str, why: object) -> InputError:
    return InputError(f"{path} is damaged ({why}); make it again")


def _open(path: Path, kinds: tuple[str, ...]) -> File:
    wanted = " or ".join(KINDS[kind] for kind in kinds)
    try:
        file = h5py.File(path, "r", locking=False)
    except OSError as error:
        if error.errno:
            raise InputError(f"cannot read {path}: {os.strerror(error.errno)}") from None
        if "truncated" in str(error):
            raise InputError(f"{path} is truncated; copy or make it again") from None
        raise InputError(f"{path} is not a readable HDF5 file, and {wanted} belongs here") from None
    found, kind = file.attrs.get("mpirank_format"), file.attrs.get("kind")
    if found is None:
        problem = "was not written by mpirank, or its writing did not finish"
    elif found > FORMAT_VERSION:
        problem = f"has format {found}, which needs a newer mpirank"
    elif kind not in kinds:
        problem = f"is {KINDS[kind]}, but {wanted} belongs here"
    else:
        return file
    file.close()
    raise InputError(f"{path} {problem}")
