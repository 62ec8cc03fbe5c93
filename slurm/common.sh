# Read by every sbatch file. Slurm runs a copy of those, so they find this folder as $MPIRANK_SLURM,
# or else as slurm/ in the folder that they were submitted from.

: "${MPIRANK_SLURM:=$PWD/slurm}"

# A job inherits the variables of the one that it was submitted from, and srun would take them for options.
if [ -n "${SLURM_STEP_NUM_TASKS-}" ]; then
    unset "${!SLURM_STEP@}" "${!SLURM_PTY_@}" "${!SLURM_CPU_BIND@}" "${!SLURM_MEM_BIND@}" SLURM_DISTRIBUTION
    unset PMI_FD PMI_JOBID PMI_RANK PMI_SIZE PMIX_RANK
fi
if [ -n "${SLURM_JOB_ID-}" ] && [ -n "${!SLURM_MEM_PER_*}" ]; then
    case $(scontrol show job "$SLURM_JOB_ID") in
    *MinMemoryCPU=[1-9]*) unset SLURM_MEM_PER_NODE SLURM_MEM_PER_GPU ;;
    *MinMemoryNode=[1-9]*) unset SLURM_MEM_PER_CPU SLURM_MEM_PER_GPU ;;
    *) unset "${!SLURM_MEM_PER_@}" ;;
    esac
fi

source "$MPIRANK_SLURM/site.sh"
set -euo pipefail  # only now, since sites' module scripts seldom bear it

srun=(srun --mpi="$MPIRANK_PMI" --kill-on-bad-exit)
