"""HDF5 files of which every rank writes its own slice. docs/files.md gives the layout."""

import ctypes
import errno
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from zlib_ng.zlib_ng import crc32

from mpirank.comm.base import Comm, pieces
from mpirank.comm.funnel import has_locks
from mpirank.storage.checksums import Checksums
from mpirank.storage.outputs import replacing

FORMAT_VERSION = 2
SUFFIXES = (".h5", ".hdf5")
KINDS = {"dataset": "a data set", "model": "a model", "checkpoint": "a checkpoint"}

Shapes = Mapping[str, tuple[tuple[int, ...], Any]]  # each array's global shape and dtype
WriteRows = Callable[[str, int, np.ndarray], None]  # collective: an array's name, a first row, and the rows

SIGNATURE = b"\x89HDF\r\n\x1a\n"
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
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


def _opened_to_write(path: Path, mode: str) -> h5py.File:
    # From 1.8 on HDF5 checksums its own structures, but for the heap of variable-length text.
    return h5py.File(path, mode, locking=False, libver=("v108", "v108"))


def _lay_out(path: Path, shapes: Shapes, header: str) -> dict[str, int]:
    """Create the file with room for every array, and give the arrays' byte offsets."""
    # HDF5 recovers badly from a full disk, so find out before it does.
    path.write_bytes(bytes(len(header) + _ROOM_FOR_METADATA))
    offsets = {}
    with _opened_to_write(path, "w") as file:
        file.attrs["metadata"] = np.bytes_(header)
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
    # Only `shared_file` copes without locks, or with an MPI that takes what precedes a colon for a file system.
    if has_mpio() and hasattr(comm, "mpi") and ":" not in str(path) and has_locks(comm, path):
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
    comm: Comm,
    path: Path,
    kind: str,
    metadata: dict[str, Any],
    shapes: Shapes,
    as_private_as: Path | None = None,
) -> Iterator[WriteRows]:
    """Collective. Make a file whose arrays the ranks then fill, each row once, in as many calls as they like."""
    header, checksums = json.dumps(metadata | {"kind": kind}), Checksums(shapes)
    with replacing(comm, path, as_private_as) as partial:
        with comm.timed("io"):
            offsets = comm.on_first(lambda: _lay_out(partial, shapes, header))
        with _writer(comm, partial, shapes, offsets) as write:

            def write_rows(name: str, start: int, rows: np.ndarray) -> None:
                with comm.timed("io"):
                    write(name, start, rows := np.ascontiguousarray(rows, shapes[name][1]))
                    checksums.add(name, start, rows)

            yield write_rows
        stored = json.dumps(checksums.of_all_ranks(comm) | {"metadata": crc32(header.encode())})

        def mark() -> None:
            # The mark goes on last, so a file that was cut short never has it.
            with _opened_to_write(partial, "r+") as file:
                file.attrs.update(checksums=np.bytes_(stored), kind=kind, mpirank_format=FORMAT_VERSION)

        comm.on_first(mark)
