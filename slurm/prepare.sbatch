#!/usr/bin/env bash
# sbatch slurm/prepare.sbatch LOG... -o data.h5 [OPTION...]
# Give sbatch --mem-per-cpu or --mem, and the command a --scratch folder on each node's own disk.
#SBATCH --job-name=mpirank-prepare
#SBATCH --output=%x-%j.log
#SBATCH --ntasks=2
#SBATCH --time=1:00:00
source "${MPIRANK_SLURM:-slurm}/common.sh" || exit

"${srun[@]}" "$MPIRANK" prepare "$@"
