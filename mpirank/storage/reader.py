"""Reading our HDF5 files, each rank its own slices, and refusing a file that is damaged."""

import json
import mmap
import os
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
from zlib_ng.zlib_ng import crc32

from mpirank.comm.base import Comm
from mpirank.data import Share
from mpirank.errors import InputError, MpirankError
from mpirank.storage.checksums import Checksums
from mpirank.storage.hdf5 import FORMAT_VERSION, KINDS, SIGNATURE

_BYTES_AT_A_TIME = 2**24
_HEAP, _HEAPS_WITHIN = re.compile(b"GCOL\x01"), 2**16


class Reader:
    """An open file. Between them the ranks read the whole of an array or none of it, so that it can be checked."""

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.path, self._file = path, file
        if (version := file.attrs.get("mpirank_format")) is None:
            raise InputError(f"{path} was not written by mpirank, or its writing did not finish")
        if version > FORMAT_VERSION:
            raise InputError(f"{path} has format {version}, which needs a newer mpirank")
        self.version, self._expected = int(version), {}
        if version > 1:
            self._expected = json.loads(file.attrs["checksums"])
            if self._expected.pop("metadata") != crc32(file.attrs["metadata"]):
                raise damaged(path, "its metadata does not match its checksum")
        self.metadata: dict[str, Any] = json.loads(file.attrs["metadata"])
        self.kind: str = self.metadata.pop("kind", None) or file.attrs["kind"]
        self.arrays: dict[str, Any] = {}
        file.visititems(
            lambda name, one: self.arrays.update({name: one}) if isinstance(one, h5py.Dataset) else None
        )
        if self._expected.keys() - self.arrays.keys():
            raise damaged(path, "an array is missing")
        self._checksums = Checksums({name: (one.shape, one.dtype) for name, one in self.arrays.items()})
        self._was_read: set[str] = set()

    def read(self, name: str, start: int, stop: int, shared: int = 0) -> np.ndarray:
        """Not collective. Some rows of an array. The first `shared` of them are also in another read."""
        if not 0 <= start <= stop <= len(self.arrays[name]):
            raise damaged(self.path, f"{name} lacks rows {start} to {stop}")
        rows = self.arrays[name][start:stop]
        self._was_read.add(name)
        self._checksums.add(name, start + shared, rows[shared:])
        return rows

    def read_the_rest(self, comm: Comm) -> None:
        """Collective. Only so that it is checked."""
        with comm.together():
            for name in self._expected.keys() - self._was_read:
                array, share = self.arrays[name], Share.even(comm, len(self.arrays[name]))
                step = max(1, _BYTES_AT_A_TIME * len(array) // max(1, array.nbytes))
                for start in range(share.start, share.stop, step):
                    self.read(name, start, min(start + step, share.stop))

    def check(self, comm: Comm) -> None:
        """Collective. Refuse the file if an array that was read is not as it was written."""
        if self._expected:
            found, was_read = self._checksums.of_all_ranks(comm), set().union(*comm.allgather(self._was_read))
            if wrong := sorted(name for name in was_read if found[name] != self._expected.get(name)):
                raise damaged(self.path, f"{wrong[0]} does not match its checksum")


@contextmanager
def reading(comm: Comm, path: Path, *kinds: str) -> Iterator[Reader]:
    """Collective. Open a file of one of these kinds on every rank. What was read is checked at the end."""
    wanted = " or ".join(KINDS[kind] for kind in kinds)
    with comm.timed("io"), ExitStack() as files:
        with comm.together(), as_damage(path):
            reader = Reader(path, files.enter_context(_open(path, wanted)))
            if reader.kind not in kinds:
                raise InputError(f"{path} is {KINDS[reader.kind]}, but {wanted} belongs here")
        with as_damage(path):
            yield reader
        reader.check(comm)


@contextmanager
def as_damage(path: Path) -> Iterator[None]:
    """Whatever h5py, JSON or numpy make of a file's nonsense, it is told as damage."""
    try:
        yield
    except MpirankError:
        raise
    except (
        LookupError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
        ArithmeticError,
        AttributeError,
    ) as error:
        raise damaged(path, ascii(str(error))[1:-1][:200]) from None


def damaged(path: Path | str, why: object) -> InputError:
    return InputError(f"{path} is damaged ({why}); copy or make it again")


def _open(path: Path, wanted: str) -> h5py.File:
    try:
        with path.open("rb") as file:
            start = file.read(len(SIGNATURE) + 1)
            if start == SIGNATURE + b"\0":  # the version of HDF5's layout that format 1 has
                _check_heaps(path, file)
        try:
            return h5py.File(path, "r", locking=False)
        except OSError as error:
            if "locking" not in str(error):
                raise
            return h5py.File(path, "r")  # this process has it open already, with h5py's own default
    except OSError as error:
        if error.errno:
            raise InputError(f"cannot read {path}: {os.strerror(error.errno)}") from None
        if "truncated" in str(error):
            raise InputError(f"{path} is truncated; copy or make it again") from None
        if start.startswith(SIGNATURE):
            raise damaged(path, "HDF5 cannot open it") from None
        raise InputError(f"{path} is not a readable HDF5 file, and {wanted} belongs here") from None


def _check_heaps(path: Path, file: BinaryIO) -> None:
    """HDF5 goes round for ever in a damaged heap of text. Format 1 has those at the two ends of the file."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as whole:
        ends = (0, _HEAPS_WITHIN), (max(0, len(whole) - _HEAPS_WITHIN), len(whole))
        for start in {heap.start() for end in ends for heap in _HEAP.finditer(whole, *end)}:
            place, stop = start + 16, start + int.from_bytes(whole[start + 8 : start + 16], "little")
            while place + 16 <= min(stop, len(whole)):
                number, size = struct.unpack("<H6xQ", whole[place : place + 16])
                place += 16 + -(-size // 8) * 8 if number else size  # number 0 is the free space
                if not (number or size) or place > stop:
                    raise damaged(path, "a heap of text is broken")
