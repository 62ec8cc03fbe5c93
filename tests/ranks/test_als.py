"""W-ALS against the normal equations, solved densely in float64."""

import numpy as np
import pytest
import scipy.sparse

from mpirank.comm import ring
from mpirank.comm.threads import alone
from mpirank.methods.als import ALSSettings
from mpirank.methods.als.trainer import ALSTrainer
from mpirank.training.loop import Run, train
from tests.samples import dataset_of, likes, whole

COUNTS = likes(70, 45).toarray() * np.random.default_rng(0).choice([0.1, 1, 2, 9], (70, 45))


def trained(comm, matrix, run=None, **settings):
    model = train(comm, dataset_of(comm, matrix), ALSSettings(**settings), run)
    return model, whole(comm, model.user_vectors).astype(float), whole(comm, model.item_vectors).astype(float)


def weights_of(confidences):
    """A confidence of 0 marks an unseen item, which has a weight of 1 and a target of 0."""
    return np.where(confidences, confidences, 1)


def ridges(confidences, regularization, weighted):
    return regularization * (weights_of(confidences).mean(axis=1) if weighted else np.ones(len(confidences)))


def solved(confidences, fixed, regularization, weighted=False):
    """Each row's best vector."""
    normal = np.einsum("ri,ia,ib->rab", weights_of(confidences), fixed, fixed)
    normal += ridges(confidences, regularization, weighted)[:, None, None] * np.eye(fixed.shape[1])
    return np.linalg.solve(normal, (confidences @ fixed)[..., None])[..., 0]


def loss_of(confidences, users, items, regularization, weighted=False):
    loss = (weights_of(confidences) * ((confidences > 0) - users @ items.T) ** 2).sum()
    for rows, vectors in (confidences, users), (confidences.T, items):
        loss += ridges(rows, regularization, weighted) @ (vectors**2).sum(axis=1)
    return loss / confidences.sum()


def test_overlap_leaves_the_bits_alone(comm, monkeypatch):
    monkeypatch.setattr(ring, "_FEWEST_BYTES", 0)
    found = []
    for overlaps in False, True:
        monkeypatch.setattr(comm, "_overlaps", overlaps)
        found.append(np.vstack(trained(comm, COUNTS, factors=4, iterations=2, regularization=3)[1:]))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(("use_values", "weighted"), [(False, False), (True, False), (True, True)])
def test_each_side_ends_as_the_dense_solution_for_the_other(comm, use_values, weighted):
    settings = {"factors": 4, "regularization": 3, "confidence": 5, "use_values": use_values}
    _, users, items = trained(comm, COUNTS, iterations=150, weighted_regularization=weighted, **settings)
    confidences = 5 * (COUNTS if use_values else COUNTS > 0)
    assert np.abs(users).max() > 0.5
    np.testing.assert_allclose(users, solved(confidences, items, 3, weighted), atol=2e-3)
    np.testing.assert_allclose(items, solved(confidences.T, users, 3, weighted), atol=2e-3)


def test_with_a_confidence_of_1_it_is_the_svd_with_shrunken_values(comm):
    liked = (COUNTS > 0) * 1.0
    left, values, right = np.linalg.svd(liked)
    _, users, items = trained(comm, liked, factors=2, iterations=20, regularization=2, confidence=1)
    np.testing.assert_allclose(users @ items.T, left[:, :2] * (values[:2] - 2) @ right[:2], atol=1e-3)


@pytest.mark.parametrize(("factors", "weighted"), [(7, True), (20, False)])
def test_the_loss_is_the_formula_s_and_falls_in_every_iteration(comm, factors, weighted):
    settings = {"factors": factors, "regularization": 4, "confidence": 6, "use_values": True}
    model, users, items = trained(comm, COUNTS, iterations=5, weighted_regularization=weighted, **settings)
    losses = [figures["loss"] for figures in model.facts["history"]]
    assert losses[-1] == pytest.approx(loss_of(6 * COUNTS, users, items, 4, weighted), rel=1e-3)
    assert (np.diff(losses) < 0).all()


def test_a_few_iterations_do_as_well_as_twice_as_many_exact_ones_from_random_vectors(comm):
    confidences, items = 10.0 * (COUNTS > 0), np.random.default_rng(0).normal(size=(45, 8)) / 100
    for _ in range(8):
        users = solved(confidences, items, 10)
        items = solved(confidences.T, users, 10)
    _, *ours = trained(comm, COUNTS, factors=8, iterations=4, regularization=10, confidence=10)
    assert loss_of(confidences, *ours, 10) < 1.01 * loss_of(confidences, users, items, 10)


