"""On a site's own Open MPI and parallel h5py, in place of the wheels."""

import re
import signal
from pathlib import Path

import pytest

from tests.jobs import Job, as_info, contents, finished, on_ranks

REPOSITORY = Path(__file__).parents[2]


def test_the_sites_parts_are_the_ones_in_use(site, tmp_path):
    report, _ = finished(["mpirank", "doctor"], env=site, cwd=tmp_path)
    assert re.search("MPI +Open MPI.*\nlauncher .*/modules/bin/mpiexec\nHDF5 writer +the mpio driver", report)


@pytest.mark.timeout(400)
def test_the_mpi_suite_passes(site):
    suite = ["python", "-m", "pytest", "--quiet", "--with-mpi", "-p", "no:cacheprovider", "tests/ranks"]
    results, _ = finished(["mpiexec", "-n", 3, *suite], seconds=360, env=site, cwd=REPOSITORY)
    assert re.search(r"\d+ passed", results)


@pytest.mark.parametrize("folder", ["plain", "at 12:30"])
def test_both_writers_give_the_same_contents(site, data, tmp_path, folder):
    few = tmp_path / "few.csv"  # some ranks have nothing to write
    few.write_text("user,item\nann,é\nbo,é\n")
    (tmp_path / folder).mkdir()
    for command in (["prepare", few], ["train", "popular", data]):
        ours, theirs = (tmp_path / folder / f"{command[0]}-{stack}.h5" for stack in ("wheels", "site"))
        finished(on_ranks("-n", 3, *command, "-o", ours))
        finished(["mpirank", *command, "-o", theirs, "-n", 3], env=site)
        assert contents(ours) == contents(theirs) != {}


def test_bad_input_is_one_message(site, tmp_path):
    _, messages = finished(["mpirank", "info", tmp_path / "missing.h5", "-n", 2], status=2, env=site)
    assert messages.startswith("error: cannot read ")  # Open MPI adds a note of its own
    assert messages.count("error:") == 1


def test_ctrl_c_ends_ranks_that_are_blocked_in_mpi(site, tmp_path):
    block = "import numpy; comm.barrier(); path.touch(); comm.exchange([], [(1 - comm.rank, numpy.empty(1))])"
    with Job(["mpirank", "info", tmp_path / "begun", "-n", 2], env=site | as_info(tmp_path, block)) as job:
        job.reach((tmp_path / "begun").exists)
        job.process.send_signal(signal.SIGINT)
        assert job.end(10) == 1
        assert job.stderr.count("interrupted\n") == 1  # Open MPI adds a note of its own
