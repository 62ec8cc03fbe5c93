import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.hookimpl(trylast=True)
def pytest_sessionstart(session):
    from mpi4py import MPI

    if MPI.COMM_WORLD.rank > 0:
        session.config.get_terminal_writer()._file = Path(os.devnull).open("w")  # noqa: SIM115


def pytest_collection_modifyitems(config, items):
    ours = [item for item in items if item.path.is_relative_to(HERE)]
    if ours and not config.getoption("--with-mpi"):
        raise pytest.UsageError("pytest-mpi would skip tests/ranks: pass --with-mpi, or use run/tests.sh")
    for item in ours:
        item.add_marker(pytest.mark.mpi)


def pytest_runtest_logreport(report):
    """A rank that fails alone would leave the others waiting for it, so end the job."""
    from mpi4py import MPI

    if report.skipped or (report.failed and MPI.COMM_WORLD.size > 1):
        print(f"\nrank {MPI.COMM_WORLD.rank}: {report.nodeid}\n{report.longreprtext}", file=sys.__stderr__)
        sys.__stderr__.flush()
        time.sleep(0.2)
        MPI.COMM_WORLD.Abort(1)


@pytest.fixture(scope="session")
def comm():
    from mpirank.comm.mpi import world

    return world()


@pytest.fixture
def folder(comm):
    """A temporary folder that all the ranks share."""
    path = Path(comm.broadcast(tempfile.mkdtemp() if comm.rank == 0 else None))
    yield path
    comm.barrier()
    if comm.rank == 0:
        shutil.rmtree(path)
