import functools
import threading
import time

import numpy as np
import pyarrow as pa
import pytest

from mpirank import warming
from mpirank.arrow import texts_of
from mpirank.comm import base, ring
from mpirank.comm.route import Route
from mpirank.comm.threads import on_threads
from mpirank.data.ids import Ids
from mpirank.data.share import Share
from mpirank.errors import InputError, MpirankError
from tests.jobs import wait_for
from tests.samples import uneven_rows, whole


@pytest.fixture(autouse=True)
def _tiny_pieces(monkeypatch):
    """Every transfer here is cut up, as those above 1 GiB are."""
    monkeypatch.setattr(base, "PIECE_BYTES", 64)
    monkeypatch.setattr(ring, "_STEP_BYTES", 96)
    monkeypatch.setattr(ring, "_AHEAD_BYTES", 600)
    monkeypatch.setattr(ring, "_FEWEST_BYTES", 0)


def on_processes_and_threads(test):
    """Runs a test on the MPI ranks, and then on as many threads of the first of them."""

    @functools.wraps(test)
    def both(comm, **arguments):
        test(comm, **arguments)
        with comm.together():
            if comm.rank == 0:
                on_threads(comm.size, lambda thread: test(thread, **arguments))

    return both


def block_of(rank):
    return np.arange(70.0).reshape(10, 7) + 1000 * rank


@pytest.mark.parametrize("overlaps", [False, True])
@on_processes_and_threads
def test_the_ring_shows_every_block_once_and_brings_it_home(comm, monkeypatch, overlaps):
    monkeypatch.setattr(comm, "_overlaps", overlaps)
    blocks, owners = [block_of(comm.rank) + 0.25 * place for place in range(3)], []
    for owner in ring.visit(comm, *blocks, np.empty(0)):
        time.sleep(0.002)  # for the next blocks to come
        np.testing.assert_array_equal(blocks, [block_of(owner) + 0.25 * place for place in range(3)])
        owners.append(owner)
    assert sorted(owners) == list(range(comm.size))
    np.testing.assert_array_equal(blocks, [block_of(comm.rank) + 0.25 * place for place in range(3)])

    owners = []
    for owner, shown in ring.show(comm, blocks[0], np.empty((10, 7))):
        time.sleep(0.002)
        np.testing.assert_array_equal(shown, block_of(owner))
        owners.append(owner)
    assert sorted(owners) == list(range(comm.size))


@pytest.mark.parametrize("overlaps", [False, True])
@on_processes_and_threads
def test_totals_collected_around_the_ring_end_with_their_owner(comm, monkeypatch, overlaps):
    monkeypatch.setattr(comm, "_overlaps", overlaps)
    own, spare, other_spare = np.full((3, 10, 7), np.nan)
    expected = block_of(comm.rank) * sum(range(comm.size + 1))
    for owner, totals in ring.collect(comm, own, spare):
        totals[:] = block_of(owner) * (comm.rank + 1)
    np.testing.assert_array_equal(own, expected)

    for owner, shown, totals in ring.show_and_collect(comm, (block_of(comm.rank), other_spare), (own, spare)):
        np.testing.assert_array_equal(shown, block_of(owner))
        totals[:] = -shown * (comm.rank + 1)
    np.testing.assert_array_equal(own, -expected)


def test_a_stop_begins_before_the_next_block_is_sent_and_gets_it_without_a_call(comm, folder, monkeypatch):
    monkeypatch.setattr(comm, "_overlaps", True)
    spare, begun = np.zeros((10, 7)), folder / "begun"
    if comm.rank > 0:
        wait_for(begun.exists)
    for owner, _ in ring.show(comm, block_of(comm.rank), spare):
        if owner == comm.rank and comm.size > 1:
            begun.touch()
            wait_for(lambda: np.array_equal(spare, block_of((comm.rank - 1) % comm.size)))


def test_a_failed_stop_leaves_no_thread_in_mpi(comm, monkeypatch):
    monkeypatch.setattr(comm, "_overlaps", True)
    threads = threading.active_count()
    time.sleep(0.02 * comm.rank)  # so the first rank fails while its transfer is under way

    def fail():
        for _ in ring.visit(comm, block_of(comm.rank)):
            raise KeyError

    with pytest.raises(KeyError):
        fail()
    assert (threading.active_count(), comm.pause) == (threads, None)
    assert comm.total(1) == comm.size


