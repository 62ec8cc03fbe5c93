# Read by every sbatch file. Slurm runs a copy of those, so they find this folder as $MPIRANK_SLURM,
# or else as slurm/ in the folder that they were submitted from.

: "${MPIRANK_SLURM:=$PWD/slurm}"
source "$MPIRANK_SLURM/site.sh"
set -euo pipefail  # only now, since sites' module scripts seldom bear it

srun=(srun --mpi="$MPIRANK_PMI" --kill-on-bad-exit)
