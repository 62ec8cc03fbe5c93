import numpy as np
import pytest

from mpirank.comm.threads import on_threads
from mpirank.errors import InputError
from mpirank.evaluation.scoring import evaluate
from mpirank.methods.als import ALSSettings
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.svd import SVDSettings
from mpirank.training.checkpointing import CheckpointRule
from mpirank.training.loop import Run, train
from tests.samples import dataset_of, likes, whole

MATRIX, HELD_OUT = likes(80, 60), likes(80, 60, seed=1)
CASES = {
    "bpr": (BPRSettings(factors=10, epochs=7), False),
    "bpr with validation": (BPRSettings(factors=10, epochs=7), True),
    "als": (ALSSettings(factors=5, iterations=7), False),
    "als with validation": (ALSSettings(factors=5, iterations=7), True),
    "svd": (SVDSettings(factors=5, iterations=7), False),
}


class PowerCut(Exception):
    pass


def run(comm, settings, path=None, dies_at=None, validates=False, matrix=MATRIX):
    """The model's scores for all users and items, and the steps that this call took."""
    steps = []

    def on_step(trainer, _):
        steps.append(trainer.done)
        if trainer.done == dies_at:
            raise PowerCut

    rule = path and CheckpointRule(path, every_seconds=0, must_match=True)
    valid = dataset_of(comm, HELD_OUT) if validates else None
    model = train(comm, dataset_of(comm, matrix), settings, Run(valid, checkpoints=rule, on_step=on_step))
    return whole(comm, model.user_vectors) @ whole(comm, model.item_vectors).T, steps


@pytest.mark.parametrize(("settings", "validates"), CASES.values(), ids=CASES)
def test_a_resumed_run_has_the_bits_of_an_uninterrupted_one(comm, folder, settings, validates):
    with pytest.raises(PowerCut):
        run(comm, settings, folder / "checkpoint", 5, validates)
    scores, steps = run(comm, settings, folder / "checkpoint", validates=validates)
    assert steps == [5, 6, 7]
    np.testing.assert_array_equal(scores, run(comm, settings, validates=validates)[0])


@pytest.mark.parametrize("case", ["bpr", "als", "svd"])
def test_another_rank_count_carries_on(comm, folder, case):
    settings = CASES[case][0]
    with pytest.raises(PowerCut):
        run(comm, settings, folder / "checkpoint", dies_at=7)
    expected = run(comm, settings)[0]
    if comm.rank == 0:
        scores, steps = on_threads(comm.size + 1, lambda other: run(other, settings, folder / "checkpoint"))[
            0
        ]
        assert steps == [7]
        assert np.corrcoef(scores.ravel(), expected.ravel())[0, 1] > 0.98


def test_a_checkpoint_of_another_run_is_refused(comm, folder):
    path, settings = folder / "checkpoint", CASES["bpr"][0]
    with pytest.raises(PowerCut):
        run(comm, settings, path, dies_at=3)
    one_more_pair = MATRIX.toarray()
    one_more_pair.flat[one_more_pair.argmin()] = 1
    with pytest.raises(InputError, match="other data"):
        run(comm, settings, path, matrix=one_more_pair)
    with pytest.raises(InputError, match=r"other settings \(seed\)"):
        run(comm, BPRSettings(factors=10, epochs=7, seed=1), path)
    with pytest.raises(InputError, match="another method"):
        run(comm, SVDSettings(), path)


def test_validation_stops_a_run_that_overfits_and_keeps_its_best_epoch(comm, monkeypatch):
    monkeypatch.setattr("mpirank.training.validation._FEWEST_CHECKS", 20)
    data, valid = dataset_of(comm, MATRIX), dataset_of(comm, HELD_OUT)
    settings = BPRSettings(factors=16, epochs=200, negatives=4, regularization=0)
    model = train(comm, data, settings, Run(valid, "recall@20"))
    scores = [figures["recall@20"] for figures in model.facts["history"] if "recall@20" in figures]
    assert len(model.facts["history"]) < 200
    assert evaluate(comm, model, valid, [20])["recall@20"] == max(scores) > scores[-1]
