#!/usr/bin/env bash
# sbatch slurm/evaluate.sbatch model.h5 test.h5 [OPTION...]
# Give sbatch --mem-per-cpu or --mem, and the command a --scratch folder on each node's own disk.
#SBATCH --job-name=mpirank-evaluate
#SBATCH --output=%x-%j.log
#SBATCH --ntasks=8
#SBATCH --time=1:00:00
source "${MPIRANK_SLURM:-slurm}/common.sh" || exit

"${srun[@]}" "$MPIRANK" evaluate "$@"
