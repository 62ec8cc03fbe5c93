#!/usr/bin/env bash
# sbatch slurm/prepare.sbatch LOG... -o data.h5 [OPTION...]
#SBATCH --job-name=mpirank-prepare
#SBATCH --output=%x-%j.log
#SBATCH --ntasks=2
#SBATCH --mem-per-cpu=4G
#SBATCH --time=1:00:00
source "${MPIRANK_SLURM:-slurm}/common.sh" || exit

"${srun[@]}" "$MPIRANK" prepare "$@"
