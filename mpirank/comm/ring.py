"""Moving equal blocks from rank to rank: the ring of DBPR, the sparse products and top-k.

`visit`, `show`, `collect` and `show_and_collect` yield a stop at a time. Where `Comm.overlaps`, a second thread
makes the next hop during a stop. So the body of the loop must not communicate, nor change what it is shown.
The arithmetic is the same either way.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm, Transfer, as_bytes

# Blocks move through a small buffer, so no rank needs room for a second copy of them.
_STEP_BYTES = 2**22
_AHEAD_BYTES = 2**26  # the most that may arrive while the block that it replaces is still being read
_FEWEST_BYTES = 2**18  # less has arrived before a thread could start
_POLL_SECONDS = 0.0005  # a long message moves only during MPI calls, and each takes the core from the kernel


def _in_steps(
    comm: Comm, sends: Sequence[Transfer], receives: Sequence[Transfer]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Exchange arrays of one size through a buffer. Yields a part of a receiving array, and what came for it."""
    size = sends[0][1].nbytes
    buffers = np.empty((len(receives), min(size, _STEP_BYTES)), np.uint8)
    for start in range(0, size, _STEP_BYTES):
        part, arrived = slice(start, start + _STEP_BYTES), buffers[:, : size - start]
        comm.exchange(
            [(other, as_bytes(array)[part]) for other, array in sends],
            [(other, piece) for (other, _), piece in zip(receives, arrived, strict=True)],
        )
        for (_, array), piece in zip(receives, arrived, strict=True):
            yield as_bytes(array)[part], piece


def hand_over(comm: Comm, sends: Sequence[Transfer], receives: Sequence[Transfer]) -> None:
    """Like `Comm.exchange`, but the arrays received overwrite the ones sent. Waits for neighbours only.

    All the arrays have one size, on every rank.
    """
    if sends:
        with comm.timed("waiting"):
            for part, arrived in _in_steps(comm, sends, receives):
                part[:] = arrived


def _onward(comm: Comm, sent: np.ndarray, received: np.ndarray) -> tuple[list[Transfer], list[Transfer]]:
    return [((comm.rank + 1) % comm.size, sent)], [((comm.rank - 1) % comm.size, received)]


class _Hop(NamedTuple):
    """What takes the ring from one stop to the next."""

    during: Callable[[], None] | None  # the transfers that can be made while the stop's work goes on
    after: Callable[[], None] | None


def _overlaps(comm: Comm, size: int) -> bool:
    return size >= _FEWEST_BYTES and comm.overlaps


def _copying(comm: Comm, sent: np.ndarray, received: np.ndarray) -> _Hop:
    """The stop reads `sent`, and leaves `received` alone."""

    def copy() -> None:
        comm.exchange(*_onward(comm, sent, received))

    return _Hop(copy, None) if _overlaps(comm, sent.nbytes) else _Hop(None, copy)


def _replacing(comm: Comm, arrays: Sequence[np.ndarray], overlap: bool = True) -> _Hop:
    """The stop reads the arrays, and then they become those of the rank before."""
    size = sum(array.nbytes for array in arrays)
    left = room = _AHEAD_BYTES if overlap and _overlaps(comm, size) else 0
    heads, tails = [], []
    for flat in map(as_bytes, arrays):
        heads.append((flat[:left], np.empty_like(flat[:left])))
        tails.append(flat[left:])
        left = max(0, left - len(flat))

    def send_ahead() -> None:
        for head, early in heads:
            comm.exchange(*_onward(comm, head, early))

    def replace() -> None:
        for (head, early), tail in zip(heads, tails, strict=True):
            head[:] = early
            hand_over(comm, *_onward(comm, tail, tail))

    return _Hop(send_ahead if room else None, replace)


