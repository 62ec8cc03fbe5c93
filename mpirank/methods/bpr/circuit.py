"""Taking the item blocks around the ring, an epoch at a time."""

from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.ring import hand_over
from mpirank.data.hashing import stream
from mpirank.methods.bpr.strata import Schedule
from mpirank.methods.bpr.update import Rates
from mpirank.methods.bpr.worker import Worker


class EpochWork(NamedTuple):
    """What one rank did in an epoch."""

    loss: float  # summed over a sample
    sampled: int
    triplets: np.ndarray  # at each stop


class Circuit:
    """`held` has the rows of the two blocks that the schedule gives this rank at the start of `epoch`."""

    def __init__(self, comm: Comm, schedule: Schedule, worker: Worker, held: np.ndarray, epoch: int) -> None:
        self._comm, self._schedule, self.worker = comm, schedule, worker
        self.held = held
        self._at = (epoch, 0)

    @property
    def blocks(self) -> tuple[int, int]:
        return self._schedule.blocks(*self._at, self._comm.rank)

    def run(self, epoch: int, rates: Rates, seed: int) -> EpochWork:
        """Collective, but a rank waits only for the ranks that it trades blocks with."""
        stops = []
        for stop in range(self._comm.size):
            self._move_to(epoch, stop)
            state = stream(seed, epoch, stop, self._comm.rank)
            crosses = self._schedule.crosses(epoch)
            stops.append(self.worker.train(self.blocks, self.held, crosses, rates, state))
        losses, sampled, triplets = zip(*stops, strict=True)
        return EpochWork(sum(losses), sum(sampled), np.array(triplets))

    def _move_to(self, epoch: int, stop: int) -> None:
        halves = self.held.reshape(2, -1, self.held.shape[1])
        old, new = self.blocks, self._schedule.blocks(epoch, stop, self._comm.rank)
        moving = [side for side in (0, 1) if old[side] != new[side]]
        # Both ends list their blocks in ascending order, so two blocks on one path cannot cross.
        leaving, arriving = sorted(moving, key=old.__getitem__), sorted(moving, key=new.__getitem__)
        hand_over(
            self._comm,
            [(self._schedule.holder(epoch, stop, old[side]), halves[side]) for side in leaving],
            [(self._schedule.holder(*self._at, new[side]), halves[side]) for side in arriving],
        )
        self._at = (epoch, stop)
