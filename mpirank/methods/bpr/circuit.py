"""Taking the item blocks around the ring, a lap at a time."""

from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.ring import hand_over
from mpirank.data.hashing import stream
from mpirank.methods.bpr.sampler import EVERYONE, Portion
from mpirank.methods.bpr.strata import Schedule
from mpirank.methods.bpr.update import Rates
from mpirank.methods.bpr.worker import Worker


class LapWork(NamedTuple):
    """What one rank did in a lap."""

    loss: float  # summed over a sample
    sampled: int
    triplets: np.ndarray  # at each stop


class Circuit:
    """`held` has the rows of the two blocks that the schedule gives this rank at the start of `lap`."""

    def __init__(self, comm: Comm, schedule: Schedule, worker: Worker, held: np.ndarray, lap: int) -> None:
        self._comm, self._schedule, self.worker = comm, schedule, worker
        self.users, self.held = worker.user_vectors, held
        self._at = (lap, 0)

    @property
    def blocks(self) -> tuple[int, int]:
        return self._schedule.blocks(*self._at, self._comm.rank)

    def run(self, lap: int, rates: Rates, seed: int, portion: Portion = EVERYONE) -> LapWork:
        """Collective, but a rank waits only for the ranks that it trades blocks with."""
        stops = []
        for stop in range(self._comm.size):
            self._move_to(lap, stop)
            state = stream(seed, lap, stop, self._comm.rank)
            crosses = self._schedule.crosses(lap)
            stops.append(self.worker.train(self.blocks, self.held, crosses, rates, state, portion))
        losses, sampled, triplets = zip(*stops, strict=True)
        return LapWork(sum(losses), sum(sampled), np.array(triplets))

    def _move_to(self, lap: int, stop: int) -> None:
        halves = self.held.reshape(2, -1, self.held.shape[1])
        old, new = self.blocks, self._schedule.blocks(lap, stop, self._comm.rank)
        moving = [side for side in (0, 1) if old[side] != new[side]]
        # Both ends list their blocks in ascending order, so two blocks on one path cannot cross.
        leaving, arriving = sorted(moving, key=old.__getitem__), sorted(moving, key=new.__getitem__)
        hand_over(
            self._comm,
            [(self._schedule.holder(lap, stop, old[side]), halves[side]) for side in leaving],
            [(self._schedule.holder(*self._at, new[side]), halves[side]) for side in arriving],
        )
        self._at = (lap, stop)
