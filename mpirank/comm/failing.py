"""What failing ranks settle among themselves, while the others may be anywhere.

It uses COMM_WORLD, on which nothing else is sent: all work is done on a duplicate.
"""

import os

from mpi4py import MPI

from mpirank.comm.mpi import finishes


def common_status(status: int, seconds: float) -> int | None:
    """Rank 0's exit status if every rank makes this call within the time, and otherwise None."""
    # A latecomer can pass a barrier that the others have given up on, but not two.
    if all(finishes(MPI.COMM_WORLD.Ibarrier(), seconds) for _ in range(2)):
        return MPI.COMM_WORLD.bcast(status)
    return None


def is_first(seconds: float) -> bool:
    """Whether no lower rank has made this call, or makes it within the time."""
    world = MPI.COMM_WORLD
    for higher in range(world.rank + 1, world.size):
        world.Isend(b"", higher).Free()
    return not finishes(world.Irecv(bytearray(), MPI.ANY_SOURCE), seconds)


def abort(status: int) -> None:
    """End every rank."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # MPI would add a message of its own
    MPI.COMM_WORLD.Abort(status)