def _adding(comm: Comm, sent: np.ndarray, totals: np.ndarray) -> _Hop:
    """The stop writes `totals`, which then gain what the rank before has sent. `sent` is used up."""

    def add_as_it_comes() -> None:
        for part, arrived in _in_steps(comm, *_onward(comm, sent, totals)):
            np.add(part := part.view(totals.dtype), arrived.view(totals.dtype), out=part)

    def add() -> None:
        np.add(totals, sent, out=totals)

    if _overlaps(comm, sent.nbytes):
        return _Hop(lambda: hand_over(comm, *_onward(comm, sent, sent)), add)
    return _Hop(None, add_as_it_comes)


@contextmanager
def _meanwhile(comm: Comm, transfers: Sequence[Callable[[], None]]) -> Iterator[None]:
    """Make transfers on a second thread. It ends with the block, even a failed one, so MPI has one caller."""
    if not transfers:
        yield
        return
    under_way, idle = threading.Event(), threading.Event()

    def pause() -> None:
        under_way.set()
        idle.wait(_POLL_SECONDS)

    with comm.lent(pause) as wait_for, ThreadPoolExecutor(1) as thread:
        try:
            made = thread.submit(lambda: [transfer() for transfer in transfers])
            made.add_done_callback(lambda _: under_way.set())
            under_way.wait()  # or the kernel may keep the core from the new thread for milliseconds
            yield
        finally:
            idle.set()
        wait_for(made.result)


@contextmanager
def _stop(comm: Comm, hops: Sequence[_Hop]) -> Iterator[None]:
    with _meanwhile(comm, [hop.during for hop in hops if hop.during]):
        yield
    for hop in hops:
        if hop.after:
            hop.after()


def visit(comm: Comm, *arrays: np.ndarray, overlap: bool = True) -> Iterator[int]:
    """Collective. Show every rank's arrays here in turn, yielding whose they are; they end up at home.

    Each array has the same shape on every rank.
    """
    hops = [_replacing(comm, arrays, overlap)] if comm.size > 1 else []
    for step in range(comm.size):
        with _stop(comm, hops):
            yield (comm.rank - step) % comm.size


def _showing(comm: Comm, own: np.ndarray, spare: np.ndarray) -> list[list[_Hop]]:
    """The hops of each stop, for `own` and then the other ranks' arrays in `spare`."""
    if comm.size == 1:
        return [[]]
    return [[_copying(comm, own, spare)], *[[_replacing(comm, [spare])]] * (comm.size - 2), []]


def _collecting(comm: Comm, own: np.ndarray, spare: np.ndarray) -> Iterator[tuple[np.ndarray, list[_Hop]]]:
    """The totals and the hops of each stop. The two arrays take turns to be written and to travel."""
    totals, sent = (own, spare) if comm.size % 2 else (spare, own)
    for step in range(comm.size):
        yield totals, [_adding(comm, sent, totals)] if step else []
        totals, sent = sent, totals


def show(comm: Comm, own: np.ndarray, spare: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Collective. Yield every rank's number and array, this rank's first. Copies travel in `spare`.

    That takes more memory than `visit`, and fewer hops and copies.
    """
    for step, hops in enumerate(_showing(comm, own, spare)):
        with _stop(comm, hops):
            yield (comm.rank - step) % comm.size, spare if step else own


def collect(comm: Comm, own: np.ndarray, spare: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Collective. Yield every rank's number, this rank's last, and an array to fill with our part of its totals.

    The sum of all ranks' parts ends up in `own`.
    """
    for step, (totals, hops) in enumerate(_collecting(comm, own, spare), 1):
        with _stop(comm, hops):
            yield (comm.rank - step) % comm.size, totals


def show_and_collect(
    comm: Comm, shown: tuple[np.ndarray, np.ndarray], collected: tuple[np.ndarray, np.ndarray]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Collective. Both at once, each with its `own` and its `spare`, in the order of `collect`."""
    first, *later = _showing(comm, *shown)
    with _stop(comm, first):
        pass
    stops = zip([*later, []], _collecting(comm, *collected), strict=True)
    for step, (hops, (totals, more_hops)) in enumerate(stops, 1):
        with _stop(comm, hops + more_hops):
            yield (comm.rank - step) % comm.size, shown[step < comm.size], totals
