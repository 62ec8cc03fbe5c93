#!/usr/bin/env bash
# sbatch --ntasks=N slurm/scaling.sbatch FOLDER METHOD train.h5 [OPTION...]
# Trains on N, N/2, ... 1 ranks, and writes what each run measured as a line of FOLDER/scaling.jsonl.
# Give --epochs or --iterations, so that all runs do the same work.
#SBATCH --job-name=mpirank-scaling
#SBATCH --output=%x-%j.log
#SBATCH --ntasks=8
#SBATCH --time=4:00:00
source "${MPIRANK_SLURM:-slurm}/common.sh" || exit

folder=$1
mkdir -p "$folder"
: >"$folder/scaling.jsonl"

# Downward, so that running out of memory or time costs only the smallest counts.
for ((ranks = SLURM_NTASKS; ranks >= 1; ranks /= 2)); do
    nodes=$(((ranks * SLURM_JOB_NUM_NODES + SLURM_NTASKS - 1) / SLURM_NTASKS))
    "${srun[@]}" --ntasks="$ranks" --nodes="$nodes" "$MPIRANK" train "${@:2}" -o "$folder/model.h5" -n "$ranks"
    "$MPIRANK" info "$folder/model.h5" --json >>"$folder/scaling.jsonl"
done
rm "$folder/model.h5"
