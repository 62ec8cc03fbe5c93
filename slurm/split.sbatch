#!/usr/bin/env bash
# sbatch slurm/split.sbatch data.h5 --train train.h5 --test test.h5 [OPTION...]
#SBATCH --job-name=mpirank-split
#SBATCH --output=%x-%j.log
#SBATCH --ntasks=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=0:30:00
source "${MPIRANK_SLURM:-slurm}/common.sh" || exit

"${srun[@]}" "$MPIRANK" split "$@"
