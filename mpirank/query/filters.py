"""Lists of ids that a user gives: whom to ask about, and what may or may not be listed."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from mpirank.arrow import take
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Ids
from mpirank.errors import InputError
from mpirank.wording import counted

_NAMED = 5
FEW = 64  # excluded items, which one request skips without a catalogue of its own
REMEMBERED = 4  # filters whose catalogues are kept


@dataclass(frozen=True, eq=False)
class IdList:
    texts: pa.LargeStringArray  # this rank's run of them
    name: str  # what to call the list in a message
    strict: bool = False  # of a file: it is an error if none of its ids is known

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
