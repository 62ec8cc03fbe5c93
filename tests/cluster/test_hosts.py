"""Four hosts in network namespaces, which reach each other by TCP alone."""

import re
import signal

import pytest

from tests.cluster.hosts import HOSTS, Hosts
from tests.jobs import contents, finished, injecting, on_ranks
from tests.support import PROGRAM, run_mpirank

# For every process of a job. The data's blocks are too small to be worth a thread, so say that they are.
OVERLAPPING = """
import os, sys, time
if "PMI_RANK" in os.environ:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    from mpirank.comm import ring
    ring._FEWEST_BYTES = 0
    meanwhile = ring._meanwhile

    @ring.contextmanager
    def watched(comm, transfers):
        with meanwhile(comm, transfers):
            if transfers and comm.rank == 1:
                {}
            yield

    ring._meanwhile = watched
"""
TELLING = 'print("overlapping", file=sys.stderr, flush=True)'


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    with Hosts(tmp_path_factory.mktemp("hosts")) as hosts:
        yield hosts


@pytest.fixture
def on_hosts(network):
    return [*network.mpiexec(4), PROGRAM]


@pytest.mark.parametrize(
    "method",
    [["bpr", "--epochs", 40], ["svd"], ["als", "--iterations", 3, "--regularization", 3]],
    ids=lambda method: method[0],
)
def test_four_hosts_overlap_and_give_the_bits_of_four_local_ranks(on_hosts, data, tmp_path, method):
    training, env = (
        ["train", *method, data, "--factors", 16, "-o"],
        injecting(tmp_path, OVERLAPPING.format(TELLING)),
    )
    assert "overlapping" not in finished(on_ranks("-n", 4, *training, tmp_path / "local.h5"), env=env)[1]
    assert "overlapping" in finished([*on_hosts, *training, tmp_path / "spread.h5"], env=env)[1]
    assert contents(tmp_path / "spread.h5") == contents(tmp_path / "local.h5")


def test_lists_made_with_overlap_are_those_of_one_rank(network, data, tmp_path):
    run_mpirank("train", "svd", data, "-o", model := tmp_path / "model.h5", "-n", 1)
    env = injecting(tmp_path, OVERLAPPING.format(TELLING))
    run_mpirank("recommend", model, "-o", tmp_path / "local.csv", "-n", 1)
    spread = [*network.mpiexec(3), PROGRAM, "recommend", model, "-o", tmp_path / "spread.csv"]
    assert "overlapping" in finished(spread, env=env)[1]
    assert (tmp_path / "spread.csv").read_text() == (tmp_path / "local.csv").read_text()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("raise MemoryError", "out of memory"),
        (f"os.kill(os.getpid(), {signal.SIGINT:d}); time.sleep(60)", "interrupted"),
    ],
    ids=["failure", "Ctrl-C"],
)
def test_a_fault_on_one_rank_during_a_transfer_ends_the_job(network, data, tmp_path, fault, message):
    training = [*network.mpiexec(2), PROGRAM, "train", "svd", data, "-o", tmp_path / "model.h5"]
    _, messages = finished(training, status=1, seconds=30, env=injecting(tmp_path, OVERLAPPING.format(fault)))
    assert message in messages
    assert not (tmp_path / "model.h5").exists()


def test_the_ring_crosses_the_network(network, on_hosts, tmp_path):
    before = network.bytes_from(HOSTS[0])
    report, _ = finished([*on_hosts, "doctor", "--folder", tmp_path])
    assert re.search("ranks +4 on 4 host", report)
    assert network.bytes_from(HOSTS[0]) - before > 4 * 2**20


def test_a_folder_that_the_hosts_do_not_share_is_noticed_before_training(on_hosts, data):
    _, messages = finished([*on_hosts, "train", "bpr", data, "-o", "/mnt/model.h5"], status=2)
    assert re.fullmatch(f"error: cannot write /mnt/model.h5: {HOSTS[1]} does not share .*\n", messages)
