"""The CRC-32 of whole arrays, from slices that any ranks hold in any order."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from zlib_ng.zlib_ng import crc32, crc32_combine

from mpirank.comm.base import Comm, as_bytes


class Checksums:
    def __init__(self, shapes: Mapping[str, tuple[tuple[int, ...], Any]]) -> None:
        self._shapes, self._sums = shapes, dict.fromkeys(sorted(shapes), 0)

    def add(self, name: str, start: int, rows: np.ndarray) -> None:
        """Not collective. A CRC is linear: each slice's is moved past the bytes that follow, and all are XORed."""
        total, *others = self._shapes[name][0]
        following = int(total - start - len(rows)) * math.prod(others) * rows.itemsize
        if rows.size:
            self._sums[name] ^= crc32_combine(crc32(as_bytes(rows).data), 0, following)

    def of_all_ranks(self, comm: Comm) -> dict[str, int]:
        """Collective."""
        own = np.array([0, *self._sums.values()], np.uint32)
        return dict(zip(self._sums, comm.allreduce(own, np.bitwise_xor)[1:].tolist(), strict=True))
