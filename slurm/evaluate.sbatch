#!/usr/bin/env bash
# sbatch slurm/evaluate.sbatch model.h5 test.h5 [OPTION...]
#SBATCH --job-name=mpirank-evaluate
#SBATCH --output=%x-%j.log
#SBATCH --ntasks=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=1:00:00
source "${MPIRANK_SLURM:-slurm}/common.sh" || exit

"${srun[@]}" "$MPIRANK" evaluate "$@"
