"""Writing an output loses nothing and shows nothing to anyone new."""

import os
import stat
import subprocess
import threading
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import mpirank
from mpirank.comm.threads import alone
from mpirank.ingest.options import ReadOptions
from mpirank.operations import data, train
from mpirank.settings import SplitRule
from mpirank.storage.claims import claiming
from mpirank.storage.lines import Lines
from mpirank.storage.outputs import replacing
from tests.jobs import Job, on_ranks
from tests.samples import likes
from tests.support import PROGRAM, run_mpirank


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("fails_in", ["writing", "renaming"])
def test_a_split_replaces_all_of_its_outputs_or_none(generated_log, tmp_path, monkeypatch, fails_in):
    outputs = [tmp_path / name for name in ("train.h5", "test.h5", "history.csv")]
    data.split(alone(), generated_log, SplitRule(by="users"), ReadOptions(), outputs)
    outputs[1].unlink()
    before, replace = files_in(tmp_path), Path.replace

    def full(*_):
        raise OSError(28, "No space left on device")

    if fails_in == "writing":
        monkeypatch.setattr(Lines, "encode", full)
    else:
        monkeypatch.setattr(
            Path, "replace", lambda old, new: (full if new == outputs[2] else replace)(old, new)
        )
    with pytest.raises(mpirank.MpirankError, match="No space left"):
        data.split(alone(), generated_log, SplitRule(by="users", seed=1), ReadOptions(), outputs)
    assert files_in(tmp_path) == before


def test_a_replaced_file_keeps_its_owner_and_nothing_is_more_readable_on_the_way(tmp_path):
    (path := tmp_path / "lists.csv").touch()
    path.chmod(0o640)
    owner = (1234, 4321) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown(path, *owner)
    with replacing(alone(), path) as partial:
        assert stat.S_IMODE(partial.stat().st_mode) & ~0o640 == 0
    assert (stat.S_IMODE(path.stat().st_mode), path.stat().st_uid, path.stat().st_gid) == (0o640, *owner)


def test_a_checkpoint_is_as_private_as_its_model_and_a_second_job_is_refused(generated_log, tmp_path):
    (model := tmp_path / "model.h5").touch(0o600)
    training = ["train", "bpr", generated_log, "-o", model, "--factors", 16, "--epochs", 10**6]
    with Job(on_ranks("-n", 1, *training, "--checkpoint-every", 0)) as job:
        job.reach((checkpoint := tmp_path / "model.h5.checkpoint").exists)
        assert stat.S_IMODE(checkpoint.stat().st_mode) == 0o600
        assert (
            "another job is writing"
            in run_mpirank("train", "popular", generated_log, "-o", model, status=2).stderr
        )
    run_mpirank("train", "popular", generated_log, "-o", model)  # the killed job's lock holds nobody up


def test_a_claim_leaves_nothing_behind(tmp_path):
    with claiming(alone(), [tmp_path / "model.h5"]), pytest.raises(mpirank.InputError, match="another job"):
        mpirank.Popular().fit(likes(5, 5)).save(tmp_path / "model.h5")
    assert not files_in(tmp_path)


@pytest.mark.parametrize(
    "command",
    ["prepare loop -o data.h5", "prepare log.csv -o loop.h5", "info loop.h5", "prepare * -o new.h5"],
)
def test_a_loop_of_links_is_one_clear_line(tmp_path, command):
    (tmp_path / "log.csv").write_text("user,item\na,b\n")
    for name in ("loop", "loop.h5"):
        (tmp_path / name).symlink_to(name)
    told = run_mpirank(*command.split(), status=2, cwd=tmp_path).stderr
    assert "Too many levels of symbolic links" in told.splitlines()[-1]
    assert "Traceback" not in told


@pytest.mark.parametrize(
    ("command", "status"),
    [("generate -n 1", 1), ("generate -n 2", 1), ("generate -n 2 -o log.csv", 0), ("--help", 1)],
)
def test_a_closed_stdout_is_an_error_only_where_there_is_something_to_print(tmp_path, command, status):
    done = subprocess.run(
        ["sh", "-c", f'exec "$0" {command} >&-', PROGRAM],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert (done.returncode, "Traceback" in done.stderr, done.stderr.count("error: ")) == (
        status,
        False,
        status,
    )


def test_two_fits_at_once_leave_the_blas_threads_as_they_were(monkeypatch):
    """The first to begin is also the first to end."""
    first_begun, second_begun, first_ended, real = *(threading.Event() for _ in range(3)), train.spread

    def overlapping(*arguments):
        is_first = threading.current_thread() is first
        (first_begun if is_first else second_begun).set()
        assert (second_begun if is_first else first_ended).wait(60)
        return real(*arguments)

    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    mpirank.Popular().fit(likes(5, 5))
    monkeypatch.setattr(train, "spread", overlapping)
    first = threading.Thread(target=lambda: (mpirank.Popular().fit(likes(5, 5)), first_ended.set()))
    with threadpool_limits(2, "blas"):
        before = threads()
        first.start()
        assert first_begun.wait(60)
        mpirank.Popular().fit(likes(5, 5))
        assert threads() == before != {1}
