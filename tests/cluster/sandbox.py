"""A machine within this one. Its processes, mounts and network end with it, even if the tests are killed."""

import subprocess
import sys
from pathlib import Path

_NAMESPACES = ["--net", "--mount", "--uts", "--ipc"]
# The first process: it clears away orphans, and lives as long as its standard input is open.
_FIRST = (
    "import signal, sys; signal.signal(signal.SIGCHLD, signal.SIG_IGN); print(flush=True); sys.stdin.read()"
)


class Sandbox:
    def __enter__(self):
        self._keeper = subprocess.Popen(
            ["unshare", *_NAMESPACES, "--pid", "--fork", "--mount-proc", sys.executable, "-c", _FIRST],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._keeper.stdout.readline(), "cannot make namespaces"
        self.run("sh", "-ec", "ip link set lo up; hostname localhost; mount -t tmpfs tmpfs /dev/shm")
        return self

    def __exit__(self, *_):
        self._keeper.communicate(timeout=30)

    def command(self, *command, folder="/"):
        """The command line that runs a command inside."""
        keeper = self._keeper.pid
        pids = f"--pid=/proc/{keeper}/ns/pid_for_children"
        return ["nsenter", f"--target={keeper}", *_NAMESPACES, pids, f"--wdns={folder}", *map(str, command)]

    def run(self, *command, folder="/", **options):
        done = subprocess.run(
            self.command(*command, folder=folder), capture_output=True, text=True, timeout=60, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def seen_from_outside(self, path):
        return Path(f"/proc/{self._keeper.pid}/root{path}")
