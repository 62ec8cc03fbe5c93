"""QR of a tall, skinny matrix whose rows are split among the ranks, by one Allreduce a pass."""

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data.hashing import random_keys, stream
from mpirank.errors import MpirankError
from mpirank.linalg import tall

_ONE_PASS_CONDITION = 4  # a pass loses orthogonality as the square of this
_NOISE_IN_EPS = 10
_MOST_PASSES = 12


def _condition(triangle: np.ndarray) -> float:
    """With columns of length 1, since their lengths do not affect the accuracy of QR."""
    lengths = np.linalg.norm(triangle, axis=0)
    if not (np.isfinite(lengths).all() and lengths.all()):
        return np.inf
    return float(np.linalg.cond(triangle / lengths))


def r_factor(comm: Comm, rows: np.ndarray, trusted_condition: float = 10) -> tuple[np.ndarray, float]:
    """Collective. R in float64, the same bits on every rank, and its condition number.

    The quick local R is trusted up to a condition number; past it the pass is made again with a careful one.
    """
    triangle = comm.allreduce(tall.gram_r(rows, rows.dtype), tall.stacked_r)
    if (condition := _condition(triangle)) <= trusted_condition:
        return triangle, condition
    careful = tall.gram_r(rows, np.float64) if rows.dtype == np.float32 else tall.householder_r(rows)
    triangle = comm.allreduce(careful, tall.stacked_r)
    return triangle, _condition(triangle)


def orthonormalise(comm: Comm, rows: np.ndarray, row_indexes: np.ndarray) -> np.ndarray:
    """Collective. Overwrite this rank's rows with its rows of Q, and give R.

    In all there are at least as many rows as columns. `row_indexes` are the rows' global indexes.
    """
    eps = float(np.finfo(rows.dtype).eps)
    product = np.eye(rows.shape[1])
    just_noised = False
    for attempt in range(_MOST_PASSES):
        triangle, condition = r_factor(comm, rows, trusted_condition=0.1 / eps**0.5)
        # A nearly square matrix can stay past the limit after the noise, but it is then safe to divide by.
        just_noised = condition > 1 / eps and not (just_noised and triangle.diagonal().all())
        if just_noised:
            # Dependent columns leave directions of Q open; noise at the level of rounding picks them.
            lengths = np.linalg.norm(triangle, axis=0)
            sizes = np.where(lengths > 0, _NOISE_IN_EPS * eps * lengths, 1) / np.sqrt(comm.total(len(rows)))
            tall.add_noise(rows, random_keys(row_indexes, stream(attempt)), sizes)
            product[lengths == 0] = 0
        elif condition > _ONE_PASS_CONDITION:
            tall.divide(rows, triangle)
            product = triangle @ product
        else:
            tall.multiply(rows, np.linalg.inv(triangle))
            return triangle @ product
    raise MpirankError(f"QR did not converge in {_MOST_PASSES} passes")
