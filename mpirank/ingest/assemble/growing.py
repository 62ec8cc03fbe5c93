"""Long arrays that are made a part at a time, and are in a scratch file if they outgrow their share of memory."""

import numpy as np
import pyarrow as pa

from mpirank.arrow import text_array, text_buffers
from mpirank.ingest.assemble.spill import ScratchFile, SpillStore

_SHARE = 1 / 32  # of the memory limit, for each array


class GrowingArray:
    def __init__(self, store: SpillStore, first: np.ndarray) -> None:
        self._store, self._parts, self._dtype, self.length = store, [first], first.dtype, len(first)
        self._file: ScratchFile | None = None

    def append(self, part: np.ndarray) -> None:
        self._parts.append(part)
        self.length += len(part)
        if self.length * self._dtype.itemsize > self._store.limit * _SHARE:
            self._file = self._file or self._store.new_file()
            self._file.append(self._parts)
            self._parts = []

    def whole(self) -> np.ndarray:
        """To be read in order, since it may be on disk."""
        if self._file:
            return self._file.mapped(self._dtype)
        parts, self._parts = self._parts, []
        return np.concatenate(parts)


class GrowingTexts:
    def __init__(self, store: SpillStore) -> None:
        self._offsets = GrowingArray(store, np.zeros(1, np.int64))
        self._utf8 = GrowingArray(store, np.zeros(0, np.uint8))

    def append(self, texts: pa.LargeStringArray) -> None:
        offsets, utf8 = text_buffers(texts)
        self._offsets.append(offsets[1:] + (self._utf8.length - offsets[0]))
        self._utf8.append(utf8[offsets[0] : offsets[-1]])

    def whole(self) -> pa.LargeStringArray:
        return text_array(self._offsets.whole(), self._utf8.whole())
