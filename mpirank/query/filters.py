"""Lists of ids that a user gives: whom to ask about, and what may or may not be listed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
import pyarrow as pa

from mpirank.arrow import take
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Ids
from mpirank.errors import InputError
from mpirank.wording import counted

T = TypeVar("T")

_NAMED = 5
FEW = 64  # excluded items, which one request skips without a catalogue of its own
REMEMBERED = 4  # filters whose catalogues are kept


@dataclass(frozen=True, eq=False)
class IdList:
    texts: pa.LargeStringArray  # this rank's run of them
    name: str  # what to call the list in a message
    strict: bool = False  # of a file: it is an error if none of its ids is known
    lasting: bool = False  # this very list may come again

    def report(self, comm: Comm, unknown: np.ndarray, fate: str, may_be_empty: bool = False) -> None:
        """Collective. Count the ids that a mask calls unknown and name the first few."""
        places = np.flatnonzero(unknown)
        firsts = take(self.texts, places[:_NAMED]).to_pylist() if len(places) else []
        sizes, counts, names = zip(*comm.allgather((len(unknown), len(places), firsts)), strict=True)
        size, count = sum(sizes), sum(counts)
        if size == 0 and self.strict and not may_be_empty:
            raise InputError(f"{self.name} has no ids")
        if count:
            examples = ", ".join([repr(name) for part in names for name in part][:_NAMED])
            examples += ", ..." * (count > _NAMED)
            if count == size and self.strict:
                raise InputError(f"the model knows none of the ids in {self.name}: {examples}")
            comm.warn(f"{self.name} has {counted(count, 'unknown id')} of {size:,}, {fate}: {examples}")

    def indexes(self, comm: Comm, ids: Ids, fate: str) -> np.ndarray:
        """Collective. Of a short list: the indexes of those that are among `ids`, ascending."""
        indexes = ids.match(comm, self.texts)
        known = set(indexes.tolist())
        if self.strict or comm.any(-1 in known):
            self.report(comm, indexes < 0, fate, may_be_empty=True)
        return np.array(sorted(known - {-1}), np.int32)

    def mask(self, comm: Comm, ids: Ids, may_be_empty: bool = False) -> np.ndarray:
        """Collective. Which of this rank's share of `ids` are in the list."""
        indexes = ids.match(comm, self.texts)
        self.report(comm, indexes < 0, "ignored", may_be_empty)
        indexes, listed = indexes[indexes >= 0], np.zeros(ids.share.count, bool)
        listed[Route(comm, ids.share.owners(indexes)).send(indexes) - ids.share.start] = True
        return listed


def eligible(comm: Comm, ids: Ids, only: IdList | None, exclude: IdList | None) -> np.ndarray | None:
    """Collective. A mask over this rank's share of `ids`, or None where nothing is filtered."""
    if only is None and exclude is None:
        return None
    allowed = only.mask(comm, ids) if only else np.ones(ids.share.count, bool)
    return allowed & ~exclude.mask(comm, ids, may_be_empty=True) if exclude else allowed


class Filtered(Generic[T]):
    """A catalogue of all the ids, and one for each of the last few filters. Each is made when first needed."""

    def __init__(self, ids: Ids, make: Callable[[Comm, np.ndarray | None], T]) -> None:
        """`make` is collective, and takes what `eligible` gives."""
        self._ids, self._make = ids, make
        self._whole: T | None = None
        self._kept: list[tuple[IdList | None, IdList | None, T]] = []  # the newest first

    def under(
        self, comm: Comm, only: IdList | None, exclude: IdList | None, queries: int
    ) -> tuple[T, np.ndarray | None]:
        """Collective. The catalogue for so many queries, and any indexes that a lone query must skip itself."""
        if exclude and comm.size == queries == 1 and len(exclude.texts) <= FEW:
            return self._catalogue(comm, only, None), exclude.indexes(comm, self._ids, "ignored")
        return self._catalogue(comm, only, exclude), None

    def _catalogue(self, comm: Comm, only: IdList | None, exclude: IdList | None) -> T:
        if only is None and exclude is None:
            if self._whole is None:
                self._whole = self._make(comm, None)
            return self._whole
        found = next((kept[2] for kept in self._kept if kept[0] is only and kept[1] is exclude), None)
        if comm.all(found is not None) and found is not None:
            return found
        made = self._make(comm, eligible(comm, self._ids, only, exclude))
        if all(one is None or one.lasting for one in (only, exclude)):
            self._kept = [(only, exclude, made), *self._kept[: REMEMBERED - 1]]
        return made
