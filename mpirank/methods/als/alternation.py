"""The two halves of an iteration: solving for one side's vectors while the other's stay fixed.

A user's vector solves (Y'Y + λI + Σ (c - 1) y y') x = Σ c y, with sums over their items. Both sides are first
taken to coordinates in which Y'Y + λI is the identity. That leaves the scores as they are, leaves the steps with
no dense product, and preconditions them: the condition number is at most the largest confidence.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from mpirank.data import Pairs
from mpirank.errors import MpirankError
from mpirank.linalg import tall, triangles
from mpirank.linalg.products import RingMatrix
from mpirank.methods.als import MOST_CONFIDENCE
from mpirank.methods.als.defaults import Resolved
from mpirank.methods.als.gradients import descend

_STRETCH = 1.3  # each side overshoots, since the other side's next move will ask for more of the same
_FIRST_LENGTH = 4  # of a column of the items, over the root of the regularization
LEAST_REGULARIZATION = 1e-6
_MARGIN = 1e-5  # on the diagonal of a Gram matrix, so that its rounding cannot make it indefinite


def confidences_of(pairs: Pairs, confidence: float) -> np.ndarray:
    if pairs.values is None:
        return np.full(len(pairs), confidence, np.float32)
    confidences = np.minimum(pairs.values, MOST_CONFIDENCE / confidence)
    confidences *= confidence
    return confidences


@dataclass
class Side:
    """This rank's users, or its block of the items, in the coordinates of the latest half iteration."""

    rows: np.ndarray  # padded
    frame: np.ndarray  # float64, the same on every rank: rows @ frame are the vectors
    surcharges: np.ndarray | None = None  # what each row adds to the common regularization

    @property
    def coordinates(self) -> np.ndarray:
        return self.rows[:, : len(self.frame)]

    def vectors(self) -> np.ndarray:
        return self.coordinates @ self.frame.astype(np.float32)

    def change_coordinates(self, triangle: np.ndarray, inverse: np.ndarray, transposed: bool) -> None:
        triangles.multiply(self.coordinates, triangle, transposed)
        self.frame = (inverse.T if transposed else inverse) @ self.frame

    def surcharge_pulls(self, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
        """For runs of rows like this side's, half the gradient of their surcharges times their squared lengths."""
        if self.surcharges is not None:
            metric = np.pad(self.frame @ self.frame.T, (0, rows.shape[1] - len(self.frame))).astype(
                np.float32
            )
            for run in tall.runs(rows):
                yield run, rows[run] @ metric * self.surcharges[run, None]


@dataclass
class _Systems:
    """Those of the users or of the items. The matrix holds the confidences."""

    matrix: RingMatrix
    solved: Side
    fixed: np.ndarray
    of_items: bool
    scores: float = 0  # of the items' rows as they first were: b.T x, over this rank's pairs

    def residuals(self, rows: np.ndarray, target: float, out: np.ndarray) -> None:
        if self.of_items:
            self.scores += target * self.matrix.item_pulls(self.fixed, rows, target, out)
        else:
            self.matrix.user_pulls(rows, self.fixed, target, out)
        for run, pulls in self.solved.surcharge_pulls(rows):
            out[run] -= pulls

    def curvatures(self, rows: np.ndarray) -> np.ndarray:
        users, items = (self.fixed, rows) if self.of_items else (rows, self.fixed)
        curvatures = self.matrix.squared_scores(users, items, self.of_items)
        for run, pulls in self.solved.surcharge_pulls(rows):
            curvatures[run] += np.einsum("ij,ij->i", pulls, rows[run])
        return curvatures


class Alternation:
    """Both sides' vectors, which start as zeros. Every method is collective."""

    def __init__(self, matrix: RingMatrix, settings: Resolved) -> None:
        """`matrix` holds the confidences. A half iteration takes two steps of conjugate gradients."""
        self.matrix, factors = matrix, settings.factors
        self._regularization = max(settings.regularization, LEAST_REGULARIZATION)
        self.users = Side(matrix.user_side(factors), np.eye(factors))
        self.items = Side(matrix.item_side(factors), np.eye(factors))
        longer = matrix.user_side if len(self.users.rows) > len(self.items.rows) else matrix.item_side
        self._work = [longer(factors) for _ in range(2)]
        if settings.weighted_regularization:
            self._set_surcharges()

    def _set_surcharges(self) -> None:
        """A row's regularization is the common one times the mean of its weights, seen and unseen."""
        users, items, matrix = self.users.rows, self.items.rows, self.matrix
        users[:, 0] = items[:, 0] = 1  # so every score is 1, and what is summed is the confidences less 1
        for side, cells in (self.users, matrix.item_count), (self.items, matrix.comm.total(len(users))):
            sums = matrix.squared_scores(users, items, by_item=side is self.items)
            side.surcharges = np.multiply(sums, self._regularization / max(1, cells), out=sums)
        users[:, 0] = items[:, 0] = 0

    def start_from(self, basis: np.ndarray) -> None:
        """Not collective. `basis` is this rank's block of orthonormal columns for the items."""
        length = _FIRST_LENGTH * max(1, self._regularization) ** 0.5
        np.multiply(basis, length, out=self.items.rows[:, : basis.shape[1]])

    def iterate(self, is_first: bool) -> float:
        """Gives the loss afterward, less that of vectors of zeros."""
        stretch = 1 if is_first else _STRETCH
        self.solve_users(stretch)
        return self._solve_items(stretch)

    def solve_users(self, stretch: float = 1) -> None:
        self._whiten(self.items, self.users)
        self._descend(_Systems(self.matrix, self.users, self.items.rows, of_items=False), stretch)

    def _solve_items(self, stretch: float) -> float:
        users, frame = self.users, self.users.frame
        common_cost = self._regularization * np.vdot(self._whiten(users, self.items) @ frame, frame)
        systems = _Systems(self.matrix, self.items, users.rows, of_items=True)
        own = self._descend(systems, stretch) - systems.scores
        own += sum(float(np.vdot(pulls, users.rows[run])) for run, pulls in users.surcharge_pulls(users.rows))
        return float(self.matrix.comm.total(own) + common_cost)

    def _whiten(self, fixed: Side, solved: Side) -> np.ndarray:
        """Gives the Gram matrix that the fixed side had."""
        gram = self.matrix.comm.allreduce(tall.gram(fixed.coordinates), np.add)
        common = gram + self._regularization * (solved.frame @ solved.frame.T)
        common.flat[:: len(common) + 1] *= 1 + _MARGIN
        if not np.isfinite(common).all() or (root := triangles.cholesky(common)) is None:
            raise MpirankError(
                "the vectors have overflowed: lower the confidence, or raise the regularization"
            )
        inverse = triangles.inverse(root)
        fixed.change_coordinates(inverse, root, transposed=False)
        solved.change_coordinates(root, inverse, transposed=True)
        return gram

    def _descend(self, systems: _Systems, stretch: float) -> float:
        rows = systems.solved.rows
        return descend(systems, rows, stretch, [array[: len(rows)] for array in self._work])
