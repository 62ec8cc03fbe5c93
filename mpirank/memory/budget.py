"""An operation's memory: when it begins to spill, what it says of that, and what it must refuse."""

import errno
import logging
import math
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING

from mpirank.comm.base import Comm
from mpirank.errors import MpirankError
from mpirank.memory.scratch import cannot_spill, check_scratch, scratch_folder
from mpirank.wording import counted, in_bytes

if TYPE_CHECKING:
    from mpirank.memory.spilling import Spiller

PROGRAM_BYTES = (
    280 * 2**20
)  # what is not in numpy's arrays: Python, the libraries, the compiler, batches of text
_STILL_TO_LOAD = 160 * 2**20  # of that, at most, when a job first looks at its memory
_USABLE = 0.9  # of the free memory; spilled pages pass through the rest
_UNFORESEEN = 64  # a job gets ready to spill if so many times its estimate would not fit
_NOT_WORTH_CHECKING, _NOT_WORTH_REFUSING = 2**22, 2**25
_CAN_SPILL = sys.platform == "linux"


class _Budget:
    """Every method is collective. The usual allocator stays until there is a reason to expect a spill."""

    def __init__(self, comm: Comm, limit: int | None, scratch: str | None, output: Path | None) -> None:
        self.comm, self.limit, self._scratch, self._output = comm, limit, scratch, output
        self.spiller: Spiller | None = None
        self.most = 0.0  # bytes that the arrays of the items may take
        self.undo, self._told = ExitStack(), False

    def folder(self) -> Path:
        """Not collective."""
        return scratch_folder(self._scratch, self._output)

    def get_ready(self, free: float) -> None:
        from mpirank.memory.spilling import Spiller

        self.most = min((self.limit or math.inf) - PROGRAM_BYTES, free)
        room = min(self.most, _USABLE * free - _STILL_TO_LOAD)
        self.spiller = Spiller(int(max(room, 0)), self.folder())
        self.undo.enter_context(self.spiller.in_use())

    def foretell(self, comm: Comm, spiller: "Spiller", needed: float) -> None:
        if not (self.limit or self._told) and needed > spiller.room:
            sizes = f"about {in_bytes(needed)} more a rank, and {in_bytes(spiller.room)} is free"
            comm.warn(f"this job needs {sizes}, so it spills to {spiller.folder} (set this with --scratch)")
            self._told = comm.rank == 0

    def tell(self) -> None:
        if self.spiller and (spilled := self.comm.largest(self.spiller.most_spilled)):
            level = logging.INFO if self.limit or self._told else logging.WARNING
            self.comm.say(f"spilled up to {in_bytes(spilled)} a rank to {self.spiller.folder}", level)


_budget: ContextVar[_Budget | None] = ContextVar("budget", default=None)


@contextmanager
def within_memory(
    comm: Comm, limit: int | None = None, scratch: str | None = None, output: Path | None = None
) -> Iterator[None]:
    """Collective. Inside, the arrays that do not fit in a rank's `limit`, or in what is free, spill to disk.

    Inside another such block, it does nothing.
    """
    if _budget.get():
        yield
        return
    budget = _Budget(comm, limit, scratch, output)
    with budget.undo:
        budget.undo.callback(_budget.reset, _budget.set(budget))
        if scratch:
            check_scratch(comm, scratch)
        if limit:
            _keep_to(budget, limit)
        try:
            yield
        except MemoryError:
            # A rank is told of another's failure, but not of its cause.
            if budget.spiller and (budget.spiller.error or comm.size > 1):
                error = budget.spiller.error or errno.ENOSPC
                raise MpirankError(cannot_spill(budget.spiller.folder, error)) from None
            raise
    budget.tell()


def _keep_to(budget: _Budget, limit: int) -> None:
    from mpirank.memory.room import free_memory

    if not _CAN_SPILL:
        budget.comm.warn("on this system only `prepare` keeps to --memory-limit")
        return
    if limit < PROGRAM_BYTES:
        budget.comm.warn(
            f"the program itself may take {in_bytes(PROGRAM_BYTES)}, which is over --memory-limit"
        )
    budget.get_ready(free_memory(budget.comm))


def current_scratch() -> Path:
    """Not collective. The folder that this operation spills to."""
    return budget.folder() if (budget := _budget.get()) else scratch_folder(None, None)


def room_for_arrays() -> float:
    """Not collective. The bytes that this process's arrays may take before they spill; infinite if none will."""
    budget = _budget.get()
    return budget.spiller.room if budget and budget.spiller else math.inf


def check_memory(
    comm: Comm, shared: int, on_every_rank: int = 0, of_items: int = 0, fewer: str = "factors"
) -> None:
    """Collective. Get ready to spill, or refuse a job that cannot run even so.

    `shared` is the bytes that the job is about to take in all, to be split among the ranks. `of_items` of them
    are read in no order, so they must fit in memory, as must what is `on_every_rank`. `fewer` is what a user can
    lower to need less.
    """
    needed, budget = shared / comm.size + on_every_rank, _budget.get()
    if needed < _NOT_WORTH_CHECKING:
        return
    from mpirank.memory.room import free_addresses, free_memory

    free = free_memory(comm)
    # Ranks that are threads share the budget of their process, which has got ready before they began.
    if _CAN_SPILL and budget and budget.comm is comm and not budget.spiller and needed * _UNFORESEEN > free:
        budget.get_ready(free)
    _refuse_beyond(comm, free_addresses(comm), shared, on_every_rank, "this job needs", fewer)
    if budget and budget.spiller:
        threads = comm.size // budget.comm.size or 1
        _refuse_beyond(comm, budget.most / threads, of_items, on_every_rank, "the items alone need", fewer)
        budget.foretell(comm, budget.spiller, needed * threads)
    else:
        _refuse_beyond(comm, free, shared, on_every_rank, "this job needs", fewer)


def _refuse_beyond(comm: Comm, room: float, shared: int, on_every_rank: int, who: str, fewer: str) -> None:
    needed = shared / comm.size + on_every_rank
    if needed > max(room, _NOT_WORTH_REFUSING):
        cure = "give each rank more memory"
        if room > on_every_rank:
            cure = f"use at least {counted(math.ceil(shared / (room - on_every_rank)), 'rank')} with that much each"
        raise MpirankError(
            f"{who} about {in_bytes(needed)} more a rank on {counted(comm.size, 'rank')}, and"
            f" {in_bytes(max(room, 0))} is free for each: {cure} (more machines), or fewer {fewer}"
        )
