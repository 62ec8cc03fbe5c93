"""Training DBPR, and folding users into a trained model."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data import Dataset, Model, Pairs, Shape, State
from mpirank.data.hashing import stream
from mpirank.data.item_blocks import ItemBlocks
from mpirank.errors import Diverged, InputError
from mpirank.jit.vectors import padded, padded_width
from mpirank.linalg.products import exercise_kernels
from mpirank.linalg.rsvd import memory_needed
from mpirank.memory.budget import check_memory
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.bpr.circuit import Circuit, LapWork
from mpirank.methods.bpr.defaults import Resolved, resolve
from mpirank.methods.bpr.probe import draws_to_beat_a_like
from mpirank.methods.bpr.sampler import Portion
from mpirank.methods.bpr.start import RANDOM_LENGTH, first_vectors, svd_width
from mpirank.methods.bpr.strata import Schedule
from mpirank.methods.bpr.update import Rates
from mpirank.methods.bpr.weights import weights_of
from mpirank.methods.bpr.worker import Worker
from mpirank.methods.folding import ranked_above_others
from mpirank.methods.trainer import Trainer, two_pairs
from mpirank.wording import counted

_SMALLEST_GOOD_BLOCK = 30
_COLLAPSED = (RANDOM_LENGTH / 10) ** 2  # mean squared length
_PORTIONS = 2**31  # the key of their random stream, in the place of a stop
_HOPELESS_LOSS = 10  # a coin toss has 0.69


def _diverged(settings: Resolved, epoch: int) -> Diverged:
    return Diverged(
        f"training diverged in epoch {epoch}, so there is no model: lower the learning rate"
        f" (it is {settings.learning_rate:g}; 0.05 is usual), or bring the regularization nearer 0.02"
    )


def rates_at(settings: Resolved, progress: float) -> Rates:
    """The step sizes when a part `progress` of the epochs is done."""
    step = settings.learning_rate * (1 - progress)
    return Rates(*map(np.float32, (step, step, *(1 - step * part for part in settings.regularizers()))))


def _memory_needed(shape: Shape, settings: Resolved, ranks: int) -> int:
    """In bytes, over all the ranks. The SVD has given its memory back before the epochs begin."""
    vectors = (shape.users + 2 * shape.items) * 4 * padded_width(settings.factors)
    segments = min(shape.pairs, 2 * ranks * shape.users)
    weights = 4 * shape.pairs * settings.use_values
    epochs = vectors + 4 * shape.pairs + weights + 8 * segments
    start = memory_needed(*shape, svd_width(settings, shape.items), ranks) if settings.start == "svd" else 0
    return max(start, epochs) + weights


class BPRTrainer(Trainer):
    """Each rank owns its users' vectors and holds two item blocks at a time. Every method is collective."""

    def __init__(self, comm: Comm, dataset: Dataset, settings: Resolved) -> None:
        if settings.learning_rate * max(settings.regularizers()) >= 1:
            raise InputError("learning rate times regularization must be below 1, or a step wipes vectors")
        shape = dataset.shape(comm)
        of_items = _memory_needed(Shape(0, shape.items, 0), settings, comm.size)
        check_memory(comm, _memory_needed(shape, settings, comm.size), 16 * shape.items, of_items)

        super().__init__(comm, dataset, settings)
        self.step_count = settings.epochs
        self._schedule = Schedule(comm.size, settings.schedule == "same-block")
        self._laps = self._schedule.laps_an_epoch(settings.epochs, shape.pairs, shape.items)
        self._item_blocks = ItemBlocks(self.item_counts, 2 * comm.size)
        self._advise(shape.pairs / self.item_counts.max())
        self._triplets, self._busiest = 0, 0
        self._begun: Circuit | None = None

    @property
    def _circuit(self) -> Circuit:
        """Made when it is first needed, so that a resumed run does not pay for the start again."""
        if self._begun is None:
            weights, blocks = weights_of(self.dataset.pairs), self._schedule.blocks(0, 0, self.comm.rank)
            users, held = first_vectors(
                self.comm, self.dataset, self.item_counts, weights, self.settings, self._item_blocks, blocks
            )
            self._begun = self._circuit_of(users, held, weights)
        return self._begun

    def _circuit_of(self, users: np.ndarray, held: np.ndarray, weights: np.ndarray | None) -> Circuit:
        worker = Worker(self.dataset.pairs, self._item_blocks, users, self.settings.negatives, weights)
        return Circuit(self.comm, self._schedule, worker, held, self.done * self._laps)

    @staticmethod
    def resolve(comm: Comm, dataset: Dataset, given: BPRSettings, warm: bool) -> Resolved:
        probe = partial(draws_to_beat_a_like, comm, dataset, given.seed)
        return resolve(given, dataset.shape(comm), probe, warm)

    @staticmethod
    def warm_up(settings: BPRSettings) -> None:
        if settings.start == "svd":
            exercise_kernels(settings.factors or 1)
        toy = replace(Resolved(**settings.as_dict()), epochs=2, start="random")
        next(BPRTrainer(alone(), two_pairs(), toy).steps())

    @staticmethod
    def fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
        settings: Any = model.settings
        weights = weights_of(pairs) if settings.use_values else None
        weights = np.ones(len(pairs), np.float32) if weights is None else weights
        step, shrinking = settings.learning_rate, settings.user_regularization
        return ranked_above_others(comm, model, pairs, weights, settings.negatives, step, shrinking)

    def _advise(self, most_speed_up: float) -> None:
        ranks, warn = self.comm.size, self.comm.warn
        if ranks > 1 and self._item_blocks.size < _SMALLEST_GOOD_BLOCK:
            usable = max(1, len(self.dataset.items) // (2 * _SMALLEST_GOOD_BLOCK))
            size = counted(self._item_blocks.size, "item")
            warn(f"blocks of {size} can cost quality: this catalogue suits {counted(usable, 'rank')}")
        if ranks > most_speed_up:
            warn(f"the most popular item limits the speed-up to {most_speed_up:.1f}, on any number of ranks")
        if (laps := self.settings.epochs * self._laps) < self._schedule.cycle:
            self.comm.say(
                f"this run visits {self._schedule.share_visited(laps):.0%} of the strata;"
                f" a full cycle takes {-(-self._schedule.cycle // self._laps)} epochs"
            )

    def steps(self) -> Iterator[dict[str, float]]:
        settings, laps = self.settings, self._laps
        while self.done < settings.epochs:
            work, key = [], stream(settings.seed, self.done, _PORTIONS)
            for lap in range(self.done * laps, (self.done + 1) * laps):
                rates = rates_at(settings, lap / (settings.epochs * laps))
                work.append(self._circuit.run(lap, rates, settings.seed, Portion(lap % laps, laps, key)))
            self.done += 1
            loss = self._tally(work)
            if not loss < _HOPELESS_LOSS:
                raise _diverged(settings, self.done)
            yield {"loss": loss}

    def _tally(self, work: list[LapWork]) -> float:
        """The mean loss. Also counts all ranks' triplets, and those of the busiest rank at each stop."""

        def combine(one: np.ndarray, other: np.ndarray) -> np.ndarray:
            return np.append(one[:3] + other[:3], np.maximum(one[3:], other[3:]))

        losses, samples, by_lap = zip(*work, strict=True)
        by_stop = np.concatenate(by_lap)
        own = np.array([sum(losses), sum(samples), by_stop.sum(), *by_stop], np.float64)
        loss, sampled, triplets, *busiest = self.comm.allreduce(own, combine).tolist()
        self._triplets += int(triplets)
        self._busiest += int(sum(busiest))
        return loss / max(sampled, 1)

    def state(self) -> State:
        circuit, factors = self._circuit, self.settings.factors
        items = self._item_blocks.to_shares(self.comm, circuit.blocks, self.dataset.items.share, circuit.held)
        numbers: dict[str, Any] = {
            "done": self.done,
            "triplets": self._triplets,
            "busiest": self._busiest * self.comm.size,
        }
        numbers |= {"start": self.settings.start}
        return State({"factors": circuit.users[:, :factors]}, {"factors": items[:, :factors]}, numbers)

    def restore(self, state: State) -> None:
        self.done, self._triplets = state.numbers["done"], state.numbers["triplets"]
        self._busiest = state.numbers["busiest"] // self.comm.size
        # Checkpoints that do not say are from before there was a choice.
        self.settings = replace(self.settings, start=state.numbers.get("start", "random"))
        self._begun = None  # frees the sorted pairs before they are sorted again
        blocks = self._schedule.blocks(self.done * self._laps, 0, self.comm.rank)
        share = self.dataset.items.share
        held = self._item_blocks.to_blocks(self.comm, blocks, share, state.items["factors"])
        users = padded(state.users["factors"], self.settings.factors)
        self._begun = self._circuit_of(users, held, weights_of(self.dataset.pairs))

    def finish(self) -> Model:
        comm, circuit = self.comm, self._circuit
        del circuit.worker  # frees the sorted pairs before the items are copied
        users, items = (comm.total(float(np.vdot(side, side))) for side in (circuit.users, circuit.held))
        # The loss is a sample, so it can miss a few vectors that ran away. NaN fails this test too.
        if not users + items < 1e30:
            raise _diverged(self.settings, self.done)
        if self._triplets and users < _COLLAPSED * len(self.dataset.users):
            comm.warn("the vectors have shrunk to almost nothing: lower the regularization or the negatives")
        imbalance = self._busiest * comm.size / max(self._triplets, 1)
        return replace(self.model_so_far(), facts={"triplets": self._triplets, "imbalance": imbalance})
