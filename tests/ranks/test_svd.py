import numpy as np
import pytest
import scipy.sparse

import mpirank
from mpirank.comm import ring
from mpirank.comm.threads import alone
from mpirank.data import Pairs
from mpirank.data.share import Share
from mpirank.linalg.damped import damped
from mpirank.linalg.products import RingMatrix
from mpirank.methods.svd import SVDSettings
from mpirank.training.loop import train
from tests.samples import dataset_of, likes, uneven_rows, whole


def dense_pmi(counts, shift):
    joint = counts / counts.sum()
    ratio = joint / joint.sum(axis=1, keepdims=True) / joint.sum(axis=0)
    return np.log(ratio / shift, where=counts > 0, out=np.zeros_like(ratio))


def trained(comm, matrix, **settings):
    model = train(comm, dataset_of(comm, matrix), SVDSettings(**settings))
    return model, whole(comm, model.user_vectors), whole(comm, model.item_vectors)


def rsvd(comm, matrix, k, **options):
    u, s, vt = mpirank.rsvd(uneven_rows(comm, scipy.sparse.csr_array(matrix)), k, comm=comm.mpi, **options)
    return whole(comm, u), s, whole(comm, vt.T).T


def with_spectrum(rows, values, seed=0):
    random = np.random.default_rng(seed)
    left, right = (np.linalg.qr(random.normal(size=(size, len(values))))[0] for size in (rows, len(values)))
    return left * values @ right.T


@pytest.mark.parametrize("use_values", [False, True])
@pytest.mark.parametrize("weighting", ["pmi", "none"])
def test_with_all_its_factors_the_model_is_the_formula_s_matrix(comm, weighting, use_values):
    counts = likes(30, 14, 0.4).toarray() * np.random.default_rng(0).integers(1, 6, (30, 14))
    _, users, items = trained(comm, counts, factors=14, weighting=weighting, shift=2, use_values=use_values)
    counted = counts if use_values else (counts > 0) * 1.0
    expected = dense_pmi(counted, 2) if weighting == "pmi" else counted
    assert weighting == "none" or expected.min() < 0  # so that clipping would show
    np.testing.assert_allclose(users @ items.T, expected, atol=2e-5)


@pytest.mark.parametrize("shape", [(50, 31), (2, 40), (40, 2)])
def test_products_equal_scipy_s(comm, shape):
    random = np.random.default_rng(0)
    sparse = scipy.sparse.csr_array(likes(*shape).toarray() * random.uniform(1, 2, shape), dtype=np.float32)
    dataset, right, left = (
        dataset_of(comm, sparse),
        random.normal(size=(shape[1], 5)),
        random.normal(size=(shape[0], 5)),
    )
    matrix = RingMatrix(comm, dataset.pairs, dataset.pairs.values, dataset.item_totals(comm))
    item_side, user_side = matrix.item_side(5), matrix.user_side(5)
    item_side[: len(matrix.items), :5], user_side[:, :5] = right[matrix.items], left[dataset.users.share.span]
    product = matrix.times(item_side, matrix.user_side(5))
    np.testing.assert_allclose(whole(comm, product[:, :5]), sparse @ right, atol=1e-4)
    product = matrix.transposed_times(user_side, matrix.item_side(5))
    product = matrix.item_blocks.to_shares(comm, [comm.rank], Share.even(comm, shape[1]), product)
    np.testing.assert_allclose(whole(comm, product[:, :5]), sparse.T @ left, atol=1e-4)


@pytest.mark.parametrize("columns", [5, 110])
def test_the_shifted_gram_product_is_right_in_every_panel(comm, monkeypatch, columns):
    monkeypatch.setattr("mpirank.linalg.products._SLAB", 16)
    sparse, right = likes(40, 31), np.random.default_rng(0).normal(size=(31, columns))
    dataset = dataset_of(comm, sparse)
    matrix = RingMatrix(comm, dataset.pairs, dataset.pairs.values, dataset.item_totals(comm))
    item_side = matrix.item_side(columns)
    item_side[: len(matrix.items), :columns] = right[matrix.items]
    matrix.gram_times(item_side, 3)
    expected = sparse.T @ (sparse @ right) - 3 * right
    np.testing.assert_allclose(item_side[: len(matrix.items), :columns], expected[matrix.items], atol=1e-3)


def test_the_damped_matrix_is_the_formula_s(comm, monkeypatch):
    monkeypatch.setattr(Pairs.runs, "__defaults__", (7,))
    ones = (likes(40, 13).toarray() > 0) * 1.0
    weights = ones * np.random.default_rng(0).uniform(1, 2, ones.shape)
    dataset = dataset_of(comm, weights)
    matrix = damped(comm, dataset.pairs, dataset.item_totals(comm), 0.3, dataset.pairs.values)
    identity = matrix.item_side(13)
    identity[np.arange(len(matrix.items)), matrix.items] = 1
    expected = weights * np.outer(ones.sum(axis=1), ones.sum(axis=0)) ** -0.3
    np.testing.assert_allclose(
        whole(comm, matrix.times(identity, matrix.user_side(13)))[:, :13], expected, 1e-5
    )


def test_overlap_leaves_the_bits_alone(comm, monkeypatch):
    monkeypatch.setattr(ring, "_FEWEST_BYTES", 0)
    found = []
    for overlaps in False, True:
        monkeypatch.setattr(comm, "_overlaps", overlaps)
        found.append(np.vstack(trained(comm, likes(60, 41), factors=5, iterations=2)[1:]))
    np.testing.assert_array_equal(*found)


