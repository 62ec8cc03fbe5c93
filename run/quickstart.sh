#!/usr/bin/env bash
# Installs into .venv, then runs the demo on two ranks. Options go to `mpirank demo`.
set -euo pipefail
cd "$(dirname "$0")/.."

run/install.sh
exec .venv/bin/mpirank demo -n 2 "$@"
