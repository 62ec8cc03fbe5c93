"""A scratch disk of its own, which a job fills, or on which it is killed."""

import os
import shutil

import pytest

from tests.jobs import Job, finished, on_ranks


def spilling(data, model, ranks):
    settings = ["--factors", 64, "--epochs", 100_000, "--memory-limit", "64KB", "--scratch", "/mnt"]
    return on_ranks("-n", ranks, "train", "bpr", data, "-o", model, *settings)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_full_scratch_disk_is_one_clear_error(sandbox, data, tmp_path, ranks):
    sandbox.run("mount", "-t", "tmpfs", "-o", "size=100k", "tmpfs", "/mnt")
    _, messages = finished(sandbox.command(*spilling(data, tmp_path / "model.h5", ranks)), status=1)
    assert messages.count("error: cannot spill to /mnt: No space left on device; ") == 1
    assert "Traceback" not in messages
    assert os.listdir(tmp_path) == os.listdir(sandbox.seen_from_outside("/mnt")) == []


def test_a_killed_job_leaves_nothing_on_its_scratch_disk(sandbox, data, tmp_path):
    sandbox.run("mount", "-t", "tmpfs", "tmpfs", "/mnt")
    disk = sandbox.seen_from_outside("/mnt")
    with Job(sandbox.command(*spilling(data, tmp_path / "model.h5", 2))) as job:
        job.reach(lambda: shutil.disk_usage(disk).used)
        job.rank(1).kill()
        assert job.end() != 0
    assert (os.listdir(disk), shutil.disk_usage(disk).used) == ([], 0)
