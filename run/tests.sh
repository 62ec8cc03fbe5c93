#!/usr/bin/env bash
# Installs into .venv, then runs the tests: tests/alone in plain processes, tests/ranks under mpiexec.
# With --all, also the slow ones: the examples and the manual, and five ranks.
set -euo pipefail
cd "$(dirname "$0")/.."

run/install.sh test
export PATH="$PWD/.venv/bin:$PATH"

# In two halves at once, since most of these tests keep only one core busy.
half=(tests/alone/ingest tests/alone/test_{api*,blend,ease,neighbors,re[apq]*,tune}.py)
slow=(tests/alone/test_{examples,serving_examples,papers}.py)
report=$(mktemp)
trap 'rm -f "$report"' EXIT
python -m pytest --quiet -p no:cacheprovider "${half[@]}" >"$report" 2>&1 &
status=0
python -m pytest --quiet tests/alone "${half[@]/#/--ignore=}" "${slow[@]/#/--ignore=}" || status=$?
wait $! || status=$?
cat "$report"
[ "$status" = 0 ] || exit "$status"

# Lets ranks share a core. Only rank 0 reports; a failure on any rank prints itself and ends the job.
export MPIR_CVAR_CH4_PROGRESS_THROTTLE=1 MPIR_CVAR_CH4_PROGRESS_THROTTLE_NO_PROGRESS_COUNT=64
on_ranks() {
    echo "on $1 rank(s): ${*:2}"
    mpiexec -n "$1" python -m pytest --quiet --with-mpi -p no:cacheprovider "${@:2}" </dev/null
}
for ranks in 1 2 3; do
    on_ranks "$ranks" tests/ranks
done

if [ "${1:-}" = --all ]; then
    on_ranks 5 tests/ranks/test_{als,svd,tsqr,storage}.py
    python -m pytest --quiet "${slow[@]}"
fi
