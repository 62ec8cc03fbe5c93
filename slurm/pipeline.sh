#!/usr/bin/env bash
# slurm/pipeline.sh LOG FOLDER [METHOD [OPTION OF TRAIN...]]
# Submits prepare, split, train, evaluate and recommend, each to start when its input is there.
# The method is blend, unless another is named. Results and logs go to FOLDER. Prints each job's name and number.
MPIRANK_SLURM=$(cd "$(dirname "$0")" && pwd)
export MPIRANK_SLURM
source "$MPIRANK_SLURM/common.sh" || exit

if (($# < 2)); then
    echo "usage: $0 LOG FOLDER [METHOD [OPTION OF TRAIN...]]" >&2
    exit 2
fi
log=$1 folder=$2 method=${3:-blend}
mkdir -p "$folder"

repeats=()
[[ " ${*:4} " != *" --repeats "* ]] || repeats=(--repeats)

declare -A job
submit() { # STAGE, the stage that it waits for, ARGUMENT...
    local waiting=()
    [ -z "$2" ] || waiting=(--dependency="afterok:${job[$2]}" --kill-on-invalid-dep=yes)
    job[$1]=$(sbatch --parsable ${MPIRANK_MEMORY:+"$MPIRANK_MEMORY"} --output="$folder/$1.log" "${waiting[@]}" "$MPIRANK_SLURM/$1.sbatch" "${@:3}")
    job[$1]=${job[$1]%;*} # a cluster's name may follow
    echo "$1 ${job[$1]}"
}

submit prepare "" "$log" -o "$folder/data.h5"
submit split prepare "$folder/data.h5" --train "$folder/train.h5" --test "$folder/test.h5" ${repeats[@]+"${repeats[@]}"}
submit train split "$method" "$folder/train.h5" -o "$folder/model.h5" "${@:4}"
submit evaluate train "$folder/model.h5" "$folder/test.h5" ${repeats[@]+"${repeats[@]}"}
submit recommend train "$folder/model.h5" -o "$folder/lists.parquet"