@pytest.mark.parametrize(
    ("hosts", "willing", "expected"),
    [("aab", [1, 1, 1], True), ("aaa", [1, 1, 1], False), ("abc", [1, 0, 1], False)],
)
def test_ranks_overlap_only_between_hosts_and_if_all_may(hosts, willing, expected):
    def work(thread):
        thread.host, thread.may_be_lent = lambda: hosts[thread.rank], lambda: willing[thread.rank]
        return thread.overlaps

    assert on_threads(3, work) == [expected] * 3


@pytest.mark.parametrize("is_cached", [False, True])
@on_processes_and_threads
def test_only_a_cold_cache_makes_ranks_take_turns(comm, is_cached):
    calls = []

    def warm_up():
        calls.append("begun")
        if not is_cached:
            warming.before_compiling()
        calls.append("done")

    comm.compile_first(warm_up)
    assert calls == ["begun"] * (1 if is_cached or comm.rank == 0 else 2) + ["done"]


@on_processes_and_threads
def test_allreduce_folds_whole_arrays_in_rank_order(comm):
    matrices = [np.random.default_rng(rank).integers(5, size=(60, 60)) for rank in range(comm.size)]
    expected = np.linalg.multi_dot([np.eye(60, dtype=int), *matrices])
    np.testing.assert_array_equal(comm.allreduce(matrices[comm.rank], np.matmul), expected)


@on_processes_and_threads
def test_add_up(comm):
    np.testing.assert_array_equal(
        comm.add_up(np.arange(101) * (comm.rank + 1)), np.arange(101) * sum(range(comm.size + 1))
    )


@on_processes_and_threads
def test_a_route_carries_rows_out_and_answers_back(comm):
    numbers = np.random.default_rng(comm.rank).integers(1000, size=50 * comm.rank)
    route = Route(comm, numbers % comm.size)
    arrived = route.send(numbers)
    assert (arrived % comm.size == comm.rank).all()
    np.testing.assert_array_equal(np.sort(whole(comm, arrived)), np.sort(whole(comm, numbers)))
    answers = pa.array([f"é{number}" for number in arrived], pa.large_string())
    assert route.reply(answers).to_pylist() == [f"é{number}" for number in numbers]


@pytest.mark.parametrize(("error", "seen_elsewhere"), [(InputError, InputError), (KeyError, MpirankError)])
@on_processes_and_threads
def test_a_failure_on_one_rank_is_raised_on_all(comm, error, seen_elsewhere):
    fails = comm.rank == comm.size - 1
    with pytest.raises(error if fails else seen_elsewhere, match="the cause"), comm.together():  # noqa: PT012
        if fails:
            raise error("the cause")


@pytest.mark.parametrize(
    ("names", "numeric"),
    [(["0", "7", "10", "99", "100"], True), (["007", "10", "7", "a", "ab", "é", "語"], False)],
)
@on_processes_and_threads
def test_ids_are_found_whichever_rank_has_them(comm, names, numeric):
    local = uneven_rows(comm, np.array(names)).tolist()
    ids = Ids(texts_of(local), Share.of(comm, len(local)), numeric)
    asked = [*names[::-1], "", "00", "8", "aa", "zzzz", "1000"][comm.rank :]
    assert ids.find(comm, texts_of(asked)).tolist() == [names.index(x) if x in names else -1 for x in asked]
    assert ids.texts(comm, np.array([4, 0, 4])).to_pylist() == [names[4], names[0], names[4]]


@on_processes_and_threads
def test_shares_count_past_32_bits(comm):
    share = Share.of(comm, 2**31 + comm.rank)
    assert share.start == sum(2**31 + rank for rank in range(comm.rank))
    assert share.owners(np.array([share.start, share.stop - 1])).tolist() == [comm.rank] * 2
    assert Share.even(comm, 2**40).total == 2**40
    assert abs(Share.balanced(comm, np.arange(1001) * 2**31).count - 1000 / comm.size) <= 1
