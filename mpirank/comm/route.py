"""An all-to-all transfer that is planned once, then carries questions out and answers back."""

import numpy as np
import pyarrow as pa

from mpirank.arrow import Rows, take
from mpirank.comm.base import Comm


def _bounds(counts: list[int]) -> list[tuple[int, int]]:
    stops = np.cumsum(counts).tolist()
    return list(zip([0, *stops], stops, strict=False))


def _swap_numpy(comm: Comm, rows: np.ndarray, sent: list[int], received: list[int]) -> np.ndarray:
    rows = np.ascontiguousarray(rows)
    arrived = np.empty((sum(received), *rows.shape[1:]), rows.dtype)
    comm.exchange(
        [(rank, rows[start:stop]) for rank, (start, stop) in enumerate(_bounds(sent)) if stop > start],
        [(rank, arrived[start:stop]) for rank, (start, stop) in enumerate(_bounds(received)) if stop > start],
    )
    return arrived


def _swap_arrow(comm: Comm, rows: pa.Array, sent: list[int]) -> pa.Array:
    batch = pa.RecordBatch.from_arrays([rows], ["rows"])
    messages = [batch[start:stop].serialize() if stop > start else b"" for start, stop in _bounds(sent)]
    arrived = [np.empty(size, np.uint8) for size in comm.alltoall([len(message) for message in messages])]
    comm.exchange(
        [(rank, np.frombuffer(message, np.uint8)) for rank, message in enumerate(messages) if len(message)],
        [(rank, message) for rank, message in enumerate(arrived) if len(message)],
    )
    parts = [pa.ipc.read_record_batch(pa.py_buffer(part), batch.schema)[0] for part in arrived if len(part)]
    return pa.concat_arrays([rows[:0], *parts])


class Route:
    """Where each of this rank's rows goes. Making one, and each of its methods, is collective."""

    def __init__(self, comm: Comm, destinations: np.ndarray) -> None:
        self._comm = comm
        if comm.size > 1:
            # numpy sorts narrow integers by radix.
            self._order = np.argsort(destinations.astype(np.min_scalar_type(comm.size)), kind="stable")
            self._sent = np.bincount(destinations, minlength=comm.size).tolist()
            self._received = comm.alltoall(self._sent)

    def send(self, rows: Rows) -> Rows:
        """The rows that are bound for this rank, by sender and then in the sender's order."""
        if self._comm.size == 1:
            return rows
        return self._swap(take(rows, self._order), self._sent, self._received)

    def reply(self, answers: Rows) -> Rows:
        """Return one answer for each row that arrived; get one for each row sent, in the original order."""
        if self._comm.size == 1:
            return answers
        places = np.empty_like(self._order)
        places[self._order] = np.arange(len(places))
        return take(self._swap(answers, self._received, self._sent), places)

    def _swap(self, rows: Rows, sent: list[int], received: list[int]) -> Rows:
        if isinstance(rows, np.ndarray):
            return _swap_numpy(self._comm, rows, sent, received)
        return _swap_arrow(self._comm, rows, sent)
