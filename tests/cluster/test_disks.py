"""Full disks and read-only ones."""

import os
import re
import sys
from pathlib import Path

import pytest

import mpirank
from mpirank.comm.launcher import mpiexec, rank_environment
from tests.jobs import Job, finished, injecting, on_ranks
from tests.support import PROGRAM

EARLIER = b"an earlier result"
# A file system that cannot claim blocks ahead, so that the disk fills up in the middle of the writing.
NO_RESERVING = "from mpirank.storage import hdf5; hdf5._reserve = lambda path: None"


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.h5"
    finished([PROGRAM, "train", "popular", data, "-o", path])
    return path


@pytest.fixture
def fill(sandbox, tmp_path):
    """Runs a command whose output does not fit, and checks that it says so once and harms nothing."""

    def run(command, output, kibibytes=100, env=None):
        sandbox.run("mount", "-t", "tmpfs", "-o", f"size={kibibytes}k", "tmpfs", "/mnt")
        disk = sandbox.seen_from_outside("/mnt")
        (disk / output).write_bytes(EARLIER)
        with Job(sandbox.command(*command, folder="/mnt"), env=env) as job:
            assert job.end() == 1
            assert len(re.findall(f"^error: cannot write {output}: ", job.stderr, re.MULTILINE)) == 1
            assert "Traceback" not in job.stderr
        assert {path.name: path.read_bytes() for path in disk.iterdir()} == {output: EARLIER}

    return run


@pytest.mark.parametrize(("ranks", "kibibytes"), [(1, 16), (1, 100), (2, 100)])
def test_a_full_disk_spares_the_earlier_model(fill, data, ranks, kibibytes):
    training = ["train", "bpr", data, "--factors", 64, "--epochs", 4, "-o", "model.h5"]
    fill(on_ranks("-n", ranks, *training), "model.h5", kibibytes)


@pytest.mark.parametrize("writer", ["one rank", "MPICH", "mpio", "Open MPI"])
def test_a_disk_that_fills_up_during_the_writing(fill, data, site, tmp_path, writer):
    code = NO_RESERVING + "; hdf5.has_mpio = lambda: False" * (writer == "Open MPI")
    program, env = (PROGRAM, {}) if writer in ("one rank", "MPICH") else ("mpirank", site)
    training = ["train", "bpr", data, "--factors", 64, "--epochs", 4, "-o", "model.h5"]
    ranks = 1 if writer == "one rank" else 2
    fill([program, *training, "-n", ranks], "model.h5", env=env | injecting(tmp_path, code))


def test_a_full_disk_spares_the_earlier_checkpoint(sandbox, data):
    sandbox.run("mount", "-t", "tmpfs", "-o", "size=300k", "tmpfs", "/mnt")  # room for one, but not for two
    training = ["train", "bpr", data, "--factors", 64, "--epochs", 4, "-o", "/mnt/model.h5"]
    command = sandbox.command(*on_ranks("-n", 2, *training))
    _, messages = finished([*command, "--checkpoint-every", 0], status=1)
    assert messages.endswith("error: cannot write /mnt/model.h5.checkpoint: No space left on device\n")
    assert os.listdir(sandbox.seen_from_outside("/mnt")) == ["model.h5.checkpoint"]
    sandbox.run("mount", "-o", "remount,size=1m", "/mnt")
    assert "resuming after epoch 1\n" in finished(command)[1]


@pytest.mark.parametrize(
    ("ranks", "output", "room"),
    [(1, "lists.csv", 0.2), (2, "lists.csv", 0.2), (2, "lists.parquet", 0.5)],
)
def test_a_full_disk_spares_the_earlier_table(fill, model, tmp_path, ranks, output, room):
    command = on_ranks("-n", ranks, "recommend", model, "-k", 100, "-o", output)
    finished(command, cwd=tmp_path)
    fill(command, output, int(room * (tmp_path / output).stat().st_size / 1024))


