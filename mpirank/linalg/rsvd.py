"""Randomized SVD (Halko, Martinsson and Tropp, 2011), with the shifted power iteration of dashSVD."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mpirank.data.hashing import random_keys, stream
from mpirank.jit.draws import fill_normal
from mpirank.jit.vectors import GROUP, padded_width
from mpirank.linalg import tall
from mpirank.linalg.products import RingMatrix
from mpirank.linalg.tsqr import orthonormalise, r_factor

_SETTLED = 0.007  # relative change of the last wanted singular value in one iteration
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
    dense = 4 * padded_width(width) * (rows + 2 * columns) + 4 * GROUP * rows
    return dense + 8 * entries + 8 * min(entries, ranks * rows)


class RandomizedSVD:
    """Finds an orthonormal basis of the item side that holds most of A's action. All of it is collective."""

    def __init__(self, matrix: RingMatrix, k: int, width: int, seed: int) -> None:
        """`width` is k plus the oversampling, and at most the number of items."""
        self._matrix, self._k, self.width, self._seed = matrix, k, width, seed
        self.basis = self._random(width, stream(seed, 0))
        self._image = matrix.user_side(width)
        self.done, self.shift, self.last_value, self.settled = 0, 0.0, 0.0, False

    def _random(self, columns: int, state: np.uint64) -> np.ndarray:
        gaussian = self._matrix.item_side(columns)
        scale = 1 / np.sqrt(self._matrix.item_count)
        fill_normal(gaussian, columns, random_keys(self._matrix.items, state), scale)
        return gaussian

    def _orthonormalise(self, item_side: np.ndarray, columns: int) -> np.ndarray:
        items = self._matrix.items
        return orthonormalise(self._matrix.comm, item_side[: len(items), :columns], items)

    def iterate(self, iterations: int | None) -> Iterator[float]:
        """Power iterations, so many or until settled. Yields the estimate of the last wanted singular value."""
        matrix, following = self._matrix, self._matrix.item_side(self.width)
        # Long random columns are nearly orthonormal as they are.
        if self.done == 0 and (iterations == 0 or matrix.item_count < 50 * self.width):
            self._orthonormalise(self.basis, self.width)
        while self.done < (_MOST_ITERATIONS if iterations is None else iterations):
            if iterations is None and self.settled and self.done >= _FEWEST_ITERATIONS:
                return
            # basis = orth((A'A - shift I) basis). The shift centres the unwanted eigenvalues on zero.
            matrix.transposed_times(matrix.times(self.basis, self._image), following)
            for run in tall.runs(following):
                following[run] -= self.shift * self.basis[run]
            triangle = self._orthonormalise(following, self.width)
            self.basis, following = following, self.basis

            eigenvalues = np.linalg.svd(triangle, compute_uv=False) + self.shift
            value = np.sqrt(eigenvalues[self._k - 1])
            rounding = np.sqrt(eigenvalues[0]) * np.sqrt(np.finfo(matrix.dtype).eps)
            self.settled = bool(abs(value - self.last_value) <= _SETTLED * max(value, rounding))
            self.done, self.shift, self.last_value = self.done + 1, float(eigenvalues[-1] / 2), float(value)
            yield self.last_value

    def factors(self) -> Factors:
        """The SVD of A within the basis. It turns the basis into the right vectors."""
        matrix, k = self._matrix, self._k
        image = matrix.times(self.basis, self._image)[:, : self.width]
        _, values, rotation = np.linalg.svd(r_factor(matrix.comm, image)[0])
        v = tall.multiply(self.basis[:, : self.width], rotation.T)
        signs = self._signs(v[:, :k])
        v[:, :k] *= signs
        scaled_u = tall.multiply(image, rotation.T[:, :k] * signs)
        return Factors(scaled_u, values[:k], v[:, :k])

    def _signs(self, v: np.ndarray) -> np.ndarray:
        """The sign rule: in each right vector, the entry of largest magnitude is positive."""
        extremes = self._matrix.comm.allreduce(np.array([v.max(axis=0), -v.min(axis=0)]), np.maximum)
        return np.where(extremes[0] >= extremes[1], 1, -1).astype(v.dtype)

    def residual_norm(self) -> float:
        """After `factors`: the spectral norm of A - A v v', from below, by power iteration on a narrow block."""
        v, runners_up = self.basis[:, : self._k], self.basis[:, self._k : self.width]
        matrix, columns = self._matrix, min(GROUP, self._matrix.item_count - self._k)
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
        return float(np.linalg.norm(r_factor(matrix.comm, image[:, :columns], np.inf)[0], 2))
