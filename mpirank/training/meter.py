"""Measuring a run of training."""

import time
from typing import Any

from mpirank.comm.base import Comm
from mpirank.comm.machine import peak_memory_bytes


class Meter:
    def __init__(self, comm: Comm) -> None:
        self._comm, self._started = comm, time.perf_counter()
        self._before, self._bytes_before = dict(comm.seconds), comm.bytes_sent
        self.earlier_seconds = 0.0  # before the checkpoint that this run resumed from

    def _spent(self, phase: str) -> float:
        return self._comm.seconds[phase] - self._before[phase]

    def seconds(self) -> float:
        return self.earlier_seconds + time.perf_counter() - self._started - self._spent("compiling")

    def facts(self) -> dict[str, Any]:
        """Collective. Phases are means over the ranks."""
        comm, seconds = self._comm, self.seconds()
        phases = {phase: self._spent(phase) for phase in ("waiting", "io")}
        phases = {"compute": seconds - self.earlier_seconds - sum(phases.values()), **phases}
        phases["loading"] = self._before["io"]
        return {
            "ranks": comm.size,
            "train_seconds": comm.largest(seconds),
            "bytes_sent": comm.total(comm.bytes_sent - self._bytes_before),
            "phase_seconds": {phase: comm.total(spent) / comm.size for phase, spent in phases.items()},
            "peak_memory_bytes": comm.largest(peak_memory_bytes()),
        }
