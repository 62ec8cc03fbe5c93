"""mpirank inside your own MPI program. Usage: mpiexec -n 4 python own_mpi_program.py LOG.csv MODEL.h5"""

import sys

import pyarrow.csv
from mpi4py import MPI

import mpirank

comm = MPI.COMM_WORLD
shard = pyarrow.csv.read_csv(sys.argv[1])[comm.rank :: comm.size]  # any rows may be on any rank

model = mpirank.BPR().fit(shard, comm=comm)
model.save(sys.argv[2])

lists = model.recommend(k=5)  # for this rank's share of the users
rows = comm.reduce(len(lists))
if comm.rank == 0:
    print(f"{comm.size} ranks made {rows} recommendations")
