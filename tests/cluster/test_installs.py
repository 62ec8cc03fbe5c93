"""Installed as a user would, into a clean venv outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.jobs import finished

REPOSITORY = Path(__file__).parents[2]


def run(*command):
    subprocess.run(command, check=True, timeout=400)


@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_clean_install_runs_the_demo_on_two_ranks(tmp_path, source):
    venv = tmp_path / "venv"
    run(sys.executable, "-m", "venv", venv)
    if source == "wheel":
        run(venv / "bin/pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", tmp_path, REPOSITORY)
        (package,) = tmp_path.glob("mpirank-*.whl")
    else:
        package = f"git+{REPOSITORY.as_uri()}"
    run(venv / "bin/pip", "install", "--quiet", "--no-compile", package)
    results, _ = finished(
        [venv / "bin/mpirank", "demo", "-n", 2], cwd=tmp_path, env={"PATH": "/usr/bin:/bin"}
    )
    assert results.count("bpr @10") == 1
