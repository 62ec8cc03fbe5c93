"""Jobs start right under any launcher, with any arguments, and in a container."""

import re
import sys

import pytest

from tests.jobs import MPIEXEC, as_info, contents, finished, injecting, on_ranks
from tests.support import PROGRAM

MANY_CPUS_AND_PAIRS = """
import os
os.sched_getaffinity = lambda _: set(range(64))
from mpirank.comm import machine
machine.ranks_for = lambda pairs: 64
"""
FAILING_BESIDE_AN_EXCHANGE = """
import threading, time, numpy
from mpirank.comm import failing
from mpirank.errors import InputError
failing.common_status = failing.is_first = lambda *_: print("MPI called from two threads", flush=True)
threading.Thread(target=comm.exchange, args=([], [(1 - comm.rank, numpy.empty(1))]), daemon=True).start()
time.sleep(0.3)
raise InputError("no good")
"""
SHORT_LIVED_COMMUNICATORS = """
from mpi4py import MPI
from mpirank.api.calls import group_of

first = MPI.COMM_WORLD.Dup()
kept = group_of(first)  # as a model keeps it
first.Free()
for _ in range(2100):
    group_of(communicator := MPI.COMM_WORLD.Dup())
    communicator.Free()
assert kept.allgather(kept.rank) == [0, 1]
"""


def test_a_small_dev_shm_limits_the_ranks_and_is_named(sandbox, data, tmp_path):
    sandbox.run("mount", "-o", "remount,size=24m", "/dev/shm")
    training = [PROGRAM, "train", "popular", data, "-o", tmp_path / "model.h5"]
    _, messages = finished(sandbox.command(*training), env=injecting(tmp_path, MANY_CPUS_AND_PAIRS))
    assert re.match("using 3 ranks on .*--shm-size\n", messages)

    two_ranks = sandbox.command(*on_ranks("-n", 2, "info", data))
    sandbox.run("mount", "-o", "remount,size=15m", "/dev/shm")
    assert re.fullmatch("/dev/shm is too small for 2 ranks.*--shm-size\n", finished(two_ranks)[1])
    sandbox.run("mount", "-o", "remount,size=1m", "/dev/shm")
    assert finished(two_ranks, status=1)[1].endswith("--shm-size, or pass -n 1\n")


def test_a_launcher_that_gives_no_size_still_makes_one_job(tmp_path):
    sizes = as_info(tmp_path, "print(comm.size, end='')")
    assert finished([MPIEXEC, "-pmi-port", "-n", 2, PROGRAM, "info", "any"], env=sizes)[0] == "22"


@pytest.mark.parametrize(
    "variables",
    [
        {"PALS_RANKID": "0", "PALS_LOCAL_RANKID": "0", "PALS_LOCAL_SIZE": "2"},
        {"PALS_RANKID": "1", "PALS_LOCAL_RANKID": "0", "PALS_LOCAL_SIZE": "1"},
        {"PMIX_RANK": "1"},
    ],
    ids=["PALS on one host", "PALS on two", "PMIx"],
)
def test_copies_under_a_launcher_that_gives_no_size_are_refused(data, variables):
    results, messages = finished([PROGRAM, "info", data], status=2, env=variables)
    assert re.fullmatch("error: .* does not match the MPI library .*\n", messages)
    assert results == ""


@pytest.mark.parametrize("library", ["MPICH", "Open MPI"])
def test_mpiexec_reads_none_of_the_arguments(site, tmp_path, library):
    program, env = (PROGRAM, {}) if library == "MPICH" else ("mpirank", site)
    log = tmp_path / "é \udcff 'log'.txt"
    log.write_text("user:item\nann:tea\nbo:jam\nbo:tea\n")
    many = [
        *["--user", "x" * 50_000] * 3,
        "--user",
        "user",
        "--delimiter",
        ":",
    ]  # more than one variable can hold
    finished([program, "prepare", log, *many, "-o", tmp_path / "data.h5", "-n", 2], env=env)
    stored = b"".join(values for _, _, values in contents(tmp_path / "data.h5").values())
    assert b"annbo" in stored


def test_mpi_is_not_asked_for_calls_from_several_threads_at_once(tmp_path):
    level = as_info(tmp_path, "from mpi4py import MPI; print(MPI.Query_thread() == MPI.THREAD_SERIALIZED)")
    assert finished(on_ranks("-n", 2, "info", "any"), env=level)[0].count("True") == 2


def test_a_failure_makes_no_call_beside_an_exchange_on_another_thread(tmp_path):
    fault = as_info(tmp_path, FAILING_BESIDE_AN_EXCHANGE)
    assert finished(on_ranks("-n", 2, "info", "any"), status=2, env=fault) == ("", "error: no good\n")


def test_a_program_may_pass_more_communicators_than_mpi_holds_at_once():
    program = [sys.executable, "-W", "error", "-m", "mpi4py", "-c", SHORT_LIVED_COMMUNICATORS]
    assert finished([MPIEXEC, "-n", 2, *program]) == ("", "")
