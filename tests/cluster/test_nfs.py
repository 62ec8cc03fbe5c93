"""The real MPI-IO on a file system that nfs.c makes it take for NFS."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.jobs import Job, contents, finished, injecting, on_ranks
from tests.support import PROGRAM

# As in an MPI whose ROMIO is older than the wheel's, or one that cannot write at all.
REFUSING = """
from mpirank.comm import library

def start(place, start=library.start):
    start(place)
    from mpi4py import MPI

    class File(MPI.File):
        def Open(*_):
            raise MPI.Exception(MPI.ERR_IO)

    MPI.File = File

library.start = start
"""


@pytest.fixture(scope="module")
def nfs(tmp_path_factory):
    library = tmp_path_factory.mktemp("preload") / "library.so"
    source = Path(__file__).with_name("nfs.c")
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", library, source], check=True, timeout=60)
    return {"LD_PRELOAD": str(library)}


@pytest.fixture(scope="module")
def expected(data, tmp_path_factory):
    model = tmp_path_factory.mktemp("expected") / "model.h5"
    finished([PROGRAM, "train", "popular", data, "-o", model, "-n", 1])
    return contents(model)


@pytest.fixture
def model(tmp_path):
    (tmp_path / "nfs at 12:30").mkdir()
    return tmp_path / "nfs at 12:30" / "model.h5"


def test_a_colon_in_the_path_does_not_switch_off_the_locks(nfs, data, expected, model, tmp_path):
    locks = tmp_path / "locks"
    finished(on_ranks("-n", 2, "train", "popular", data, "-o", model), env=nfs | {"NFS_LOCK_LOG": str(locks)})
    assert contents(model) == expected
    assert locks.stat().st_size > len(expected)


@pytest.mark.parametrize("library", ["MPICH", "Open MPI"])
def test_without_locks_the_first_rank_writes_for_all(nfs, data, expected, site, tmp_path, library):
    program, env = (PROGRAM, {}) if library == "MPICH" else ("mpirank", site)
    (folder := tmp_path / "nfs").mkdir()
    model = folder / "model.h5"
    _, messages = finished([program, "train", "popular", data, "-o", model, "-n", 3], env=env | nfs)
    assert messages.startswith(f"{folder} has no file locks")
    assert contents(model) == expected


def test_an_mpi_that_refuses_a_colon_is_not_needed(data, expected, model, tmp_path):
    finished(on_ranks("-n", 2, "train", "popular", data, "-o", model), env=injecting(tmp_path, REFUSING))
    assert contents(model) == expected


def test_a_parallel_write_is_tried_before_the_work(data, tmp_path):
    endless = ["train", "bpr", data, "-o", tmp_path / "model.h5", "--epochs", 10**6]
    with Job(on_ranks("-n", 2, *endless), env=injecting(tmp_path, REFUSING)) as job:
        assert job.end() == 2
        assert job.stderr.startswith(f"error: cannot write {tmp_path / 'model.h5'}: MPI-IO failed")
    assert os.listdir(tmp_path) == ["injected"]
