# What differs from one cluster to the next. Every job reads this file; docs/clusters.md explains it.

# module load python openmpi          # the site's own MPI, if you use it
# export SBATCH_ACCOUNT=...           # these two are for pipeline.sh; for a plain sbatch, set them in your shell
# export SBATCH_PARTITION=...
# export NUMBA_CACHE_DIR=$SCRATCH/numba   # where compute nodes cannot write in HOME

: "${MPIRANK:=$MPIRANK_SLURM/../.venv/bin/mpirank}"  # the program
: "${MPIRANK_MEMORY=--mem-per-cpu=2G}"  # what pipeline.sh asks for; empty for the site's default
: "${MPIRANK_PMI:=pmi2}"         # for srun --mpi=: pmi2 with MPICH and its kin, pmix with Open MPI
: "${MPIRANK_MAX_REQUEUES:=20}"  # how often training may go back into the queue for more time
