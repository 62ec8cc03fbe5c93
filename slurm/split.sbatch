#!/usr/bin/env bash
# sbatch slurm/split.sbatch data.h5 --train train.h5 --test test.h5 [OPTION...]
# Give sbatch --mem-per-cpu or --mem, and the command a --scratch folder on each node's own disk.
#SBATCH --job-name=mpirank-split
#SBATCH --output=%x-%j.log
#SBATCH --ntasks=4
#SBATCH --time=0:30:00
source "${MPIRANK_SLURM:-slurm}/common.sh" || exit

"${srun[@]}" "$MPIRANK" split "$@"