@pytest.mark.parametrize("output", ["lists.csv", "lists.parquet"])
def test_a_table_needs_little_more_room_than_its_size(sandbox, model, tmp_path, output):
    command = on_ranks("-n", 2, "recommend", model, "-k", 100, "-o", output)
    finished(command, cwd=tmp_path)
    table = (tmp_path / output).read_bytes()
    sandbox.run("mount", "-t", "tmpfs", "-o", f"size={len(table) + 2**15}", "tmpfs", "/mnt")
    finished(sandbox.command(*command, folder="/mnt"))
    assert (sandbox.seen_from_outside("/mnt") / output).read_bytes() == table


# Another job takes the room that the spools give back, so that the disk is full for the second rank alone.
CROWDED_OUT = """
import contextlib, pathlib, numpy, pyarrow, mpirank
from mpirank.arrow import arrow_numbers
from mpirank.comm.mpi import MpiComm, world
from mpirank.storage.tables import write_table

real = MpiComm.shared_file

@contextlib.contextmanager
def crowded(comm, path):
    def write(offset, array):
        with contextlib.suppress(OSError), open("/mnt/other", "ab", 0) as other:
            while len(array):
                other.write(bytes(4096))
        write_at(offset, array)

    with real(comm, path) as write_at:
        yield write

MpiComm.shared_file = crowded
comm, rows = world(), pyarrow.Table.from_arrays([arrow_numbers(numpy.arange(10**5))], ["user"])
try:
    write_table(comm, pathlib.Path("/mnt/lists.csv"), [rows])
except mpirank.MpirankError as error:
    told = comm.allgather(str(error))
    if comm.rank == 0:
        print(*told, sep="\\n")
"""


@pytest.mark.parametrize("library", ["MPICH", "Open MPI"])
def test_a_disk_that_is_full_for_one_rank_is_an_error_on_all(sandbox, site, library):
    sandbox.run("mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", "/mnt")
    launcher, python, env = (
        (mpiexec(), sys.executable, {}) if library == "MPICH" else ("mpiexec", "python", site)
    )
    command = sandbox.command(launcher, "-n", 2, python, "-c", CROWDED_OUT)
    results, _ = finished(command, env=rank_environment(2) | env)
    assert [line.split(": ")[0] for line in results.splitlines()] == ["cannot write /mnt/lists.csv"] * 2
    assert os.listdir(sandbox.seen_from_outside("/mnt")) == ["other"]


def test_a_read_only_folder_is_noticed_before_training(sandbox, data):
    sandbox.run("mount", "-t", "tmpfs", "-o", "ro", "tmpfs", "/mnt")
    command = on_ranks("-n", 2, "train", "bpr", data, "-o", "/mnt/model.h5")
    _, messages = finished(sandbox.command(*command), status=2)
    assert messages == "error: cannot write /mnt/model.h5: Read-only file system (/mnt)\n"


def test_many_ranks_start_with_a_cold_cache_and_nowhere_to_keep_it(sandbox, data, tmp_path):
    home, scratch = tmp_path / "home", tmp_path / "scratch"
    home.mkdir()
    scratch.mkdir()
    for folder in (home, Path(mpirank.__file__).parent, sys.prefix):
        sandbox.run("mount", "--bind", "-o", "ro", folder, folder)
    env = {"HOME": str(home), "TMPDIR": str(scratch), "XDG_CACHE_HOME": "", "NUMBA_CACHE_DIR": ""}
    training = ["train", "bpr", data, "--factors", 16, "--epochs", 4, "-o", tmp_path / "model.h5"]
    command = sandbox.command(*on_ranks("-n", 8, *training))
    results, messages = finished(command, env=env | {"NUMBA_DEBUG_CACHE": "1"})
    saved = re.findall(r"data saved to '(.*?)'", results)
    assert saved
    assert len(saved) == len(set(saved)), "a kernel was compiled by more than one rank"
    assert all(Path(file).is_relative_to(scratch) for file in saved)
    assert messages.count("compiling kernels") == 1
    report, _ = finished(sandbox.command(PROGRAM, "doctor", "-n", 1, folder=tmp_path), env=env)
    assert "set NUMBA_CACHE_DIR" in report
