"""Helpers for tests of the program as a user runs it."""

import subprocess
import sys
from pathlib import Path

PROGRAM = str(Path(sys.executable).with_name("mpirank"))


def run_mpirank(*arguments, status=0, **options):
    """Run the command, check its exit status, and give the finished process with its output as text."""
    done = subprocess.run(
        [PROGRAM, *map(str, arguments)], capture_output=True, text=True, timeout=100, **options
    )
    assert done.returncode == status, done.stderr
    return done
