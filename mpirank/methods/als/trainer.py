"""Training W-ALS, and folding users into a trained model."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data import Dataset, Model, Pairs, State
from mpirank.data.dataset import Shape
from mpirank.jit.vectors import padded_width
from mpirank.linalg import tall
from mpirank.linalg.products import RingMatrix, exercise_kernels
from mpirank.memory.budget import check_memory
from mpirank.methods.als import ALSSettings, probe
from mpirank.methods.als.alternation import Alternation, confidences_of
from mpirank.methods.als.defaults import Resolved, resolve
from mpirank.methods.als.folding import solved_users
from mpirank.methods.als.start import first_basis
from mpirank.methods.trainer import Trainer, two_pairs
from mpirank.settings import rounded

_COLLAPSED = 0.9999  # a loss, where vectors of zeros have 1


def _check_memory(comm: Comm, shape: Shape, factors: int) -> None:
    """Collective. The dense rows are the vectors, two travelling blocks, and the solver's two arrays."""
    rows = shape.users + 3 * shape.items + 2 * max(shape.users, shape.items)
    sparse = 20 * shape.pairs + 16 * min(shape.pairs, comm.size * shape.users)
    row, on_every_rank = 4 * padded_width(factors), 16 * shape.items + 64 * factors**2
    check_memory(comm, row * rows + sparse, on_every_rank, of_items=3 * row * shape.items)


def _typical_value(comm: Comm, pairs: Pairs) -> float:
    """Collective. The geometric mean, rounded so that the rank count cannot show in it."""
    logs = sum(np.log(run.values).sum(dtype=np.float64) for _, run in pairs.runs() if run.values is not None)
    return rounded(np.exp(comm.total(logs) / comm.total(len(pairs))))


@cache
def _exercise_kernels(factors: int) -> None:
    exercise_kernels(factors)  # those of the start, which two items would leave narrow
    settings = Resolved(factors=factors, iterations=1, regularization=1, confidence=2)
    next(ALSTrainer(alone(), two_pairs(), settings).steps())


class ALSTrainer(Trainer):
    """Each rank holds its users' rows and one block of the items."""

    def __init__(self, comm: Comm, dataset: Dataset, settings: Resolved) -> None:
        _check_memory(comm, dataset.shape(comm), settings.factors)
        super().__init__(comm, dataset, settings)
        self.step_count, self._share, self._started = settings.iterations, dataset.items.share, False
        confidences = confidences_of(dataset.pairs, settings.confidence)
        self._loss, self._loss_of_zeros = 0.0, comm.total(float(confidences.sum()))
        self._matrix = RingMatrix(comm, dataset.pairs, confidences, self.item_counts)
        del confidences  # the matrix has its own, sorted
        self._sides = Alternation(self._matrix, settings)

    @staticmethod
    def resolve(comm: Comm, dataset: Dataset, given: ALSSettings, warm: bool) -> Resolved:
        shape, top_count = dataset.shape(comm), int(dataset.item_totals(comm).max())
        value = _typical_value(comm, dataset.pairs)
        settings = resolve(given, shape, top_count, value, warm)
        if given.regularization is not None or not probe.FEWEST_PAIRS <= shape.pairs <= probe.MOST_PAIRS:
            return settings
        _check_memory(comm, shape, settings.factors)
        comm.compile_first(lambda: _exercise_kernels(settings.factors))
        return probe.probed(comm, dataset, settings)

    @staticmethod
    def warm_up(settings: Resolved) -> None:
        _exercise_kernels(settings.factors)

    @staticmethod
    def fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
        return solved_users(comm, model, pairs)

    def steps(self) -> Iterator[dict[str, float]]:
        settings, pairs = self.settings, self.dataset.pairs
        if not self._started:
            self._sides.start_from(
                first_basis(self.comm, pairs, self.item_counts, settings.factors, settings.seed)
            )
        while self.done < settings.iterations:
            self._loss = 1 + self._sides.iterate(is_first=self.done == 0) / self._loss_of_zeros
            self.done += 1
            yield {"loss": self._loss}

    def _to_shares(self, item_side: np.ndarray) -> np.ndarray:
        return self._matrix.item_blocks.to_shares(self.comm, [self.comm.rank], self._share, item_side)

    def state(self) -> State:
        """Its factors are in the working coordinates, which before the first step are the model's."""
        users, items = self._sides.users, self._sides.items
        return State(
            {"factors": users.coordinates},
            {"factors": self._to_shares(items.coordinates)},
            {"done": self.done, "frames": [users.frame.tolist(), items.frame.tolist()]},
        )

    def restore(self, state: State) -> None:
        comm, users, items = self.comm, self._sides.users, self._sides.items
        self.done, self._started = state.numbers["done"], True
        users.frame, items.frame = map(np.array, state.numbers["frames"])
        users.coordinates[:] = state.users["factors"]
        items.rows = self._matrix.item_blocks.to_blocks(
            comm, [comm.rank], self._share, state.items["factors"]
        )

    def model_so_far(self) -> Model:
        return self.model_of(self._sides.users.vectors(), self._to_shares(self._sides.items.vectors()))

    def finish(self) -> Model:
        if self._loss > _COLLAPSED:
            self.comm.warn("the vectors explain almost nothing: lower the regularization")
        sides = self._sides.users, self._sides.items
        del self._sides  # frees the solver's arrays before the items are copied
        users, items = (tall.multiply(side.rows, side.frame, packed=True) for side in sides)
        return self.model_of(users, self._to_shares(items), imbalance=self._matrix.imbalance())
