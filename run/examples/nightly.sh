#!/usr/bin/env bash
# A nightly job: retrain from yesterday's model, then write lists, neighbours and vectors.
# Usage: nightly.sh FOLDER LOG...
# The logs are added to the folder's data set. Those that it holds already are skipped.
set -euo pipefail
folder=$1
shift
mkdir -p "$folder"

[ -f "$folder/data.h5" ] && set -- "$folder/data.h5" "$@"
mpirank prepare "$@" -o "$folder/new-data.h5"
mv "$folder/new-data.h5" "$folder/data.h5"

start=()
[ -f "$folder/model.h5" ] && start=(--init "$folder/model.h5")
mpirank train blend "$folder/data.h5" -o "$folder/tonight.h5" ${start[@]+"${start[@]}"}
mv "$folder/tonight.h5" "$folder/model.h5"

mpirank recommend "$folder/model.h5" -k 10 -o "$folder/lists.parquet"
mpirank similar items "$folder/model.h5" -k 10 -o "$folder/neighbours.parquet"
mpirank export "$folder/model.h5" -o "$folder/vectors"
