"""Moving equal blocks from rank to rank, in place: the ring of DBPR, the sparse products and top-k."""

from collections.abc import Iterator, Sequence

import numpy as np

from mpirank.comm.base import Comm, as_bytes

# Blocks move through a small buffer, so no rank needs room for a second copy of them.
_STEP_BYTES = 2**22


def hand_over(
    comm: Comm, sends: Sequence[tuple[int, np.ndarray]], receives: Sequence[tuple[int, np.ndarray]]
) -> None:
    """Like `Comm.exchange`, but the arrays received overwrite the ones sent. Waits for neighbours only.

    All the arrays have one size, on every rank.
    """
    if not sends:
        return
    size = sends[0][1].nbytes
    arrived = np.empty((len(receives), min(size, _STEP_BYTES)), np.uint8)
    with comm.timed("waiting"):
        for start in range(0, size, _STEP_BYTES):
            stop = min(start + _STEP_BYTES, size)
            comm.exchange(
                [(other, as_bytes(array)[start:stop]) for other, array in sends],
                [(other, piece[: stop - start]) for (other, _), piece in zip(receives, arrived, strict=True)],
            )
            for (_, array), piece in zip(receives, arrived, strict=True):
                as_bytes(array)[start:stop] = piece[: stop - start]


def _shift(comm: Comm, arrays: Sequence[np.ndarray]) -> None:
    if comm.size > 1:
        for array in arrays:
            hand_over(comm, [((comm.rank + 1) % comm.size, array)], [((comm.rank - 1) % comm.size, array)])


def visit(comm: Comm, *arrays: np.ndarray) -> Iterator[int]:
    """Collective. Show every rank's arrays here in turn, yielding whose they are; they end up at home.

    Each array has the same shape on every rank.
    """
    for step in range(comm.size):
        yield (comm.rank - step) % comm.size
        _shift(comm, arrays)


def _pass_on(comm: Comm, sent: np.ndarray, received: np.ndarray) -> None:
    comm.exchange([((comm.rank + 1) % comm.size, sent)], [((comm.rank - 1) % comm.size, received)])


def show(comm: Comm, own: np.ndarray, spare: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Collective. Yield every rank's number and array, this rank's last. Copies travel in `spare`.

    That takes more memory than `visit`, and fewer hops and copies.
    """
    for step in range(1, comm.size):
        if step == 1:
            _pass_on(comm, own, spare)
        else:
            _shift(comm, [spare])
        yield (comm.rank - step) % comm.size, spare
    yield comm.rank, own


def collect(comm: Comm, own: np.ndarray, spare: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Collective. Yield every rank's number and totals, to add to, in the order of `show`.

    The caller sets the first totals that it is given. Its own end up in `own`, and the others travel in `spare`.
    """
    for step in range(1, comm.size):
        yield (comm.rank - step) % comm.size, spare
        if step < comm.size - 1:
            _shift(comm, [spare])
        else:
            _pass_on(comm, spare, own)
    yield comm.rank, own
