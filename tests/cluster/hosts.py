"""Hosts in network namespaces, which reach each other by TCP alone."""

from tests.cluster.sandbox import Sandbox
from tests.jobs import MPIEXEC

HOSTS = [f"10.77.0.{number}" for number in range(1, 5)]
_NETWORK = f"""
mount -t tmpfs tmpfs /run
ip link add switch type bridge
ip address add 10.77.0.254/24 dev switch
ip link set switch up
for host in {" ".join(HOSTS)}; do
    ip netns add $host
    ip link add to$host type veth peer name eth0 netns $host
    ip link set to$host master switch up
    ip -n $host address add $host/24 dev eth0
    ip -n $host link set eth0 up
    ip -n $host link set lo up
done
"""
# In place of ssh. Each host has a name, shared memory and a folder /mnt of its own.
_REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec $host unshare --uts --ipc sh -ec \\
    "hostname $host; mount -t tmpfs tmpfs /dev/shm; mount -t tmpfs tmpfs /mnt; exec $*"
"""


class Hosts(Sandbox):
    def __init__(self, folder):
        self._shell = folder / "remote-shell"
        self._shell.write_text(_REMOTE_SHELL)
        self._shell.chmod(0o755)

    def __enter__(self):
        super().__enter__().run("sh", "-ec", _NETWORK)
        return self

    def mpiexec(self, ranks):
        """The start of a command line that puts one rank on each of so many hosts."""
        launcher = ["-launcher", "ssh", "-launcher-exec", self._shell, "-localhost", "10.77.0.254"]
        over_tcp = ["-genv", "UCX_TLS", "tcp,self", "-genv", "FI_PROVIDER", "tcp"]
        return self.command(MPIEXEC, *launcher, "-hosts", ",".join(HOSTS[:ranks]), *over_tcp, "-n", ranks)

    def limit(self, megabits):
        """Let each host send so many megabits a second. A burst is a millisecond's worth, or one large packet."""
        bucket = ["rate", f"{megabits}mbit", "burst", max(2**17, 125 * megabits), "latency", "50ms"]
        for host in HOSTS:
            self.run("tc", "-n", host, "qdisc", "replace", "dev", "eth0", "root", "tbf", *bucket)

    def bytes_from(self, host):
        return int(self.run("ip", "netns", "exec", host, "cat", "/sys/class/net/eth0/statistics/tx_bytes"))
