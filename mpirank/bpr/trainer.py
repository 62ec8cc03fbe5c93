"""Training DBPR, and folding users into a trained model with the same kernel."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from mpirank.bpr.circuit import Circuit, EpochWork
from mpirank.bpr.defaults import Resolved
from mpirank.bpr.strata import Schedule
from mpirank.bpr.update import Rates
from mpirank.bpr.worker import Worker
from mpirank.comm.base import Comm
from mpirank.comm.memory import check_memory
from mpirank.data.dataset import Dataset
from mpirank.data.dealing import Dealing
from mpirank.data.hashing import lots, stream
from mpirank.data.model import Model
from mpirank.data.pairs import Pairs
from mpirank.data.trainer import State
from mpirank.errors import InputError, MpirankError
from mpirank.jit.draws import fill_normal
from mpirank.jit.vectors import padded_width, padded_zeros

_FOLD_IN_PASSES = 20
_FIRST_LENGTH = 0.3  # of a vector before training
_SMALLEST_GOOD_BLOCK = 30
_COLLAPSED = (_FIRST_LENGTH / 10) ** 2  # mean squared length
_HOPELESS_LOSS = 10  # a coin toss has 0.69
_USERS, _ITEMS = 1, 2  # keys of their random streams


class Diverged(MpirankError):
    def __init__(self, settings: Resolved, epoch: int) -> None:
        super().__init__(
            f"training diverged in epoch {epoch}, so there is no model: lower the learning rate"
            f" (it is {settings.learning_rate:g}; 0.05 is usual), or bring the regularization nearer 0.02"
        )


def rates_at(settings: Resolved, progress: float, items_frozen: bool = False) -> Rates:
    """The step sizes when a part `progress` of the epochs is done."""
    user_step = settings.learning_rate * (1 - progress)
    item_step = 0 if items_frozen else user_step
    shrinking = (
        user_step * settings.user_regularization,
        item_step * settings.positive_regularization,
        item_step * settings.negative_regularization,
    )
    return Rates(*map(np.float32, (user_step, item_step, *(1 - part for part in shrinking))))


def fill_first(vectors: np.ndarray, indexes: np.ndarray, settings: Resolved, side: int) -> None:
    """Random vectors that depend on the seed and the global index alone."""
    scale = _FIRST_LENGTH / math.sqrt(settings.factors)
    fill_normal(vectors, settings.factors, lots(indexes, stream(settings.seed, side)), scale)


class BPRTrainer:
    """Each rank owns its users' vectors and holds two item blocks at a time. Every method is collective."""

    step_name = "epoch"

    def __init__(self, comm: Comm, dataset: Dataset, settings: Resolved) -> None:
        if settings.learning_rate * max(settings.regularizers()) >= 1:
            raise InputError(
                "learning rate times regularization must be below 1, or each step wipes its vectors"
            )
        shape, row_bytes = dataset.shape(comm), 4 * padded_width(settings.factors)
        segments = min(shape.pairs, 2 * comm.size * shape.users)
        vectors = (shape.users + 2 * shape.items) * row_bytes
        check_memory(comm, vectors + 4 * shape.pairs + 8 * segments + 20 * shape.users, 16 * shape.items)

        self._comm, self._dataset, self.settings = comm, dataset, settings
        self.step_count: int | None = settings.epochs
        self.done = 0
        self._schedule = Schedule(comm.size, settings.schedule == "same-block")
        counts = dataset.item_totals(comm)
        self.item_counts = counts[dataset.items.share.span].copy()
        self._dealing = Dealing(counts, 2 * comm.size)
        self._advise(shape.pairs / counts.max())
        self._users = padded_zeros(dataset.users.share.count, settings.factors)
        fill_first(self._users, dataset.users.share.indexes(), settings, _USERS)
        held = padded_zeros(2 * self._dealing.size, settings.factors)
        for half, block in zip(np.split(held, 2), self._schedule.blocks(0, 0, comm.rank), strict=True):
            fill_first(half, self._dealing.items_in(block), settings, _ITEMS)
        self._worker = Worker(dataset.pairs, self._dealing, self._users, settings.negatives)
        self._circuit = Circuit(comm, self._schedule, self._worker, held, 0)
        self._triplets, self._busiest = 0, 0

    def _advise(self, most_speed_up: float) -> None:
        ranks, warn = self._comm.size, self._comm.warn
        if ranks > 1 and self._dealing.size < _SMALLEST_GOOD_BLOCK:
            usable = max(1, len(self._dataset.items) // (2 * _SMALLEST_GOOD_BLOCK))
            warn(
                f"blocks of {self._dealing.size} items can cost quality: this catalogue suits {usable} rank(s)"
            )
        if ranks > most_speed_up:
            warn(f"the most popular item limits the speed-up to {most_speed_up:.1f}, on any number of ranks")
        if self.settings.epochs < self._schedule.cycle:
            self._comm.say(
                f"{self.settings.epochs} epochs visit {self._schedule.share_visited(self.settings.epochs):.0%}"
                f" of the strata; a full cycle takes {self._schedule.cycle}"
            )

    def steps(self) -> Iterator[dict[str, float]]:
        settings = self.settings
        while self.done < settings.epochs:
            work = self._circuit.run(
                self.done, rates_at(settings, self.done / settings.epochs), settings.seed
            )
            self.done += 1
            loss = self._tally(work)
            if not loss < _HOPELESS_LOSS:
                raise Diverged(settings, self.done)
            yield {"loss": loss}

    def _tally(self, work: EpochWork) -> float:
        """The mean loss. Also counts all ranks' triplets, and those of the busiest rank at each stop."""

        def combine(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            return np.append(one[:3] + other[:3], np.maximum(one[3:], other[3:]))

        own = np.array([work.loss, work.sampled, work.triplets.sum(), *work.triplets], np.float64)
        loss, sampled, triplets, *busiest = self._comm.allreduce(own, combine).tolist()
        self._triplets += int(triplets)
        self._busiest += int(sum(busiest))
        return loss / max(sampled, 1)

    def vectors(self) -> tuple[np.ndarray, np.ndarray]:
        """Those of this rank's users, which later steps overwrite, and of its share of the items."""
        circuit, factors = self._circuit, self.settings.factors
        items = self._dealing.undeal(self._comm, circuit.blocks, self._dataset.items.share, circuit.held)
        return self._users[:, :factors], items[:, :factors]

    def state(self) -> State:
        users, items = self.vectors()
        numbers = {"done": self.done, "triplets": self._triplets, "busiest": self._busiest * self._comm.size}
        return State({"factors": users}, {"factors": items}, numbers)

    def restore(self, state: State) -> None:
        self.done, self._triplets = state.numbers["done"], state.numbers["triplets"]
        self._busiest = state.numbers["busiest"] // self._comm.size
        self._users[:, : self.settings.factors] = state.users["factors"]
        blocks = self._schedule.blocks(self.done, 0, self._comm.rank)
        held = self._dealing.deal(self._comm, blocks, self._dataset.items.share, state.items["factors"])
        self._circuit = Circuit(self._comm, self._schedule, self._worker, held, self.done)

    def start_from(self, model: Model) -> None:
        """Take over the vectors of the users and items that an earlier model has, matched by id."""
        comm, state, found = self._comm, self.state(), []
        for ours, theirs, vectors, earlier in (
            (self._dataset.users, model.seen.users, state.users["factors"], model.user_vectors),
            (self._dataset.items, model.seen.items, state.items["factors"], model.item_vectors),
        ):
            indexes = theirs.match(comm, ours.local)
            vectors[indexes >= 0] = theirs.share.fetch(comm, earlier, indexes[indexes >= 0])
            found.append(comm.total(int((indexes >= 0).sum())))
        if not found[1]:
            raise InputError("the model to start from has none of this data's items")
        comm.say(f"starting from the earlier vectors of {found[0]:,} users and {found[1]:,} items")
        self.restore(state)

    def finish(self) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
        del self._worker, self._circuit.worker  # frees the sorted pairs before the items are copied
        users, items = self.vectors()
        # The loss is a sample, so it can miss a few vectors that ran away. NaN fails this test too.
        if not all(
            self._comm.allgather(
                all(np.vdot(side, side) < 1e30 for side in (self._users, self._circuit.held))
            )
        ):
            raise Diverged(self.settings, self.done)
        if self._triplets and self._comm.total(float(np.vdot(self._users, self._users))) < _COLLAPSED * len(
            self._dataset.users
        ):
            self._comm.warn(
                "the vectors have shrunk to almost nothing: lower the regularization or the negatives"
            )
        imbalance = self._busiest * self._comm.size / max(self._triplets, 1)
        return users, items, {"triplets": self._triplets, "imbalance": imbalance}


def fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
    """Collective. Vectors for this rank's rows of `pairs`, trained against the model's fixed items."""
    settings, schedule = Resolved(**model.settings.as_dict()), Schedule(comm.size)
    dealing = Dealing(model.all_item_counts(comm), 2 * comm.size)
    held = dealing.deal(comm, schedule.blocks(0, 0, comm.rank), model.seen.items.share, model.item_vectors)
    users = padded_zeros(pairs.user_count, settings.factors)
    circuit = Circuit(comm, schedule, Worker(pairs, dealing, users, settings.negatives), held, 0)
    for epoch in range(_FOLD_IN_PASSES):
        circuit.run(epoch, rates_at(settings, epoch / _FOLD_IN_PASSES, items_frozen=True), settings.seed)
    return users[:, : settings.factors]
