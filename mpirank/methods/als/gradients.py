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

    def anywhere(self, holds: bool) -> bool:
        """Whether something holds for any of those who solve these systems together."""


def descend(systems: Systems, rows: np.ndarray, steps: int, stretch: float, work: list[np.ndarray]) -> float:
    """Move the rows toward their solutions, `stretch` times as far as the steps say; below 2 that still gains.

    A row that is solved stays as it is, so its result does not depend on the other rows.
    `work` has two arrays like `rows`, and a third for more than two steps.
    Gives the sum of x.T (I + S) x - b.T x before, plus the change in x.T (I + S) x - 2 b.T x.
    """
    residuals, images, *rest = work
    lanes = lanes_of(rows)
    systems.residuals(rows, 1, residuals)
    # The last step needs no residual, so two steps can keep their direction in its place.
    directions = rest[0] if steps > 2 else residuals
    if steps > 2:
        directions[:] = residuals
    squares, value = np.empty(len(rows), np.float32), 0.0
    for step in range(steps - 1):
        systems.residuals(directions, 0, images)
        value += _step(rows, residuals, directions, images, squares, np.float32(stretch), step == 0, lanes)
        if step and not systems.anywhere(bool(squares.any())):
            return value
    curvatures = systems.curvatures(directions)
    return value + _last_step(rows, directions, curvatures, squares, np.float32(stretch), lanes)


@kernel
def _step(
    rows: np.ndarray,
    residuals: np.ndarray,
    directions: np.ndarray,
    images: np.ndarray,
    squares: np.ndarray,
    stretch: Any,
    is_first: bool,
    lanes: Lanes,
) -> float:
    """`images` has -(I + S) times the directions. `squares` gets the new residuals', or 0 once solved."""
    value = 0.0
    for row in range(len(rows)):
        vector: Any = load(rows, row, lanes)
        residual: Any = load(residuals, row, lanes)
        direction, image = load(directions, row, lanes), load(images, row, lanes)
        square, curvature = dot(residual, residual), -dot(direction, image)
        if is_first:
            value -= dot(vector, residual)
        squares[row] = 0
        if square > _SOLVED * dot(vector, vector) and curvature > 0:
            length = square / curvature
            store(rows, row, vector + (stretch * length) * direction)
            residual = residual + length * image
            squares[row] = dot(residual, residual)
            store(residuals, row, residual)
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
