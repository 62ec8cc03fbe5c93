#!/usr/bin/env bash
# sbatch slurm/train.sbatch METHOD train.h5 -o model.h5 [OPTION...]
# Five minutes before its time limit, the job writes a checkpoint and goes back into the queue to carry on.
# Give sbatch --mem-per-cpu or --mem, and the command a --scratch folder on each node's own disk.
#SBATCH --job-name=mpirank-train
#SBATCH --output=%x-%j.log
#SBATCH --ntasks=8
#SBATCH --time=4:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
source "${MPIRANK_SLURM:-slurm}/common.sh" || exit

"${srun[@]}" "$MPIRANK" train "$@" --stop-on-usr1 &
step=$!
warned=false
trap 'warned=true; kill -USR1 "$step" || true' USR1

# A signal cuts `wait` short, while the ranks are still at work.
while kill -0 "$step" 2>/dev/null; do wait "$step" || true; done
wait "$step" && exit || status=$?

if $warned; then
    if ((${SLURM_RESTART_COUNT:-0} < MPIRANK_MAX_REQUEUES)); then
        echo "going back into the queue"
        scontrol requeue "$SLURM_JOB_ID"
    else
        echo "requeued $MPIRANK_MAX_REQUEUES times already; submit the same command to carry on"
    fi
fi
exit "$status"
