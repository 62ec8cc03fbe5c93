"""A store of arrays that keeps them in memory up to a limit, and spills the rest to disk."""

import mmap
import tempfile
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from mpirank.errors import MpirankError
from mpirank.ingest.cells.arrays import Columns
from mpirank.memory.budget import current_scratch
from mpirank.memory.scratch import cannot_spill

_Spilled = list[tuple[str, np.dtype, int]]  # the names, types and lengths of arrays that follow one another
_STORE_SHARE = 1 / 4  # of the memory limit


class ScratchFile:
    """It has no name, so it is gone however the process ends."""

    def __init__(self) -> None:
        self._folder, self.size = current_scratch(), 0
        with self._naming_failures():
            self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115

    @contextmanager
    def _naming_failures(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise MpirankError(cannot_spill(self._folder, error.errno)) from None

    def append(self, arrays: Iterable[np.ndarray]) -> None:
        with self._naming_failures():
            self._file.seek(self.size)
            self._file.writelines(np.ascontiguousarray(array).data for array in arrays)
            self._file.flush()
        self.size = self._file.tell()

    def read(self, offset: int, layout: _Spilled) -> Columns:
        self._file.seek(offset)
        arrays = {name: np.empty(length, dtype) for name, dtype, length in layout}
        for array in arrays.values():
            self._file.readinto(array.data)
        return arrays

    def mapped(self, dtype: np.dtype) -> np.ndarray:
        """All of it, as an array that the system may page out, and that outlasts `close`."""
        with self._naming_failures():
            # Writable, since numpy copies a read-only array for `argmax`.
            return np.frombuffer(mmap.mmap(self._file.fileno(), self.size), dtype)

    def close(self) -> None:
        with suppress(OSError):  # on a full disk, closing tries the failed write again
            self._file.close()


class SpillStore:
    """Piles of arrays, which take a share of a rank's `limit` on memory, in bytes."""

    def __init__(self, limit: float) -> None:
        self.limit, self._room = limit, limit * _STORE_SHARE
        self._piles: dict[Hashable, deque[Columns | tuple[int, _Spilled]]] = defaultdict(deque)
        self._files: list[ScratchFile] = []
        self._spill: ScratchFile | None = None

    @property
    def spilled_bytes(self) -> int:
        return sum(file.size for file in self._files)

    def new_file(self) -> ScratchFile:
        """It closes with the store."""
        self._files.append(ScratchFile())
        return self._files[-1]

    def put(self, pile: Hashable, arrays: Columns) -> None:
        size = sum(array.nbytes for array in arrays.values())
        if size <= self._room:
            self._room -= size
            self._piles[pile].append(arrays)
            return
        self._spill = self._spill or self.new_file()
        layout = [(name, array.dtype, len(array)) for name, array in arrays.items()]
        self._piles[pile].append((self._spill.size, layout))
        self._spill.append(arrays.values())

    def look(self, pile: Hashable) -> Iterator[Columns]:
        """A pile's arrays in the order in which they were put."""
        for entry in self._piles[pile]:
            yield dict(entry) if isinstance(entry, dict) else self._read(*entry)

    def take(self, pile: Hashable) -> Iterator[Columns]:
        """Like `look`, but the store lets go of them."""
        entries = self._piles.pop(pile, deque())
        while entries:
            entry = self._released(entries.popleft())
            yield entry if isinstance(entry, dict) else self._read(*entry)

    def drop(self, pile: Hashable) -> None:
        for entry in self._piles.pop(pile, ()):
            self._released(entry)

    def _released(self, entry: Columns | tuple[int, _Spilled]) -> Columns | tuple[int, _Spilled]:
        if isinstance(entry, dict):
            self._room += sum(array.nbytes for array in entry.values())
        return entry

    def _read(self, offset: int, layout: _Spilled) -> Columns:
        assert self._spill
        return self._spill.read(offset, layout)

    def close(self) -> None:
        self._piles.clear()
        for file in self._files:
            file.close()