def test_singular_values_residual_and_signs_against_a_dense_svd(comm):
    matrix = likes(300, 200, 0.1)
    model, users, items = trained(comm, matrix, factors=6)
    dense = dense_pmi(matrix.toarray().astype(float), model.settings.shift)
    assert dense[dense != 0].mean() == pytest.approx(4.3, abs=0.06)
    exact = np.linalg.svd(dense, compute_uv=False)
    np.testing.assert_allclose(model.facts["singular_values"], exact[:6], rtol=0.02)
    np.testing.assert_allclose(model.facts["singular_values"][:2], exact[:2], rtol=1e-4)
    np.testing.assert_allclose(users, dense @ items, atol=1e-4)
    assert 0.95 < model.facts["residual_norm"] / np.linalg.norm(dense - users @ items.T, 2) < 1.0001
    assert (items[np.abs(items).argmax(axis=0), range(6)] > 0).all()
    assert trained(comm, matrix, factors=6, iterations=1)[0].facts["iterations"] == 1


def test_a_rerun_has_the_same_bits_and_other_rank_counts_differ_by_rounding(comm):
    matrix = likes(300, 200, 0.1)
    (model, users, items), again = trained(comm, matrix, factors=6), trained(comm, matrix, factors=6)
    np.testing.assert_array_equal(users, again[1])
    np.testing.assert_array_equal(items, again[2])
    serial, _, serial_items = trained(alone(), matrix, factors=6)
    np.testing.assert_allclose(model.facts["singular_values"], serial.facts["singular_values"], rtol=1e-5)
    np.testing.assert_allclose(items[:, :2], serial_items[:, :2], atol=1e-5)


@pytest.mark.parametrize("iterations", [0, 1, 3])
def test_the_error_meets_the_bound_of_witten_and_candes(comm, iterations):
    k, p, n = 8, 8, 200
    matrix = with_spectrum(300, np.where(np.arange(n) < k, 10.0, 1.0))
    u, s, vt = rsvd(comm, matrix, k, oversample=p, iterations=iterations)
    # The talk's 4.19 for n = 10**9, k = 100, p = 30 and q = 3 comes from the same expression.
    bound = ((np.sqrt(n - k) + np.sqrt(k + p)) / (np.sqrt(k + p) - np.sqrt(k))) ** (1 / (2 * iterations + 1))
    error = np.linalg.norm(matrix - u * s @ vt, 2)
    assert error <= bound
    assert iterations < 3 or error < 1.001


AWKWARD = {
    "rank 2": with_spectrum(40, np.array([5.0, 2, *[0] * 28])),
    "zeros": np.zeros((20, 25)),
    "ones": np.ones((30, 20)),
    "wide": with_spectrum(200, np.array([4.0, 3, 2])).T,
    "tall": with_spectrum(200, np.array([4.0, 3, 2])),
    "one cell": np.array([[-2.0]]),
    "huge": with_spectrum(40, np.geomspace(1e30, 1e20, 30)),
    "steep": with_spectrum(60, 0.2 ** np.arange(40)),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("matrix", AWKWARD.values(), ids=AWKWARD)
def test_rsvd_on_awkward_matrices(comm, matrix, dtype):
    u, s, vt = rsvd(comm, matrix.astype(dtype), 5)
    k, (left, exact, right) = min(5, *matrix.shape), np.linalg.svd(matrix)
    assert u.dtype == s.dtype == vt.dtype == dtype
    np.testing.assert_allclose(s, exact[:k], rtol=1e-4, atol=1e-5 * exact[0])
    np.testing.assert_allclose(u.T @ u, np.eye(k), atol=1e-5)
    np.testing.assert_allclose(vt @ vt.T, np.eye(k), atol=1e-5)
    np.testing.assert_allclose(u * s @ vt, left[:, :k] * exact[:k] @ right[:k], atol=1e-4 * exact[0])


def test_an_all_zero_pmi_matrix_gives_zero_scores(comm):
    model, users, items = trained(comm, np.ones((9, 7)), factors=3, shift=1)
    np.testing.assert_allclose(users, 0, atol=1e-6)
    np.testing.assert_allclose(items.T @ items, np.eye(3), atol=1e-5)
    assert model.facts["residual_norm"] < 1e-5


@pytest.mark.parametrize("shape", [(3, 30), (30, 3)])
def test_more_factors_than_exist(comm, caplog, shape):
    model, users, items = trained(comm, likes(*shape), factors=10)
    assert users.shape[1] == items.shape[1] == model.settings.factors == 3
    assert np.isfinite([*users.flat, *items.flat, model.facts["residual_norm"]]).all()
    assert ("only 3 factors" in caplog.text) == (comm.rank == 0)


@pytest.mark.parametrize("seed", range(12))
def test_small_matrices_with_fewer_rows_than_the_basis_has_columns(comm, seed):
    random = np.random.default_rng(seed)
    rows, dtype = int(random.integers(8, 22)), [np.float32, np.float64][seed % 2]
    matrix = scipy.sparse.random_array((rows, random.integers(22, 34)), density=0.3, rng=seed, dtype=dtype)
    s = rsvd(comm, matrix, 8)[1]
    np.testing.assert_allclose(s, np.linalg.svd(matrix.toarray(), compute_uv=False)[:8], rtol=1e-3, atol=1e-5)
