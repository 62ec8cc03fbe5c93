"""Whatever goes wrong, a job ends soon, all of it, with one message and the right exit status."""

import os
import pty
import re
import signal
import subprocess
import time
from contextlib import suppress

import pytest

from mpirank.comm import cgroups
from mpirank.comm.threads import alone
from mpirank.errors import MpirankError
from mpirank.memory.budget import check_memory
from tests.jobs import Job, contents, finished, injecting, on_ranks, small_dataset
from tests.support import PROGRAM

ENDS_WITHIN = 5
LAUNCHERS = ["-n", "mpiexec"]

# Takes the place of the work of `info`. Ranks that do not fail wait inside MPI for those that do.
FAULT = """
import os, pathlib, sys, types
from mpirank.errors import InputError

def describe_file(comm, path):
    comm.barrier()
    path.touch()
    if comm.rank in {failing}:
        {fault}
    comm.allgather(None)

sys.modules["mpirank.storage.models"] = types.SimpleNamespace(describe_file=describe_file)
sys.modules["mpirank.cli.printing"] = types.SimpleNamespace(outline=None, show=None)
"""
FAULTS = {
    "bad input": ("raise InputError('no good')", 2, "error: no good\n"),
    "bug": ("1 / 0", 1, "Traceback [^\n]*\n(  [^\n]*\n)+ZeroDivisionError: division by zero\n"),
    "exit": ("sys.exit(0)", 1, r"error: a rank called sys.exit\(0\) before its work was done\n"),
    "interrupt": ("os.kill(os.getpid(), 2); comm.exchange([], [(0, NOTHING_COMES)])", 1, "interrupted\n"),
    "block": ("comm.exchange([], [(0, NOTHING_COMES)])", None, None),
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return small_dataset(tmp_path_factory.mktemp("data"))


def faulty_job(folder, launcher, fault, failing, ranks=3):
    code = FAULT.format(
        fault=FAULTS[fault][0].replace("NOTHING_COMES", "sys.modules['numpy'].empty(1)"), failing=failing
    )
    return Job(on_ranks(launcher, ranks, "info", folder / "begun"), env=injecting(folder, code))


@pytest.mark.parametrize(
    ("launcher", "fault", "failing"),
    [
        ("-n", "bad input", [0, 1, 2]),
        ("mpiexec", "bad input", [0, 1, 2]),
        ("-n", "bad input", [2]),
        ("mpiexec", "bad input", [1, 2]),
        ("-n", "bug", [1, 2]),
        ("mpiexec", "bug", [0, 1, 2]),
        ("mpiexec", "exit", [0]),
        ("-n", "exit", [0, 1, 2]),
        ("-n", "interrupt", [1]),
        ("mpiexec", "interrupt", [0, 1, 2]),
    ],
    ids=str,
)
def test_a_failure_ends_all_ranks_with_one_message(tmp_path, launcher, fault, failing):
    _, status, message = FAULTS[fault]
    with faulty_job(tmp_path, launcher, fault, failing) as job:
        job.reach((tmp_path / "begun").exists)
        assert job.end(ENDS_WITHIN) == status
        assert re.fullmatch(message, job.stderr)
        assert job.stdout == ""


@pytest.mark.parametrize(("launcher", "number"), [("-n", 2), ("-n", 15), ("mpiexec", 2)])
def test_ctrl_c_or_sigterm_ends_ranks_that_are_blocked_in_mpi(tmp_path, launcher, number):
    with faulty_job(tmp_path, launcher, "block", [1], ranks=2) as job:
        job.reach((tmp_path / "begun").exists)
        os.killpg(job.process.pid, number)  # as a terminal does
        assert job.end(ENDS_WITHIN) == 1
        assert job.stderr == "interrupted\n"


def test_a_killed_rank_is_reported_apart_from_the_results(tmp_path):
    with faulty_job(tmp_path, "-n", "block", [1], ranks=2) as job:
        job.reach((tmp_path / "begun").exists)
        job.rank(1).kill()
        assert job.end(ENDS_WITHIN) == 1
        assert re.fullmatch("error: a rank was killed .*\n", job.stderr)
        assert job.stdout == ""


@pytest.mark.parametrize(
    "variables",
    [
        {"SLURM_STEP_NUM_TASKS": "2", "SLURM_PROCID": "0"},
        {"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "0", "PMIX_RANK": "0"},
    ],
    ids=["srun", "Open MPI"],
)
def test_a_wrong_launcher_is_told_what_to_run(data, variables):
    results, messages = finished([PROGRAM, "info", data], status=2, env=variables)
    assert re.fullmatch("error: .* does not match the MPI library .*-n RANKS.*srun --mpi=pmi2.*\n", messages)
    assert results == ""


def test_a_missing_mpi_library_is_told_once(data):
    _, messages = finished(on_ranks("-n", 2, "info", data), status=1, env={"MPI4PY_LIBMPI": "/no/libmpi.so"})
    assert re.fullmatch("error: cannot load an MPI library .*\n", messages)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_reader_that_has_seen_enough_ends_the_job_quietly(ranks):
    with Job(on_ranks("-n", ranks, "generate", "--interactions", 100_000), stdout=subprocess.PIPE) as job:
        assert job.process.stdout.readline() == b"user,item,time\n"
        job.process.stdout.close()
        assert job.end(ENDS_WITHIN) == 1
        assert re.fullmatch("(compiling .*\n)?", job.stderr)


def training(data, output, *options, launcher="-n"):
    return on_ranks(launcher, 2, "train", "bpr", data, "-o", output, "--factors", 16, *options)


def test_a_terminal_gets_a_bar_with_messages_on_lines_of_their_own(data, tmp_path):
    screen, terminal = pty.openpty()
    command = training(data, tmp_path / "model.h5", "--epochs", 4, "--checkpoint-every", 0)
    with Job(command, stderr=terminal, env={"TERM": "xterm"}) as job:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # how Linux tells that the other end has closed
            while more := os.read(screen, 4096):
                shown += more
        os.close(screen)
        assert job.end() == 0
    lines = re.split("[\r\n]+", re.sub("\x1b\\[[0-9;?]*[a-zA-Z]", "", shown.decode()))
    assert any(re.fullmatch(r"epoch 4/4 ━+ loss 0\.\d+  0:00:00 left", line) for line in lines)
    assert sum(line.startswith("checkpoint after epoch") for line in lines) == 3


def test_usr1_gives_a_checkpoint_and_the_rerun_gives_the_same_bits(data, tmp_path):
    whole, resumed = tmp_path / "whole.h5", tmp_path / "resumed.h5"
    options = ["--epochs", 300, "--negatives", 128, "--stop-on-usr1"]
    _, log = finished(training(data, whole, *options))
    assert len(re.findall(r"^epoch \d+/300  loss 0\.\d+  [\d:]+ left$", log, re.MULTILINE)) == 10
    assert "\x1b" not in log
    assert "\r" not in log

    # The first signal comes before the ranks can answer it, the second while they train.
    for launcher in LAUNCHERS:
        with Job(training(data, resumed, *options, launcher=launcher)) as job:
            job.reach(lambda: len(job.processes()) > 2 if launcher == "-n" else "loss" in job.stderr)  # noqa: B023
            job.process.send_signal(signal.SIGUSR1)
            assert job.end() == 1
            assert job.stderr.count("stopped by USR1 after epoch") == 1
        assert not resumed.exists()

    _, log = finished(training(data, resumed, *options))
    assert int(re.search(r"resuming after epoch (\d+)", log)[1]) >= 30
    assert contents(resumed) == contents(whole)
    assert sorted(os.listdir(tmp_path)) == ["resumed.h5", "whole.h5"]


@pytest.mark.parametrize("output", ["missing/model.h5", "x" * 300], ids=["no folder", "long name"])
def test_an_unwritable_output_is_noticed_before_training(data, tmp_path, output):
    _, messages = finished(training(data, tmp_path / output), status=2)
    assert re.fullmatch("error: cannot write .*\n", messages)


def test_a_job_whose_items_do_not_fit_names_the_ranks_that_it_needs(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("user,item\n" + "".join(f"{n},{n}\n" for n in range(150_000)))
    command = on_ranks("-n", 2, "train", "svd", log, "-o", tmp_path / "model.h5", "--factors", 2048)
    _, messages = finished(command, status=1, env={"SLURM_MEM_PER_NODE": "1500"})
    needed, free, ranks = re.search(
        r"error: the items alone need about (\S+) GB .* (\S+) MB is free .* at least (\d+) ranks", messages
    ).groups()
    assert float(free) < 1500 / 2
    assert int(ranks) == pytest.approx(2 * 1024 * float(needed) / float(free), abs=1.2)
    assert messages.count("error") == 1


@pytest.mark.parametrize(
    ("membership", "limit"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/job/step", "memory/job/memory.limit_in_bytes")],
)
def test_the_limit_of_an_enclosing_control_group_counts(tmp_path, monkeypatch, membership, limit):
    monkeypatch.setattr(cgroups, "_CGROUPS", tmp_path)
    monkeypatch.setattr(cgroups, "_MEMBERSHIP", tmp_path / "membership")
    (tmp_path / "membership").write_text(membership)
    (tmp_path / limit).parent.mkdir(parents=True)
    (tmp_path / limit).write_text("max\n")
    check_memory(alone(), 2**27)
    (tmp_path / limit).write_text(f"{2**26}\n")
    with pytest.raises(MpirankError, match="this job needs"):
        check_memory(alone(), 2**27)


def test_only_abandoned_partial_files_are_cleared_away(tmp_path):
    abandoned, in_use = (tmp_path / f".log[1].csv.{digit * 8}.partial" for digit in "01")
    of_another = tmp_path / ".other.csv.00000000.partial"
    for path, age in ((abandoned, 7200), (in_use, 60), (of_another, 7200)):
        path.touch()
        os.utime(path, (time.time() - age,) * 2)
    finished([PROGRAM, "generate", "--interactions", 20_000, "-o", tmp_path / "log[1].csv"])
    assert set(tmp_path.iterdir()) == {in_use, of_another, tmp_path / "log[1].csv"}


def test_the_doctor_tries_the_ranks_and_leaves_nothing(tmp_path):
    report, _ = finished([PROGRAM, "doctor"], cwd=tmp_path, env={"NUMBA_CPU_NAME": "generic"})
    for line in ("MPI +MPICH", "launcher +/.*mpiexec", "HDF5 writer +collective MPI-IO", "BLAS +openblas"):
        assert len(re.findall(f"^{line}", report, re.MULTILINE)) == 1
    assert re.search("vectors +the baseline on generic\n +cure: +unset NUMBA_CPU_NAME", report)
    assert re.search("ranks +2 on 1 host(.|\n)*ring +ok.*\nwriting +ok", report)
    assert not os.listdir(tmp_path)


def test_the_doctor_gives_up_on_ranks_that_hang(tmp_path):
    hang = injecting(tmp_path, "import os, time\nif os.getenv('PMI_RANK') == '1': time.sleep(60)")
    _, messages = finished([PROGRAM, "doctor", "--seconds", 0.5], status=1, seconds=30, env=hang)
    assert re.fullmatch("error: the ranks did not finish within 0.5 s.*\n", messages)
