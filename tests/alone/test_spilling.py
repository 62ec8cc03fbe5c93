"""Arrays that do not fit in memory. A limit of 64KB spills every array of that size or more."""

import logging
import re
import resource
from pathlib import Path

import numpy as np
import psutil
import pytest
from numpy._core.multiarray import get_handler_name

import mpirank
from mpirank.comm.threads import alone
from mpirank.errors import InputError, MpirankError
from mpirank.memory import room, scratch
from mpirank.memory.budget import within_memory
from mpirank.memory.spilling import Spiller
from tests.jobs import contents
from tests.support import run_mpirank

MB = 2**20
TINY = {"memory_limit": "64KB"}


def mapped_from(folder):
    return [
        one.size for one in psutil.Process().memory_maps(grouped=False) if one.path.startswith(f"{folder}/")
    ]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "data.h5"
    sizes = "--users", 1500, "--items", 400, "--interactions", 24_000
    run_mpirank("generate", "-o", path, *sizes, "--repeats", 0.2, "--trends", 0.5, "-n", 1)
    return path


def test_no_array_takes_over_half_of_the_memory_that_is_left(tmp_path):
    with Spiller(64 * MB, tmp_path).in_use():
        first = np.zeros(30 * MB, np.uint8)
        assert not mapped_from(tmp_path)
        second, small = np.zeros(30 * MB, np.uint8), np.zeros(15 * MB, np.uint8)
        assert [size // MB for size in mapped_from(tmp_path)] == [30]
        del first, second, small
        assert not mapped_from(tmp_path)
        again = np.zeros(30 * MB, np.uint8)
        assert (get_handler_name(again), mapped_from(tmp_path)) == ("mpirank", [])
    assert get_handler_name() == "default_allocator"


def test_spilled_arrays_behave_as_others_do_and_leave_no_file(tmp_path):
    with Spiller(0, tmp_path).in_use():
        zeros, numbers, grown = np.zeros(50_000), np.arange(50_000), np.fromiter(range(50_000), int)
    numbers.resize(80_000, refcheck=False)
    assert len(mapped_from(tmp_path)) == 3
    assert not list(tmp_path.iterdir())
    assert not zeros.any()
    assert numbers.tolist() == [*range(50_000), *[0] * 30_000]
    assert grown.tolist() == list(range(50_000))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("kind", ["Blend", "BPR", "SVD", "ALS", "Neighbors", "EASE", "Popular"])
def test_spilling_changes_no_bit_of_a_model_or_its_lists(data, tmp_path, caplog, kind, ranks):
    caplog.set_level(logging.INFO, "mpirank")
    settings = {"epochs": 2} if kind in ("Blend", "BPR") else {}
    usual = getattr(mpirank, kind)(**settings).fit(data, ranks=ranks)
    spilled = getattr(mpirank, kind)(**settings).fit(data, ranks=ranks, scratch=tmp_path, **TINY)
    assert re.search(rf"spilled up to \d+ MB a rank to {tmp_path}", caplog.text)
    assert mapped_from(tmp_path)
    usual.save(tmp_path / "usual.h5")
    spilled.save(tmp_path / "spilled.h5")
    assert contents(tmp_path / "usual.h5") == contents(tmp_path / "spilled.h5")
    assert spilled.recommend(**TINY) == usual.recommend()


@pytest.mark.parametrize("by", ["random", "time", "last", "users"])
def test_spilling_changes_no_split(data, tmp_path, by):
    for limit, name in (TINY, "spilled"), ({}, "usual"):
        for place, part in enumerate(mpirank.split(data, by=by, **limit)):
            part.save(tmp_path / f"{name}{place}.h5")
    for place in range(3 if by == "users" else 2):
        assert contents(tmp_path / f"spilled{place}.h5") == contents(tmp_path / f"usual{place}.h5")


def test_evaluate_scores_within_the_limit(data, monkeypatch):
    from mpirank.evaluation import scoring

    training, test = mpirank.split(data)
    model = mpirank.SVD(factors=16).fit(training)
    usual, summarise, allocators = model.evaluate(test), scoring.summarise, []
    monkeypatch.setattr(
        scoring, "summarise", lambda *given: allocators.append(get_handler_name()) or summarise(*given)
    )
    assert model.evaluate(test, **TINY) == usual
    assert allocators == ["mpirank"]


def test_a_job_that_would_not_fit_spills_by_itself_and_says_so(data, monkeypatch, caplog):
    usual = mpirank.BPR(factors=1024, epochs=1, negatives=1, start="random").fit(data, ranks=1)
    assert not caplog.text
    monkeypatch.setattr(room, "free_memory", lambda comm: 4 * MB)
    spilled = mpirank.BPR(factors=1024, epochs=1, negatives=1, start="random").fit(data, ranks=1)
    assert re.search(r"needs about \d+ MB more a rank, .* so it spills to /.*scratch=", caplog.text)
    assert (spilled.user_factors_ == usual.user_factors_).all()


def test_a_spill_that_fails_names_the_folder(tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (64 * MB, usual[1]))
    try:
        with (
            pytest.raises(MpirankError, match=f"cannot spill to {tmp_path}: File too large; .* --scratch"),
            within_memory(alone(), MB, str(tmp_path)),
        ):
            np.empty(100 * MB, np.uint8)
        with within_memory(alone(), 450 * MB, str(tmp_path)):  # what fits after all stays in memory
            assert get_handler_name(np.empty(100 * MB, np.uint8)) == "mpirank"
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


def test_a_missing_scratch_folder_is_refused_before_the_work(data, tmp_path):
    with pytest.raises(InputError, match=r"cannot spill to .*/missing: No such file"):
        mpirank.Popular().fit(data, scratch=tmp_path / "missing")


def test_a_folder_in_memory_is_no_place_to_spill(data, caplog):
    in_memory = Path("/dev/shm")
    assert scratch.scratch_folder(None, in_memory / "model.h5") == Path("/var/tmp")
    mpirank.Popular().fit(data, scratch=in_memory)
    assert "/dev/shm is kept in memory" in caplog.text
