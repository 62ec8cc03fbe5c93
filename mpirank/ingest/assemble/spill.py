"""A store of arrays that keeps them in memory up to a limit, and spills the rest to disk."""

import os
import tempfile
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np

from mpirank.errors import MpirankError
from mpirank.ingest.cells.arrays import Columns

_Spilled = list[tuple[str, np.dtype, int]]  # the names, types and lengths of arrays that follow one another


class SpillStore:
    """Piles of arrays. The spill file has no name, so it is gone however the process ends."""

    def __init__(self, memory_bytes: float, folder: Path | None) -> None:
        self._room, self._folder = memory_bytes, folder
        self._piles: dict[Hashable, deque[Columns | tuple[int, _Spilled]]] = defaultdict(deque)
        self._file: IO[bytes] | None = None
        self.spilled_bytes = 0

    def put(self, pile: Hashable, arrays: Columns) -> None:
        size = sum(array.nbytes for array in arrays.values())
        if size <= self._room:
            self._room -= size
            self._piles[pile].append(arrays)
            return
        try:
            self._file = self._file or tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.seek(self.spilled_bytes)
            self._file.writelines(np.ascontiguousarray(array).data for array in arrays.values())
            self._file.flush()
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            raise MpirankError(f"cannot spill to {self._folder}: {reason}") from None
        layout = [(name, array.dtype, len(array)) for name, array in arrays.items()]
        self._piles[pile].append((self.spilled_bytes, layout))
        self.spilled_bytes += size

    def look(self, pile: Hashable) -> Iterator[Columns]:
        """A pile's arrays in the order in which they were put."""
        for entry in self._piles[pile]:
            yield dict(entry) if isinstance(entry, dict) else self._read(*entry)

    def take(self, pile: Hashable) -> Iterator[Columns]:
        """Like `look`, but the store lets go of them."""
        entries = self._piles.pop(pile, deque())
        while entries:
            entry = entries.popleft()
            if isinstance(entry, dict):
                self._room += sum(array.nbytes for array in entry.values())
            yield entry if isinstance(entry, dict) else self._read(*entry)

    def _read(self, offset: int, layout: _Spilled) -> Columns:
        assert self._file
        self._file.seek(offset)
        arrays = {name: np.empty(length, dtype) for name, dtype, length in layout}
        for array in arrays.values():
            self._file.readinto(array.data)  # type: ignore[attr-defined]
        return arrays

    def close(self) -> None:
        if self._file:
            with suppress(OSError):  # on a full disk, closing tries the failed write again
                self._file.close()
