"""kill -9, at moments drawn from a seed."""

import random
import shutil
import time

import pytest

from tests.jobs import Job, contents, finished, injecting, on_ranks
from tests.support import PROGRAM

ENDS_WITHIN = 10
VICTIMS = {
    "rank 0": lambda job: job.rank(0),
    "rank 1": lambda job: job.rank(1),
    "mpirank": lambda job: job.process,
    "mpiexec": lambda job: next(one for one in job.processes() if one.name().startswith("mpiexec")),
}
# A slow disk: every rank stops for good before the given write to a shared file.
STALL = """
import contextlib, itertools, os, pathlib, time

if "PMI_RANK" in os.environ:
    from mpirank.storage import hdf5

    @contextlib.contextmanager
    def stalling(*arguments, writer=hdf5._writer, writes=itertools.count()):
        with writer(*arguments) as write:
            def stalled(*rows):
                if next(writes) == {write}:
                    pathlib.Path("{sign}").touch()
                    time.sleep(600)
                write(*rows)
            yield stalled

    hdf5._writer = stalling
"""
ENDED_BEFORE_MPI = """
import os, signal, time

if os.getenv("PMI_RANK") == "{rank}":
    from mpirank.comm import library

    library.start = lambda place: (signal.raise_signal(signal.SIGTERM), time.sleep(600))
"""


def training(launcher, data, model, *options):
    settings = ["--factors", 16, "--epochs", 400, "--negatives", 64]
    return on_ranks(launcher, 2, "train", "bpr", data, "-o", model, *settings, *options)


@pytest.fixture(scope="module")
def uninterrupted(data, tmp_path_factory):
    model = tmp_path_factory.mktemp("uninterrupted") / "model.h5"
    finished(training("-n", data, model))
    return model


def kill(job, victim):
    victim.kill()
    assert job.end(ENDS_WITHIN) != 0


def visible(folder):
    return {path.name for path in folder.glob("[!.]*")}


@pytest.mark.parametrize("victim", VICTIMS)
def test_kills_while_checkpointing_lose_nothing(data, uninterrupted, tmp_path, victim):
    draws, model, checkpoint = random.Random(victim), tmp_path / "model.h5", tmp_path / "model.h5.checkpoint"
    model.write_bytes(b"an earlier model")
    for launcher in ("-n", "-n" if victim == "mpirank" else "mpiexec"):
        with Job(training(launcher, data, model, "--checkpoint-every", 0)) as job:
            job.reach(lambda: "checkpoint after" in job.stderr)
            target = VICTIMS[victim](job)
            time.sleep(draws.uniform(0, 0.1))
            kill(job, target)
        assert model.read_bytes() == b"an earlier model"
        assert visible(tmp_path) == {model.name, checkpoint.name}
    _, messages = finished(training("-n", data, model, "--resume"))
    assert "resuming after" in messages
    assert contents(model) == contents(uninterrupted)


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_while_starting_leaves_no_rank_behind(data, tmp_path, victim):
    with Job(training("-n", data, tmp_path / "model.h5", "--epochs", 10**6)) as job:
        job.reach(lambda: sum("PMI_RANK" in one.info["environ"] for one in job.processes()) == 2)
        target = VICTIMS[victim](job)
        time.sleep(random.Random(victim).uniform(0, 0.5))
        kill(job, target)
    assert not visible(tmp_path)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_is_ended_before_mpi_has_started_ends_the_others(data, tmp_path, rank):
    ended = injecting(tmp_path, ENDED_BEFORE_MPI.format(rank=rank))
    with Job(training("-n", data, tmp_path / "model.h5"), env=ended) as job:
        assert job.end(ENDS_WITHIN) != 0
        assert "interrupted" in job.stderr


def test_a_kill_before_mpi_has_started_leaves_no_rank_behind(data, tmp_path):
    slow = injecting(tmp_path, "import os, time; time.sleep(os.getenv('PMI_RANK') == '0')")
    with Job(training("-n", data, tmp_path / "model.h5"), env=slow) as job:
        job.reach(lambda: sum("PMI_RANK" in one.info["environ"] for one in job.processes()) == 2)
        kill(job, job.process)


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_while_the_model_is_written_leaves_the_earlier_one(data, uninterrupted, tmp_path, victim):
    folder, sign = tmp_path / "results", tmp_path / "stalled"
    folder.mkdir()
    model = shutil.copy(uninterrupted, folder / "model.h5")
    stall = injecting(tmp_path, STALL.format(write=random.Random(victim).randrange(9), sign=sign))
    with Job(on_ranks("-n", 2, "train", "popular", data, "-o", model), env=stall) as job:
        job.reach(sign.exists)
        kill(job, VICTIMS[victim](job))
    assert contents(model) == contents(uninterrupted)
    assert visible(folder) == {"model.h5"}
    leftovers = list(folder.glob(".*.partial"))
    assert len(leftovers) == (victim != "mpirank")  # only then does a rank live to clear up
    for partial in leftovers:
        assert "its writing did not finish" in finished([PROGRAM, "info", partial], status=2)[1]
