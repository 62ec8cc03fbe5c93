"""QR of a tall, skinny matrix whose rows are split among the ranks, by one Allreduce a pass."""

from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data.hashing import random_keys, stream
from mpirank.errors import MpirankError
from mpirank.linalg import tall, triangles

_ONE_PASS_CONDITION = 4  # a pass loses orthogonality as the square of this
_NOISE_IN_EPS = 10
_MOST_PASSES = 12
_NORM_STEPS = 3


class Factor(NamedTuple):
    """All in float64, and the same bits on every rank."""

    r: np.ndarray
    inverse: np.ndarray  # of no use unless the condition number is finite
    condition: float  # with columns of length 1, since their lengths do not affect the accuracy of QR


def _norm(square: np.ndarray) -> float:
    """The spectral norm from below, by power iteration from the longest row. An SVD would cost more than the QR."""
    vector = square[np.einsum("ij,ij->i", square, square).argmax()]
    for _ in range(_NORM_STEPS):
        vector = square @ (vector / np.sqrt(vector @ vector)) @ square
    return float((vector @ vector) ** 0.25)


def _combined(comm: Comm, local_r: np.ndarray) -> Factor:
    """Collective."""
    r = comm.allreduce(local_r, triangles.stacked_r)
    inverse, lengths = triangles.inverse(r), np.sqrt(np.einsum("ij,ij->j", r, r))
    with np.errstate(all="ignore"):
        condition = _norm(r / lengths) * _norm(inverse * lengths[:, None])
    return Factor(r, inverse, condition if np.isfinite(condition) and r.diagonal().all() else np.inf)


def r_factor(comm: Comm, rows: np.ndarray, trusted_condition: float = 10) -> Factor:
    """Collective. The quick local R is trusted up to a condition number; past it a careful one is made."""
    if (quick := _combined(comm, tall.gram_r(rows))).condition <= trusted_condition:
        return quick
    careful = tall.gram_r(rows, np.float64) if rows.dtype == np.float32 else tall.householder_r(rows)
    return _combined(comm, careful)


def orthonormalise(
    comm: Comm, rows: np.ndarray, row_indexes: np.ndarray, roughly: bool = False
) -> np.ndarray:
    """Collective. Overwrite this rank's rows with its rows of Q, and give R.

    In all there are at least as many rows as columns. `row_indexes` are the rows' global indexes.
    `roughly` settles for columns that are orthogonal to about 1%, which seldom takes a second pass.
    """
    eps = float(np.finfo(rows.dtype).eps)
    trusted = 0.1 / eps**0.5
    divided_by: np.ndarray | None = None
    just_noised = False
    for attempt in range(_MOST_PASSES):
        r, inverse, condition = r_factor(comm, rows, trusted)
        # A nearly square matrix can stay past the limit after the noise, but it is then safe to divide by.
        just_noised = condition > 1 / eps and not (just_noised and r.diagonal().all())
        if just_noised:
            # Dependent columns leave directions of Q open; noise at the level of rounding picks them.
            lengths = np.linalg.norm(r, axis=0)
            sizes = np.where(lengths > 0, _NOISE_IN_EPS * eps * lengths, 1) / np.sqrt(comm.total(len(rows)))
            tall.add_noise(rows, random_keys(row_indexes, stream(attempt)), sizes)
            divided_by = (np.eye(len(r)) if divided_by is None else divided_by) * (lengths > 0)[:, None]
            continue
        divided_by = r if divided_by is None else r @ divided_by
        if condition <= (trusted if roughly else _ONE_PASS_CONDITION):
            triangles.multiply(rows, inverse)
            return divided_by
        triangles.divide(rows, r)
    raise MpirankError(f"QR did not converge in {_MOST_PASSES} passes")