def test_the_rank_count_changes_only_the_rounding(comm):
    (model, *ours), (serial, *alone_s) = (
        trained(group, COUNTS, use_values=True) for group in (comm, alone())
    )
    assert model.settings.as_dict() == serial.settings.as_dict()
    np.testing.assert_allclose(ours[0] @ ours[1].T, alone_s[0] @ alone_s[1].T, atol=1e-3)


@pytest.mark.parametrize(("confidence", "weighted"), [(0.5, False), (300, False), (8, True)])
def test_folding_in_is_the_dense_solution(comm, confidence, weighted):
    settings = {"factors": 20, "regularization": 2, "confidence": confidence, "use_values": True}
    model, _, items = trained(comm, COUNTS, iterations=3, weighted_regularization=weighted, **settings)
    histories = likes(30, 45, 0.4, seed=1).toarray() * np.random.default_rng(1).uniform(0.5, 5, (30, 45))
    pairs = dataset_of(comm, histories).pairs
    expected = solved(confidence * histories, items, 2, weighted)
    folded = ALSTrainer.fold_in(comm, model, pairs)
    np.testing.assert_allclose(whole(comm, folded), expected, atol=2e-3 * np.abs(expected).max())

    first = pairs.users() == 0
    alone_s = ALSTrainer.fold_in(comm, model, pairs.keep(first))
    np.testing.assert_array_equal(alone_s[:1], folded[:1])
    assert not alone_s[1:].any()


def test_a_warm_start_carries_on_and_finds_vectors_for_what_is_new(comm):
    settings = {"factors": 4, "regularization": 3, "confidence": 5}
    earlier = trained(comm, COUNTS[:-3, :-2], iterations=30, **settings)[0]
    warm, users, items = trained(comm, COUNTS, Run(init=earlier), iterations=2, **settings)
    cold = trained(comm, COUNTS, iterations=2, **settings)[0]
    assert warm.facts["history"][-1]["loss"] < cold.facts["history"][-1]["loss"]
    assert np.corrcoef(users[:-3].ravel(), whole(comm, earlier.user_vectors).ravel())[0, 1] > 0.95
    assert np.linalg.norm([*users[-3:], *items[-2:]], axis=1).min() > 0.1


def test_the_probe_lowers_the_regularization_for_clear_tastes_and_raises_it_for_noise(comm):
    random = np.random.default_rng(0)
    tastes = (np.arange(400)[:, None] % 20 == np.arange(200) % 20) * 0.8
    noise = np.outer(np.ones(400), np.geomspace(0.005, 0.15, 200))
    found = []
    for chances in tastes, noise:
        matrix = random.random(chances.shape) < chances
        ours, serial = (
            ALSTrainer.resolve(group, dataset_of(group, matrix), ALSSettings(factors=32, confidence=8), False)
            for group in (comm, alone())
        )
        assert ours.regularization == serial.regularization
        found.append(ours.regularization)
    assert 2 * found[0] < found[1]


DEGENERATE = {
    "one pair": np.ones((1, 1)),
    "one user": np.ones((1, 9)),
    "one item": np.ones((9, 1)),
    "all pairs": np.ones((6, 5)),
    "no overlap": np.eye(7),
    "wild values": likes(20, 15).toarray() * 10.0 ** np.random.default_rng(0).integers(-30, 30, (20, 15)),
}


@pytest.mark.parametrize("settings", [{}, {"factors": 20, "regularization": 0}], ids=["defaults", "singular"])
@pytest.mark.parametrize("matrix", DEGENERATE.values(), ids=DEGENERATE)
def test_degenerate_data(comm, matrix, settings):
    model, users, items = trained(comm, scipy.sparse.csr_array(matrix), use_values=True, **settings)
    assert np.isfinite(users @ items.T).all()
    assert model.facts["history"][-1]["loss"] < 0.8
    assert (users @ items.T)[matrix == matrix.max()].min() > 0.4


def test_too_much_regularization_is_pointed_out(comm, caplog):
    _, users, items = trained(comm, COUNTS, factors=4, iterations=40, regularization=1e4, confidence=2)
    np.testing.assert_allclose(users @ items.T, 0, atol=1e-6)
    assert ("lower the regularization" in caplog.text) == (comm.rank == 0)
