import numpy as np
import pytest

import mpirank
from mpirank.linalg.tsqr import orthonormalise, r_factor
from tests.samples import uneven_rows, whole

TYPES = [np.float32, np.float64]


def conditioned(rows, columns, condition, seed=0):
    random = np.random.default_rng(seed)
    left, right = (np.linalg.qr(random.normal(size=(size, columns)))[0] for size in (rows, columns))
    return left * np.geomspace(1, 1 / condition, columns) @ right


def check(comm, matrix, dtype):
    matrix, tolerance = matrix.astype(dtype), 60 * np.finfo(dtype).eps
    local = uneven_rows(comm, matrix)
    before = local.copy()
    q, r = mpirank.tsqr(local, comm=comm.mpi)
    np.testing.assert_array_equal(local, before)
    assert q.dtype == r.dtype == dtype
    assert len({theirs.tobytes() for theirs in comm.allgather(r)}) == 1
    q, r = whole(comm, q).astype(float), r.astype(float)
    assert np.abs(q.T @ q - np.eye(len(r))).max() < tolerance
    assert np.linalg.norm(q @ r - matrix) <= tolerance * np.linalg.norm(matrix.astype(float))
    assert (np.tril(r, -1) == 0).all()
    assert (r.diagonal() >= 0).all()
    return r


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("part_of_the_digits", [0, 0.2, 0.4, 0.6, 0.8, 0.95, 1.2])
def test_any_condition_number(comm, dtype, part_of_the_digits):
    check(comm, conditioned(300, 12, float(np.finfo(dtype).eps) ** -part_of_the_digits), dtype)


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize(
    "matrix",
    [
        conditioned(200, 3, 10) @ conditioned(8, 3, 1).T,
        np.ones((50, 6)),
        np.zeros((50, 6)),
        conditioned(50, 4, 10) * [1, 0, 1e-20, 1e20],
        np.eye(7)[:, [0, 1, 1, 2, 0, 5, 5]],
        conditioned(9, 9, 100),
        np.array([[-3.0]]),
    ],
    ids=[
        "rank 3",
        "ones",
        "zeros",
        "scaled columns",
        "repeated columns",
        "fewer rows than columns on a rank",
        "1 by 1",
    ],
)
def test_awkward_matrices(comm, matrix, dtype):
    check(comm, matrix, dtype)


def test_r_is_numpy_s(comm):
    matrix = conditioned(5000, 20, 50)
    expected = np.linalg.qr(matrix, mode="r")
    np.testing.assert_allclose(
        check(comm, matrix, np.float64), expected * np.sign(expected.diagonal())[:, None], atol=1e-12
    )


@pytest.mark.parametrize("condition", [2, 30, 1000])
def test_the_condition_number_is_estimated_closely_and_from_below(comm, condition):
    matrix = conditioned(400, 40, condition) * np.geomspace(1, 1e6, 40)
    exact = np.linalg.cond(matrix / np.linalg.norm(matrix, axis=0))
    assert 0.8 < r_factor(comm, uneven_rows(comm, matrix)).condition / exact < 1.001


@pytest.mark.parametrize("condition", [100, 1e5])
def test_rough_columns_are_orthogonal_to_a_percent(comm, condition):
    matrix = conditioned(400, 12, condition).astype(np.float32)
    rows = uneven_rows(comm, matrix).copy()
    r = orthonormalise(comm, rows, uneven_rows(comm, np.arange(400)), roughly=True)
    q = whole(comm, rows).astype(float)
    np.testing.assert_allclose(q.T @ q, np.eye(12), atol=0.01)
    np.testing.assert_allclose(q @ r, matrix, atol=1e-5)


def test_bad_input_on_one_rank_is_refused_on_all(comm):
    with pytest.raises(mpirank.InputError, match="finite"):
        mpirank.tsqr(np.full((4, 2), np.nan if comm.rank == comm.size - 1 else 1), comm=comm.mpi)
    with pytest.raises(mpirank.InputError, match="column count"):
        mpirank.tsqr(np.ones((1, 9)), comm=comm.mpi)
