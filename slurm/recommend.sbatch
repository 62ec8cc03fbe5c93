#!/usr/bin/env bash
# sbatch slurm/recommend.sbatch model.h5 -o lists.parquet [OPTION...]
#SBATCH --job-name=mpirank-recommend
#SBATCH --output=%x-%j.log
#SBATCH --ntasks=8
#SBATCH --mem-per-cpu=2G
#SBATCH --time=1:00:00
source "${MPIRANK_SLURM:-slurm}/common.sh" || exit

"${srun[@]}" "$MPIRANK" recommend "$@"
