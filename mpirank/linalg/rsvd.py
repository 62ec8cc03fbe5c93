"""Randomized SVD (Halko, Martinsson and Tropp, 2011), with the shifted power iteration of dashSVD."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mpirank.data.hashing import random_keys, stream
from mpirank.jit.draws import fill_normal
from mpirank.jit.vectors import GROUP, padded_width
from mpirank.linalg import tall
from mpirank.linalg.products import WIDEST_PANEL, RingMatrix
from mpirank.linalg.tsqr import orthonormalise, r_factor

_SETTLED = 0.003  # relative change of the last wanted singular value in one iteration
_FEWEST_ITERATIONS, _MOST_ITERATIONS = 6, 50  # on a flat spectrum it changes little long before it is right
_RESIDUAL_PASSES = 2


class Factors(NamedTuple):
    """A is close to scaled_u @ v.T. Each rank has its rows of the user side and its block of the item side."""

    scaled_u: np.ndarray  # A @ v
    singular_values: np.ndarray
    v: np.ndarray


def default_oversample(k: int) -> int:
    """At least 10, and then the columns that the kernels would pad with anyway."""
    return padded_width(k + max(10, k // 10)) - k


def memory_needed(rows: int, columns: int, entries: int, width: int, ranks: int) -> int:
    """In bytes, over all the ranks, for float32."""
    panel = min(padded_width(width), WIDEST_PANEL)
    dense = 4 * padded_width(width) * (rows + 2 * columns) + 4 * GROUP * rows + 8 * panel * columns
    return dense + 8 * entries + 8 * min(entries, ranks * rows)


def _right_singular(square: np.ndarray, precision: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The singular values of a float64 matrix, largest first, and its right vectors as columns."""
    if precision == np.float32:  # squaring leaves digits enough for that, and is three times faster
        squares, vectors = np.linalg.eigh(square.T @ square)
        return np.sqrt(np.maximum(squares[::-1], 0)), vectors[:, ::-1]
    _, values, rows = np.linalg.svd(square)
    return values, rows.T


class RandomizedSVD:
    """Finds an orthonormal basis of the item side that holds most of A's action. All of it is collective."""

    def __init__(self, matrix: RingMatrix, k: int, width: int, seed: int) -> None:
        """`width` is k plus the oversampling, and at most the number of items."""
        self.matrix, self._k, self.width, self._seed = matrix, k, width, seed
        self.basis = self._random(width, stream(seed, 0))
        self.done, self.shift, self.last_value, self.settled = 0, 0.0, 0.0, False

    def _random(self, columns: int, state: np.uint64) -> np.ndarray:
        gaussian = self.matrix.item_side(columns)
        scale = 1 / np.sqrt(self.matrix.item_count)
        fill_normal(gaussian, columns, random_keys(self.matrix.items, state), scale)
        return gaussian

    def _orthonormalise(self, item_side: np.ndarray, columns: int, roughly: bool = False) -> np.ndarray:
        items = self.matrix.items
        return orthonormalise(self.matrix.comm, item_side[: len(items), :columns], items, roughly)

    def iterate(self, iterations: int | None) -> Iterator[float]:
        """Power iterations, so many or until settled. Yields the estimate of the last wanted singular value.

        The basis is orthonormal at the end, and roughly so before.
        """
        matrix = self.matrix
        fewest, most = (_FEWEST_ITERATIONS, _MOST_ITERATIONS) if iterations is None else (iterations,) * 2
        # Long random columns are nearly orthonormal as they are.
        if self.done == 0 and (iterations == 0 or matrix.item_count < 50 * self.width):
            self._orthonormalise(self.basis, self.width)
        while self.done < (fewest if self.settled else most):
            # basis = orth((A'A - shift I) basis). The shift centres the unwanted eigenvalues on zero.
            matrix.gram_times(self.basis, self.shift)
            triangle = self._orthonormalise(self.basis, self.width, roughly=self.done + 1 < fewest)

            # R's diagonal tends to the eigenvalues, as in the QR algorithm, and unlike its SVD costs nothing.
            eigenvalues = np.sort(triangle.diagonal())[::-1] + self.shift
            value, rounding = np.sqrt(eigenvalues[[self._k - 1, 0]] * [1, np.finfo(matrix.dtype).eps])
            self.settled = bool(abs(value - self.last_value) <= _SETTLED * max(value, rounding))
            self.done, self.shift, self.last_value = self.done + 1, float(eigenvalues[-1] / 2), float(value)
            yield self.last_value

    def factors(self, padded: bool = False) -> Factors:
        """The SVD of A within the basis. It turns the basis into the right vectors.

        `padded` is for an SVD with no oversampling, whose user side is to go to kernels.
        """
        matrix, k = self.matrix, self._k
        matrix.free_rooms()
        image = matrix.times(self.basis, matrix.user_side(self.width))
        matrix.free_rooms()
        values, rotation = _right_singular(r_factor(matrix.comm, image[:, : self.width]).r, matrix.dtype)
        v = tall.multiply(self.basis, rotation)[:, :k]
        signs = self._signs()
        v *= signs
        scaled_u = tall.multiply(image, rotation[:, :k] * signs, packed=not padded)
        return Factors(image if padded else scaled_u, values[:k], v)

    def _signs(self) -> np.ndarray:
        """The sign rule: in each right vector, the entry of largest magnitude is positive."""
        above, below = self.matrix.comm.allreduce(tall.extremes(self.basis), np.maximum)[:, : self._k]
        return np.where(above >= below, 1, -1).astype(self.basis.dtype)

    def residual_norm(self) -> float:
        """After `factors`: the spectral norm of A - A v v', from below, by power iteration on a narrow block."""
        v, runners_up = self.basis[:, : self._k], self.basis[:, self._k : self.width]
        matrix, columns = self.matrix, min(GROUP, self.matrix.item_count - self._k)
        if columns == 0:
            return 0.0
        probe, image = self._random(columns, stream(self._seed, 1)), matrix.user_side(columns)
        head_start = runners_up[:, : columns // 2]
        probe[:, : head_start.shape[1]] = head_start
        for step in range(_RESIDUAL_PASSES):
            if step:
                matrix.transposed_times(image, probe)
            self._orthonormalise(probe, columns)
            overlap = matrix.comm.allreduce(v.T @ probe, np.add)
            for run in tall.runs(probe):
                probe[run] -= v[run] @ overlap
            matrix.times(probe, image)
        return float(np.linalg.norm(r_factor(matrix.comm, image[:, :columns], np.inf).r, 2))
