"""Trying the ranks together. Every function is collective, and a trial that fails raises."""

import secrets
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mpirank.comm import ring
from mpirank.comm.base import Comm
from mpirank.comm.job import cleanups
from mpirank.comm.machine import cpu_numbers
from mpirank.doctor.survey import Finding, vector_instructions
from mpirank.errors import MpirankError
from mpirank.storage import hdf5
from mpirank.storage.claims import claiming
from mpirank.storage.reader import reading
from mpirank.wording import counted

_NUMBERS = 2**17  # 1 MiB a rank


def trials(comm: Comm, folder: Path) -> Iterator[Finding]:
    yield _placement(comm)
    yield _ring(comm)
    yield _parallel_write(comm, folder)


def _block_of(rank: int) -> np.ndarray:
    return np.arange(rank * _NUMBERS, (rank + 1) * _NUMBERS, dtype=np.int64)


def _placement(comm: Comm) -> Finding:
    places = comm.allgather((comm.host(), cpu_numbers()))
    ranks = Counter(host for host, _ in places)
    kinds = sorted(set(comm.allgather(vector_instructions())))
    cures = []
    for host, count in ranks.items():
        if count > (cpus := len({cpu for other, numbers in places if other == host for cpu in numbers})):
            cures = [f"{count} ranks share {counted(cpus, 'CPU')} on {host}: start one rank a core"]
    if len(kinds) > 1:
        cures.append(f"the CPUs differ ({', '.join(kinds)}): for repeatable bits, ask for one kind of node")
    return Finding("ranks", f"{comm.size} on {counted(len(ranks), 'host')}", "; ".join(cures))


def _ring(comm: Comm) -> Finding:
    block, before = _block_of(comm.rank), comm.seconds["waiting"]
    intact = [np.array_equal(block, _block_of(owner)) for owner in ring.visit(comm, block, overlap=False)]
    seconds = comm.largest(comm.seconds["waiting"] - before)
    if not comm.all(all(intact)):
        raise MpirankError("blocks were damaged on their way around the ring; use another MPI library")
    if comm.size == 1:
        return Finding("ring", "not tried", "use -n 2 or more")
    return Finding("ring", f"ok, {comm.size * block.nbytes / seconds / 1e6:,.0f} MB/s from each rank")


def _parallel_write(comm: Comm, folder: Path) -> Finding:
    path = folder / f"mpirank-doctor-{comm.broadcast(secrets.token_hex(4))}.h5"
    with claiming(comm, [path]):
        pass
    cleanups.append(path.unlink)
    started = time.perf_counter()
    with hdf5.create(comm, path, "dataset", {}, {"blocks": ((comm.size, _NUMBERS), np.int64)}) as write:
        write("blocks", comm.rank, _block_of(comm.rank)[None])
    seconds = time.perf_counter() - started
    other = (comm.rank + comm.size // 2) % comm.size  # likely on another host
    with reading(comm, path, "dataset") as file:
        intact = np.array_equal(file.arrays["blocks"][other], _block_of(other))
    if not comm.all(intact):
        raise MpirankError(f"ranks do not read what others wrote in {folder}; use a parallel file system")
    if comm.rank == 0:
        path.unlink()
    cleanups.remove(path.unlink)
    found = f"ok, 1 MiB from each rank into one file in {folder.resolve()}, {seconds:.2f} s"
    return Finding("writing", found)
