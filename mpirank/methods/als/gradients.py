"""Conjugate gradients for many small systems at once, a row each. The systems may be collective."""

from typing import Any, Protocol

import numpy as np

from mpirank.jit.compiling import kernel
from mpirank.jit.vectors import Lanes, dot, lanes_of, load, store

_SOLVED = np.float32(1e-12)  # a row's squared residual, over its squared length


class Systems(Protocol):
    """For each row x, (I + S) x = b with a symmetric S and b of its own."""

    def residuals(self, rows: np.ndarray, target: float, out: np.ndarray) -> None:
        """out = target * b - (I + S) x."""

    def curvatures(self, rows: np.ndarray) -> np.ndarray:
        """x.T S x."""


def descend(systems: Systems, rows: np.ndarray, stretch: float, work: list[np.ndarray]) -> float:
    """Take two steps toward the solutions, `stretch` times as far as they say; below 2 that still gains.

    A row that is solved stays as it is, so its result does not depend on the other rows.
    `work` has two arrays like `rows`.
    Gives the sum of x.T (I + S) x - b.T x before, plus the change in x.T (I + S) x - 2 b.T x.
    """
    (directions, images), lanes, squares = work, lanes_of(rows), np.empty(len(rows), np.float32)
    systems.residuals(rows, 1, directions)
    systems.residuals(directions, 0, images)
    value = _first_step(rows, directions, images, squares, np.float32(stretch), lanes)
    curvatures = systems.curvatures(directions)
    return value + _last_step(rows, directions, curvatures, squares, np.float32(stretch), lanes)


@kernel
def _first_step(
    rows: np.ndarray,
    directions: np.ndarray,
    images: np.ndarray,
    squares: np.ndarray,
    stretch: Any,
    lanes: Lanes,
) -> float:
    """The directions are the residuals, and `images` has -(I + S) times them.

    `squares` gets the new residuals', or 0 once solved.
    """
    value = 0.0
    for row in range(len(rows)):
        vector: Any = load(rows, row, lanes)
        residual: Any = load(directions, row, lanes)
        direction, image = residual, load(images, row, lanes)
        square, curvature = dot(residual, residual), -dot(direction, image)
        value -= dot(vector, residual)
        squares[row] = 0
        if square > _SOLVED * dot(vector, vector) and curvature > 0:
            length = square / curvature
            store(rows, row, vector + (stretch * length) * direction)
            residual = residual + length * image
            squares[row] = dot(residual, residual)
            store(directions, row, residual + (squares[row] / square) * direction)
            value -= stretch * (2 - stretch) * length * square
    return value


@kernel
def _last_step(
    rows: np.ndarray,
    directions: np.ndarray,
    curvatures: np.ndarray,
    squares: np.ndarray,
    stretch: Any,
    lanes: Lanes,
) -> float:
    value = 0.0
    for row in range(len(rows)):
        direction: Any = load(directions, row, lanes)
        curvature = dot(direction, direction) + curvatures[row]
        if curvature > 0:
            length = squares[row] / curvature
            store(rows, row, load(rows, row, lanes) + (stretch * length) * direction)
            value -= stretch * (2 - stretch) * length * squares[row]
    return value
