"""Helpers for tests that watch, signal and kill a running job."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import h5py
import psutil

from mpirank.comm.launcher import rank_environment
from tests.support import PROGRAM, run_mpirank

MPIEXEC = str(Path(sys.executable).with_name("mpiexec"))
PATIENCE = 90  # against hangs only; enough to compile the kernels on a busy machine


def wait_for(condition, seconds=PATIENCE, pause=0.01):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s in vain"
        time.sleep(pause)
    return result


def on_ranks(launcher, ranks, *arguments):
    """The command line that starts an mpirank command by "-n" or by "mpiexec"."""
    if launcher == "-n":
        return [PROGRAM, *arguments, "-n", ranks]
    return [MPIEXEC, "-n", ranks, PROGRAM, *arguments]


def small_dataset(folder):
    log, data = folder / "log.csv", folder / "data.h5"
    run_mpirank("generate", "--users", 600, "--items", 200, "--interactions", 12_000, "-o", log)
    run_mpirank("prepare", log, "-o", data)
    return data


def contents(path):
    """Every array of an HDF5 file, in a form that compares bit for bit."""
    arrays = {}
    with h5py.File(path) as file:
        file.visit(lambda name: arrays.update({name: file[name]}))
        return {
            name: (array.dtype, array.shape, array[()].tobytes())
            for name, array in arrays.items()
            if isinstance(array, h5py.Dataset)
        }


def injecting(folder, code):
    """The variables with which every Python process of a job runs some code first."""
    (folder / "injected").mkdir()
    (folder / "injected" / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder / "injected"), os.getenv("PYTHONPATH")]))}


class Job:
    """A running command. Its processes are known by a variable that they inherit, and end with the block."""

    def __init__(self, command, env=None, **options):
        self._mark = secrets.token_hex(8)
        self._streams = {name: tempfile.TemporaryFile() for name in ("stdout", "stderr")}  # noqa: SIM115
        # Tests that were started in the background ignore Ctrl-C, and a job would inherit that.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        self.process = subprocess.Popen(
            list(map(str, command)),
            env=rank_environment(ranks=10**6) | {"MPIRANK_TEST_JOB": self._mark} | (env or {}),
            **{"stdin": subprocess.DEVNULL, "start_new_session": True} | self._streams | options,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        print(self.stderr, file=sys.stderr)  # pytest shows it if the test has failed
        for stream in self._streams.values():
            stream.close()

    def _read(self, name):
        return os.pread(self._streams[name].fileno(), 2**24, 0).decode()

    @property
    def stdout(self):
        return self._read("stdout")

    @property
    def stderr(self):
        return self._read("stderr")

    def processes(self):
        everyone = psutil.process_iter(["environ"])
        return [one for one in everyone if (one.info["environ"] or {}).get("MPIRANK_TEST_JOB") == self._mark]

    def rank(self, number):
        (process,) = [one for one in self.processes() if one.info["environ"].get("PMI_RANK") == str(number)]
        return process

    def reach(self, condition, pause=0.01):
        """Wait for something that should happen while the job runs."""
        assert wait_for(lambda: condition() or self.process.poll() is not None, pause=pause)
        assert self.process.poll() is None, "the job ended too soon"

    def end(self, seconds=PATIENCE):
        """The exit status, once no process of the job is left."""
        wait_for(lambda: self.process.poll() is not None and not self.processes(), seconds, pause=0.05)
        return self.process.returncode


def finished(command, status=0, seconds=PATIENCE, **options):
    """Run a job to its end, check its exit status, and give its stdout and stderr."""
    with Job(command, **options) as job:
        assert job.end(seconds) == status, job.stdout + job.stderr
        return job.stdout, job.stderr
