"""The users' own names for users and items, sorted and shared among the ranks. An index is a position."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers, buffers_of, take, text_array, text_buffers, texts_of
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data.share import Share

UNKNOWN = -1
_FOUND_AT_A_TIME = 2**19  # what Arrow and the kernels allocate for it cannot spill


@dataclass(frozen=True)
class Ids:
    local: pa.LargeStringArray  # this rank's share
    share: Share
    numeric: bool  # all are plain whole numbers (0 or [1-9][0-9]*) and sorted as such; else by their bytes
    integer: bool = False  # they came from an integer column, and go back out as integers

    def __len__(self) -> int:
        return self.share.total

    def __getstate__(self) -> dict[str, Any]:
        return {one.name: getattr(self, one.name) for one in fields(self)}  # without the cached kernels

    @cached_property
    def _search(self) -> Callable[..., np.ndarray]:
        from mpirank.data.search import positions  # numba is slow to import

        return partial(positions, *text_buffers(self.local), self.numeric, self.share.start)

    def find_here(self, strings: Sequence[str]) -> np.ndarray:
        """Not collective. The global index of each string that is in this rank's share, or UNKNOWN."""
        return self._search(*buffers_of(strings))

    def find(self, comm: Comm, texts: pa.LargeStringArray) -> np.ndarray:
        """Collective. The global index of each of this rank's texts, or UNKNOWN."""
        if not comm.any(len(texts) > _FOUND_AT_A_TIME):
            return self._find_at_once(comm, texts)
        indexes = np.empty(len(texts), np.int64)
        for start in comm.in_step(range(0, len(texts), _FOUND_AT_A_TIME), len(texts)):
            run = slice(start, start + _FOUND_AT_A_TIME)
            indexes[run] = self._find_at_once(comm, texts[run])
        return indexes

    def _find_at_once(self, comm: Comm, texts: pa.LargeStringArray) -> np.ndarray:
        if comm.size == 1:
            return self._search(*text_buffers(texts))
        from mpirank.data.search import count_up_to

        firsts = comm.allgather(self.local[0].as_py() if len(self.local) else None)
        holders = np.array([0, *(rank for rank, first in enumerate(firsts) if first is not None)])
        first_ids = texts_of([first for first in firsts if first is not None])
        places = count_up_to(*text_buffers(first_ids), *text_buffers(texts), self.numeric)
        route = Route(comm, holders[places])
        return route.reply(self._search(*text_buffers(route.send(texts))))

    def match(self, comm: Comm, texts: pa.LargeStringArray, quiet: bool = False) -> np.ndarray:
        """Collective. Like `find`, but a text that is one of these ids in another spelling finds it too."""
        indexes = self.find(comm, texts)
        missing = np.flatnonzero(indexes < 0)
        if comm.any(len(missing)):
            from mpirank.data.spellings import find_respelled

            indexes[missing] = find_respelled(comm, self, take(texts, missing), quiet)
        return indexes

    @cached_property
    def oddly_spelled(self) -> tuple[np.ndarray, pa.LargeStringArray]:
        """The indexes of this rank's ids that have a plainer spelling, and those spellings."""
        from mpirank.data.spellings import plainer

        places, spellings = plainer(self.local[: 0 if self.numeric else None])
        return places + self.share.start, spellings

    def find_all(self, comm: Comm, others: "Ids") -> np.ndarray:
        """Collective. For each index of `others`, our index of that id or UNKNOWN; whole on each rank."""
        found = np.zeros(len(others), np.int32)
        found[others.share.span] = self.match(comm, others.local)
        shared = np.flatnonzero(np.bincount(comm.add_up(found) + 1)[1:] > 1)
        if len(shared):  # the others tell two spellings apart, so only the exact one is ours
            exact = np.zeros(len(others), np.int32)
            exact[others.share.span] = self.find(comm, others.local)
            found = np.where(np.isin(found, shared), comm.add_up(exact), found)
        return found

    def texts(self, comm: Comm, indexes: np.ndarray) -> pa.LargeStringArray:
        """Collective. The ids at any global indexes."""
        if comm.size == 1:
            return take(self.local, indexes)
        distinct, places = np.unique(indexes, return_inverse=True)
        return take(self.share.fetch(comm, self.local, distinct), places)

    def typed(self, texts: pa.LargeStringArray) -> pa.Array:
        """Some of these ids, in the type that they came in."""
        return texts.cast(pa.int64()) if self.integer else texts

    @cached_property
    def typed_local(self) -> pa.Array:
        return self.typed(self.local)

    @cached_property
    def _integers(self) -> np.ndarray:
        return np.from_dlpack(self.typed_local)

    def names(self, comm: Comm, indexes: np.ndarray) -> pa.Array:
        """Collective. The ids at any global indexes, in the type that they came in."""
        if self.integer:
            return arrow_numbers(self.share.fetch(comm, self._integers, indexes))
        return self.texts(comm, indexes)

    @cached_property
    def _pick(self) -> Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]:
        from mpirank.data.search import picked

        return partial(picked, *text_buffers(self.local))

    def few_names(self, indexes: np.ndarray) -> pa.Array:
        """Like `names`, of ids that are whole. It spares the fixed cost of Arrow's `take`, and its import."""
        return arrow_numbers(self._integers[indexes]) if self.integer else text_array(*self._pick(indexes))

    def keep(self, comm: Comm, kept: np.ndarray) -> Self:
        """Collective. The ids for which this rank's mask is true, numbered afresh."""
        local = (
            self.local
            if comm.all(kept.all())
            else self.share.fetch(comm, self.local, self.share.indexes()[kept])
        )
        return replace(self, local=local, share=Share.of(comm, len(local)))

    def reshare(self, comm: Comm, share: Share) -> Self:
        """Collective. The same ids, split another way."""
        return replace(self, local=self.share.fetch(comm, self.local, share.indexes()), share=share)

    def part(self, share: Share) -> Self:
        """A view of one rank's share, from ids that are whole."""
        return replace(self, local=self.local[share.span], share=share)
