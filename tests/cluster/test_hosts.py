"""Four hosts in network namespaces, which reach each other by TCP alone."""

import re

import pytest

from tests.cluster.sandbox import Sandbox
from tests.jobs import MPIEXEC, contents, finished, on_ranks
from tests.support import PROGRAM

HOSTS = [f"10.77.0.{number}" for number in range(1, 5)]
NETWORK = f"""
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
REMOTE_SHELL = """#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
exec ip netns exec $host unshare --uts --ipc sh -ec \\
    "hostname $host; mount -t tmpfs tmpfs /dev/shm; mount -t tmpfs tmpfs /mnt; exec $*"
"""


@pytest.fixture(scope="module")
def network():
    with Sandbox() as sandbox:
        sandbox.run("sh", "-ec", NETWORK)
        yield sandbox


@pytest.fixture
def on_hosts(network, tmp_path):
    shell = tmp_path / "remote-shell"
    shell.write_text(REMOTE_SHELL)
    shell.chmod(0o755)
    spread = [
        "-launcher",
        "ssh",
        "-launcher-exec",
        shell,
        "-localhost",
        "10.77.0.254",
        "-hosts",
        ",".join(HOSTS),
    ]
    over_tcp = ["-genv", "UCX_TLS", "tcp,self", "-genv", "FI_PROVIDER", "tcp"]
    return network.command(MPIEXEC, *spread, *over_tcp, "-n", 4, PROGRAM)


def bytes_from_first_host(network):
    return int(network.run("ip", "netns", "exec", HOSTS[0], "cat", "/sys/class/net/eth0/statistics/tx_bytes"))


@pytest.mark.parametrize("method", [["bpr", "--epochs", 40], ["svd"]], ids=lambda method: method[0])
def test_four_hosts_give_the_bits_of_four_local_ranks(on_hosts, data, tmp_path, method):
    training = ["train", *method, data, "--factors", 16, "-o"]
    finished(on_ranks("-n", 4, *training, tmp_path / "local.h5"))
    finished([*on_hosts, *training, tmp_path / "spread.h5"])
    assert contents(tmp_path / "spread.h5") == contents(tmp_path / "local.h5")


def test_the_ring_crosses_the_network(network, on_hosts, tmp_path):
    before = bytes_from_first_host(network)
    report, _ = finished([*on_hosts, "doctor", "--folder", tmp_path])
    assert re.search("ranks +4 on 4 host", report)
    assert bytes_from_first_host(network) - before > 4 * 2**20


def test_a_folder_that_the_hosts_do_not_share_is_noticed_before_training(on_hosts, data):
    _, messages = finished([*on_hosts, "train", "bpr", data, "-o", "/mnt/model.h5"], status=2)
    assert re.fullmatch(f"error: cannot write /mnt/model.h5: {HOSTS[1]} does not share .*\n", messages)
