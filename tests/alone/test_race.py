"""What the race's figures rest on: its scorer, its clock, its search, and the lead that is read off."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

from mpirank.comm.threads import alone
from mpirank.ingest.assemble.matrices import read_matrix

USERS, ITEMS, K = 60, 40, 5
RANDOM = np.random.default_rng(0)
SEEN = RANDOM.random((USERS, ITEMS)) < 0.3
HELD = ~SEEN & (RANDOM.random((USERS, ITEMS)) < 0.3)


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "run" / "benchmarks")
    return importlib.import_module


@pytest.fixture
def task(script):
    parts = (read_matrix(alone(), scipy.sparse.csr_matrix(part.astype(np.float32))) for part in (SEEN, HELD))
    return script("contest").Task(*parts, K)


class Learner:
    """Takes a second to set up and two for a step. It knows the more of the test set, the nearer `rate` is to 4."""

    steps, moves, set_up, pauses = (1, 2, 4, 8), ({"rate": 2},), 1.0, False

    def __init__(self, matrix, rate, threads=2):
        self._knows = np.arange(USERS)[:, None] < USERS / (1 + abs(np.log2(rate / 4)))
        self._pace = 2.0 * threads**0.5

    def advance(self, steps):
        return self._pace * steps

    def scores(self, rows):
        return np.where(self._knows, 1.0, -1.0) * HELD


def test_vectors_and_scores_get_the_ndcg_of_a_plain_loop(task):
    users, items = (np.random.default_rng(size).normal(size=(size, 16)) for size in (USERS, ITEMS))
    gains, each = 1 / np.log2(np.arange(K) + 2), []
    for scores, seen, held in zip(users @ items.T, SEEN, HELD, strict=True):
        listed = [item for item in np.argsort(-scores) if not seen[item]][:K]
        each.append(gains @ held[listed] / gains[: held.sum()].sum())

    class ByScores:
        def scores(self, rows):
            assert (rows.toarray() == SEEN).all()
            return users @ items.T

    assert task.of_vectors(users, items)[f"ndcg@{K}"] == pytest.approx(np.mean(each))
    assert task.of_peer(ByScores(), task.matrix())[f"ndcg@{K}"] == pytest.approx(np.mean(each))


def test_a_run_ends_at_its_steps_or_before_the_cap(script, task):
    def run(cap, **settings):
        points = script("contest").curve(
            Learner, {"rate": 1, "threads": 1} | settings, task, cap, scored=False
        )
        return [(point.steps, point.seconds) for point in points]

    assert run(100, steps=3) == [(1, 3), (2, 5), (3, 7)]
    assert run(14) == [(1, 3), (2, 5), (4, 9), (6, 13)]
    assert run(9) == [(1, 3), (2, 5), (4, 9)]
    assert run(0.1) == [(1, 3)]


def test_the_search_finds_the_best_setting_and_the_faster_threads(script, task):
    found = script("contest").search(Learner, {"rate": 32.0}, task, seconds=100, cap=1)
    assert (found.settings["rate"], found.settings["threads"]) == (4, 1)


def test_the_lead_is_of_the_first_to_come_near_the_best_als(script, tmp_path, capsys):
    def run(ndcg, *seconds):
        return {"steps": list(range(1, len(ndcg) + 1)), "ndcg": ndcg, "recall": ndcg, "seconds": seconds}

    kept = [script("race_results").Results(tmp_path, name) for name in ("reached", "missed")]
    for results, ours in zip(kept, (0.2, 0.198), strict=True):
        results.searches = {"irspack iALS": {"settings": {"factors": 8}}}
        results.runs = {
            "implicit ALS": run([0.1, 0.2], [1, 20]),
            "irspack iALS": run([0.1, 0.1995, 0.1996], [1, 5, 9], [1, 60, 90], [1, 6.0, 9]),
            "svd": run([0.19], [0.1]),
            "blend": run([ours], [2.0]),
        }
    script("draw_race").against_als(kept)
    printed = capsys.readouterr().out
    assert "| irspack iALS, 8 factors, 2 iterations | 6 | blend | 0.2000 | 2 | 3.00× |" in printed
    assert "no default of ours gets there on missed" in printed
