#!/usr/bin/env bash
# Installs into .venv, then runs the tests: tests/alone in one process, tests/ranks under mpiexec.
set -euo pipefail
cd "$(dirname "$0")/.."

run/install.sh test
export PATH="$PWD/.venv/bin:$PATH"

python -m pytest --quiet tests/alone

# Lets ranks share a core. Only rank 0 reports; a failure on any rank prints itself and ends the job.
export MPIR_CVAR_ENABLE_HEAVY_YIELD=1
on_ranks() {
    echo "on $1 rank(s): ${*:2}"
    mpiexec -n "$1" python -m pytest --quiet --with-mpi -p no:cacheprovider "${@:2}" </dev/null
}
for ranks in 1 2 3; do
    on_ranks "$ranks" tests/ranks
done
on_ranks 5 tests/ranks/test_als.py tests/ranks/test_svd.py tests/ranks/test_tsqr.py tests/ranks/test_storage.py
