"""A hash table of texts. Arrow's cannot be fed a batch at a time, and waits for memory on every row."""

import numpy as np
import pyarrow as pa

from mpirank.ingest.cells.arrays import words
from mpirank.jit.compiling import kernel

_GROUP = 128
_MIX = np.uint64(0x9E3779B97F4A7C15)
_ONES = np.uint64(2**64 - 1)
_HALF = np.uint64(32)
_LOW = np.uint64(2**32 - 1)
_TAG_BITS = np.uint64(24)
_TAG = np.uint64(2**24 - 1)


@kernel
def _look_up(
    offsets: np.ndarray,
    word_at: np.ndarray,
    slots: np.ndarray,
    records: np.ndarray,
    filled: np.ndarray,
    hashes: np.ndarray,
    codes: np.ndarray,
    new_rows: np.ndarray,
) -> None:
    """Give each text its code, adding those that are new.

    A slot holds the place of a record and some bits of its hash, or 0. A record is a word with the code
    and the length, then the text. `filled` counts the texts and the words of the records.
    """
    count, end, last_slot = filled[0], filled[1], np.uint64(len(slots) - 1)
    touched = np.uint64(0)
    for first in range(0, len(codes), _GROUP):
        size = min(_GROUP, len(codes) - first)
        for member in range(size):
            start, stop = offsets[first + member], offsets[first + member + 1]
            mixed = np.uint64(stop - start)
            for at in range(start, stop, 8):
                word = word_at[np.uint64(at)] & (_ONES >> np.uint64(8 * max(0, at + 8 - stop)))
                mixed = (mixed ^ word) * _MIX
                mixed ^= mixed >> _HALF
            mixed *= _MIX
            hashes[member] = mixed ^ (mixed >> _HALF)
        # In a loop this short, the group's cache misses overlap; the next loop then meets few.
        for member in range(size):
            touched += records[slots[(hashes[member] >> _TAG_BITS) & last_slot] >> _TAG_BITS]
        for member in range(size):
            start, stop = offsets[first + member], offsets[first + member + 1]
            slot, tag = (hashes[member] >> _TAG_BITS) & last_slot, hashes[member] & _TAG
            while True:
                record = np.int64(slots[slot] >> _TAG_BITS)
                new = record == 0
                if new:
                    record = end
                    slots[slot] = np.uint64(record) << _TAG_BITS | tag
                    records[record] = np.uint64(count << 32 | (stop - start))
                    new_rows[count - filled[0]] = first + member
                    count, end = count + 1, end + 1 + (stop - start + 7) // 8
                if slots[slot] & _TAG == tag and records[record] & _LOW == np.uint64(stop - start):
                    place, difference = np.uint64(record), np.uint64(0)
                    for at in range(start, stop, 8):
                        word = word_at[np.uint64(at)] & (_ONES >> np.uint64(8 * max(0, at + 8 - stop)))
                        place += np.uint64(1)
                        if new:
                            records[place] = word
                        difference |= records[place] ^ word
                    if not difference:
                        break
                slot = (slot + np.uint64(1)) & last_slot
            codes[first + member] = records[record] >> _HALF
    filled[0], filled[1] = count, end
    hashes[0] = touched  # or the compiler would drop the loop that makes it


class TextTable:
    """Numbers texts from 0, in the order in which they first come."""

    def __init__(self, known: list[pa.LargeStringArray], room: int) -> None:
        """Start with some different texts, and with room for at least so many in all."""
        self._slots = np.zeros(1 << (room * 8 // 5).bit_length(), np.uint64)
        self.room = len(self._slots) * 5 // 8
        # Growing would hold the records twice, and what is not yet written takes no memory.
        mean_bytes = sum(texts.nbytes for texts in known) // max(1, sum(map(len, known)))
        self._records = np.zeros(self.room * (2 + mean_bytes // 8), np.uint64)
        self._filled = np.array([0, 1])
        for texts in known:
            for start in range(0, len(texts), 2**16):
                self.look_up(texts[start : start + 2**16])

    def look_up(self, texts: pa.LargeStringArray) -> tuple[np.ndarray, np.ndarray]:
        """Each text's code, and the rows of the new ones. There must be room for all the texts to be new."""
        codes, new_rows = np.empty(len(texts), np.int32), np.empty(len(texts), np.int64)
        offsets, word_at = words(texts)
        count, end = self._filled
        if (needed := end + 2 * len(texts) + len(word_at) // 8) > len(self._records):
            self._records = np.concatenate([self._records[:end], np.empty(needed, np.uint64)])
        table = self._slots, self._records, self._filled
        _look_up(offsets, word_at, *table, np.empty(_GROUP, np.uint64), codes, new_rows)
        return codes, new_rows[: self._filled[0] - count]
