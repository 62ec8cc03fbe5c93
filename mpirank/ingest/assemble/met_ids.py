"""The users or the items that one rank has met, however many. Nothing here is collective.

A vocabulary that has filled its share of memory goes to the store as a *volume*, and codes start from 0 again, so an
id may be in several volumes. A volume is stored as *sheets*: runs of its codes that are short enough to sort.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mpirank.arrow import text_array, text_buffers
from mpirank.ingest.assemble.spill import SpillStore
from mpirank.ingest.cells.arrays import Columns, trimmed
from mpirank.ingest.cells.vocabulary import Vocabulary

SHEET_SHARE = 1 / 16  # of the memory limit; sorting takes several times as much
_WEIGHT_OF_AN_ID = 40  # bytes of the numbers that go with its text


class Sheet(NamedTuple):
    codes: slice
    weight: int


def weights_before(texts: pa.LargeStringArray) -> np.ndarray:
    """For each text and for the end, the bytes that all before it count as."""
    offsets = text_buffers(texts)[0]
    return offsets - offsets[0] + np.arange(0, _WEIGHT_OF_AN_ID * len(offsets), _WEIGHT_OF_AN_ID)


def as_columns(texts: pa.LargeStringArray) -> Columns:
    offsets, utf8 = text_buffers(texts)
    return {"offsets": offsets, "utf8": utf8[: offsets[-1]]}


def as_texts(columns: Columns) -> pa.LargeStringArray:
    return text_array(columns.pop("offsets"), columns.pop("utf8"))


class MetIds:
    def __init__(self, store: SpillStore, vocabulary: Vocabulary) -> None:
        self.store, self.vocabulary = store, vocabulary
        self.sheets: list[Sheet] = []
        self.volumes: list[range] = []  # the numbers of each one's sheets; the open volume is the next
        self._tallies: dict[str, np.ndarray] = {}  # by pile, for the volume that was counted last
        self._tallied = 0

    def close_volume(self) -> None:
        texts, first = self.vocabulary.start_afresh(), len(self.sheets)
        before = weights_before(texts)
        count = int(before[-1] / (self.store.limit * SHEET_SHARE)) + 1
        cuts = np.unique(before.searchsorted(before[-1] * np.arange(1, count + 1) // count)).tolist()
        for start, stop in pairwise([0, *cuts]):
            self.put_texts(len(self.sheets), trimmed(texts[start:stop]))
            self.sheets.append(Sheet(slice(start, stop), int(before[stop] - before[start])))
        self.volumes.append(range(first, len(self.sheets)))
        self._put_tallies()
        del texts
        pa.default_memory_pool().release_unused()

    def put_texts(self, sheet: int, texts: pa.LargeStringArray) -> None:
        self.store.drop(pile := (self.vocabulary.role, sheet))
        self.store.put(pile, as_columns(texts))

    def texts(self, sheet: int) -> pa.LargeStringArray:
        return as_texts(next(self.store.look((self.vocabulary.role, sheet))))

    def _size(self, volume: int) -> int:
        is_open = volume == len(self.volumes)
        return len(self.vocabulary) if is_open else self.sheets[self.volumes[volume][-1]].codes.stop

    def count_rows(self, pile: str, volume: int, codes: np.ndarray) -> None:
        """Once a volume's rows are being counted, it must be closed before another's are."""
        if volume != self._tallied:
            self._put_tallies()
            self._tallied = volume
        tally = self._tallies.setdefault(pile, np.zeros(0, np.int64))
        if len(tally) < (size := self._size(volume)):
            self._tallies[pile] = np.zeros(size + len(tally), np.int64)
            self._tallies[pile][: len(tally)] = tally
        np.add.at(self._tallies[pile], codes, 1)

    def count_each_once(self, pile: str) -> None:
        for number, sheet in enumerate(self.sheets):
            self._put_tally(pile, number, np.ones(sheet.codes.stop - sheet.codes.start, np.int64))
        self.count_rows(pile, len(self.volumes), np.arange(len(self.vocabulary)))

    def _put_tallies(self) -> None:
        while self._tallies:
            pile, tally = self._tallies.popitem()
            for sheet in self.volumes[self._tallied]:
                self._put_tally(pile, sheet, tally[self.sheets[sheet].codes].copy())

    def _put_tally(self, pile: str, sheet: int, tally: np.ndarray) -> None:
        self.store.put((self.vocabulary.role, sheet, pile), {"rows": tally})

    def row_counts(self, pile: str, sheet: int) -> np.ndarray:
        """For each code of a sheet, the rows that were counted for a pile. All the volumes must be closed."""
        self._put_tallies()
        codes = self.sheets[sheet].codes
        counts = np.zeros(codes.stop - codes.start, np.int64)
        for part in self.store.look((self.vocabulary.role, sheet, pile)):
            counts[: len(part["rows"])] += part["rows"]
        return counts

    def forget(self, piles: Sequence[str]) -> None:
        for sheet in range(len(self.sheets)):
            self.store.drop((self.vocabulary.role, sheet))
            for pile in piles:
                self.store.drop((self.vocabulary.role, sheet, pile))
