"""tests/ranks runs under mpiexec at several rank counts; everything else runs in one plain process."""

import os

for library in ("OPENBLAS", "MKL", "OMP"):
    os.environ[f"{library}_NUM_THREADS"] = "1"
