#!/usr/bin/env bash
# sbatch slurm/tune.sbatch METHOD train.h5 -o best.toml --seconds S [OPTION...]
# Keep S below the time limit. A job that is requeued, or submitted again, keeps its finished trials.
#SBATCH --job-name=mpirank-tune
#SBATCH --output=%x-%j.log
#SBATCH --ntasks=8
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
source "${MPIRANK_SLURM:-slurm}/common.sh" || exit

"${srun[@]}" "$MPIRANK" tune "$@"
