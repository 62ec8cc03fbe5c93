#!/usr/bin/env bash
# Installs into .venv, then runs the tests: tests/alone in plain processes, tests/ranks under mpiexec.
set -euo pipefail
cd "$(dirname "$0")/.."

run/install.sh test
export PATH="$PWD/.venv/bin:$PATH"

# In two halves at once, since most of these tests keep only one core busy.
half=(tests/alone/ingest tests/alone/test_{api*,blend,examples,neighbors,re[apq]*,tune}.py)
report=$(mktemp)
trap 'rm -f "$report"' EXIT
python -m pytest --quiet -p no:cacheprovider "${half[@]}" >"$report" 2>&1 &
status=0
python -m pytest --quiet tests/alone "${half[@]/#/--ignore=}" || status=$?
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
on_ranks 5 tests/ranks/test_als.py tests/ranks/test_svd.py tests/ranks/test_tsqr.py tests/ranks/test_storage.py
