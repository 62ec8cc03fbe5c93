"""Training DBPR, and folding users into a trained model with the same kernel."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.memory import check_memory
from mpirank.comm.threads import alone
from mpirank.data import Dataset, Model, Pairs, State
from mpirank.data.hashing import random_keys, stream
from mpirank.data.item_blocks import ItemBlocks
from mpirank.errors import Diverged, InputError
from mpirank.jit.draws import fill_normal
from mpirank.jit.vectors import padded_width, padded_zeros
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.bpr.circuit import Circuit, EpochWork
from mpirank.methods.bpr.defaults import Resolved, resolve
from mpirank.methods.bpr.strata import Schedule
from mpirank.methods.bpr.update import Rates
from mpirank.methods.bpr.worker import Worker
from mpirank.methods.trainer import Trainer, two_pairs
from mpirank.wording import counted

_FOLD_IN_PASSES = 20
_FIRST_LENGTH = 0.3  # of a vector before training
_SMALLEST_GOOD_BLOCK = 30
_COLLAPSED = (_FIRST_LENGTH / 10) ** 2  # mean squared length
_HOPELESS_LOSS = 10  # a coin toss has 0.69
_USERS, _ITEMS = 1, 2  # keys of their random streams


def _diverged(settings: Resolved, epoch: int) -> Diverged:
    return Diverged(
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
    fill_normal(vectors, settings.factors, random_keys(indexes, stream(settings.seed, side)), scale)


class BPRTrainer(Trainer):
    """Each rank owns its users' vectors and holds two item blocks at a time. Every method is collective."""

    def __init__(self, comm: Comm, dataset: Dataset, settings: Resolved) -> None:
        if settings.learning_rate * max(settings.regularizers()) >= 1:
            raise InputError("learning rate times regularization must be below 1, or a step wipes vectors")
        shape, row_bytes = dataset.shape(comm), 4 * padded_width(settings.factors)
        segments = min(shape.pairs, 2 * comm.size * shape.users)
        vectors = (shape.users + 2 * shape.items) * row_bytes
        check_memory(comm, vectors + 4 * shape.pairs + 8 * segments + 20 * shape.users, 16 * shape.items)

        super().__init__(comm, dataset, settings)
        self.step_count = settings.epochs
        self._schedule = Schedule(comm.size, settings.schedule == "same-block")
        self._item_blocks = ItemBlocks(self.item_counts, 2 * comm.size)
        self._advise(shape.pairs / self.item_counts.max())
        self._users = padded_zeros(dataset.users.share.count, settings.factors)
        fill_first(self._users, dataset.users.share.indexes(), settings, _USERS)
        held = padded_zeros(2 * self._item_blocks.size, settings.factors)
        for half, block in zip(np.split(held, 2), self._schedule.blocks(0, 0, comm.rank), strict=True):
            fill_first(half, self._item_blocks.items_in(block), settings, _ITEMS)
        self._worker = Worker(dataset.pairs, self._item_blocks, self._users, settings.negatives)
        self._circuit = Circuit(comm, self._schedule, self._worker, held, 0)
        self._triplets, self._busiest = 0, 0

    @staticmethod
    def resolve(comm: Comm, dataset: Dataset, given: BPRSettings, warm: bool) -> Resolved:
        return resolve(given, dataset.shape(comm), comm.size, warm)

    @staticmethod
    def warm_up(settings: BPRSettings) -> None:
        next(BPRTrainer(alone(), two_pairs(), replace(Resolved(**settings.as_dict()), epochs=2)).steps())

    @staticmethod
    def fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
        settings, schedule = Resolved(**model.settings.as_dict()), Schedule(comm.size)
        item_blocks = ItemBlocks(model.all_item_counts(comm), 2 * comm.size)
        first = schedule.blocks(0, 0, comm.rank)
        held = item_blocks.to_blocks(comm, first, model.seen.items.share, model.item_vectors)
        users = padded_zeros(pairs.user_count, settings.factors)
        circuit = Circuit(comm, schedule, Worker(pairs, item_blocks, users, settings.negatives), held, 0)
        for epoch in range(_FOLD_IN_PASSES):
            circuit.run(epoch, rates_at(settings, epoch / _FOLD_IN_PASSES, items_frozen=True), settings.seed)
        return users[:, : settings.factors]

    def _advise(self, most_speed_up: float) -> None:
        ranks, warn = self.comm.size, self.comm.warn
        if ranks > 1 and self._item_blocks.size < _SMALLEST_GOOD_BLOCK:
            usable = max(1, len(self.dataset.items) // (2 * _SMALLEST_GOOD_BLOCK))
            size = counted(self._item_blocks.size, "item")
            warn(f"blocks of {size} can cost quality: this catalogue suits {counted(usable, 'rank')}")
        if ranks > most_speed_up:
            warn(f"the most popular item limits the speed-up to {most_speed_up:.1f}, on any number of ranks")
        if self.settings.epochs < self._schedule.cycle:
            self.comm.say(
                f"this run visits {self._schedule.share_visited(self.settings.epochs):.0%} of the strata;"
                f" a full cycle takes {self._schedule.cycle} epochs"
            )

    def steps(self) -> Iterator[dict[str, float]]:
        settings = self.settings
        while self.done < settings.epochs:
            rates = rates_at(settings, self.done / settings.epochs)
            work = self._circuit.run(self.done, rates, settings.seed)
            self.done += 1
            loss = self._tally(work)
            if not loss < _HOPELESS_LOSS:
                raise _diverged(settings, self.done)
            yield {"loss": loss}

    def _tally(self, work: EpochWork) -> float:
        """The mean loss. Also counts all ranks' triplets, and those of the busiest rank at each stop."""

        def combine(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            return np.append(one[:3] + other[:3], np.maximum(one[3:], other[3:]))

        own = np.array([work.loss, work.sampled, work.triplets.sum(), *work.triplets], np.float64)
        loss, sampled, triplets, *busiest = self.comm.allreduce(own, combine).tolist()
        self._triplets += int(triplets)
        self._busiest += int(sum(busiest))
        return loss / max(sampled, 1)

    def state(self) -> State:
        circuit, factors = self._circuit, self.settings.factors
        items = self._item_blocks.to_shares(self.comm, circuit.blocks, self.dataset.items.share, circuit.held)
        numbers = {"done": self.done, "triplets": self._triplets, "busiest": self._busiest * self.comm.size}
        return State({"factors": self._users[:, :factors]}, {"factors": items[:, :factors]}, numbers)

    def restore(self, state: State) -> None:
        self.done, self._triplets = state.numbers["done"], state.numbers["triplets"]
        self._busiest = state.numbers["busiest"] // self.comm.size
        self._users[:, : self.settings.factors] = state.users["factors"]
        blocks = self._schedule.blocks(self.done, 0, self.comm.rank)
        share = self.dataset.items.share
        held = self._item_blocks.to_blocks(self.comm, blocks, share, state.items["factors"])
        self._circuit = Circuit(self.comm, self._schedule, self._worker, held, self.done)

    def finish(self) -> Model:
        comm = self.comm
        del self._worker, self._circuit.worker  # frees the sorted pairs before the items are copied
        users, items = (comm.total(float(np.vdot(side, side))) for side in (self._users, self._circuit.held))
        # The loss is a sample, so it can miss a few vectors that ran away. NaN fails this test too.
        if not users + items < 1e30:
            raise _diverged(self.settings, self.done)
        if self._triplets and users < _COLLAPSED * len(self.dataset.users):
            comm.warn("the vectors have shrunk to almost nothing: lower the regularization or the negatives")
        imbalance = self._busiest * comm.size / max(self._triplets, 1)
        return replace(self.model_so_far(), facts={"triplets": self._triplets, "imbalance": imbalance})
