#!/usr/bin/env bash
# Installs mpirank into .venv, with any extras named: run/install.sh test,lint
set -euo pipefail
cd "$(dirname "$0")/.."

extras="${1:+[$1]}"
stamp=".venv/installed$extras"
if ! cmp -s pyproject.toml "$stamp"; then
    echo "installing mpirank$extras into .venv" >&2
    [ -x .venv/bin/python ] || python3 -m venv .venv
    .venv/bin/python -m pip install --quiet --editable ".$extras"
    cp pyproject.toml "$stamp"
fi
