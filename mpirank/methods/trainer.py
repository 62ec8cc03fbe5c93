"""The arithmetic of a method, as the training loop and the queries call on it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from mpirank.arrow import texts_of
from mpirank.comm.base import Comm
from mpirank.comm.threads import alone
from mpirank.data import Dataset, Ids, Model, Pairs, Share, State


class SparseTerm(NamedTuple):
    """A user's score gains `scales` times the sum of their items' rows of the model's graph."""

    scales: np.ndarray  # float32, 0 or more, for each user
    own: np.ndarray | None = (
        None  # float32, for each seen pair: what that item gains besides, if it is listed
    )
    emphasis: np.ndarray | None = None  # float32, above 0, for each seen pair: how often its row counts


class Trainer:
    """One run of training. All but `warm_up` is collective, and arrays have this rank's users or items.

    A method with steps adds `steps`, `state` and `restore`, and a personal one `fold_in`.
    """

    step_count: int | None = None  # where it is known beforehand
    done = 0  # steps taken
    popular_part: str | None = None  # of a method with `score_parts`: the one that is an unknown user's score

    def __init__(self, comm: Comm, dataset: Dataset, settings: Any) -> None:
        """`settings` is what `resolve` gave. Of the optional columns, `dataset` has those declared."""
        self.comm, self.dataset, self.settings = comm, dataset, settings
        self.item_counts = dataset.item_totals(comm)  # of all the items, on every rank

    @staticmethod
    def resolve(comm: Comm, dataset: Dataset, given: Any, warm: bool) -> Any:
        """The settings with their defaults filled in. `warm` is for a start from an earlier model."""
        return given

    @staticmethod
    def warm_up(settings: Any) -> None:
        """Run the kernels that these settings need, so that compiling is not timed as training."""

    @staticmethod
    def fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
        """Vectors for this rank's rows of `pairs`, against the model's fixed items."""
        raise NotImplementedError

    @staticmethod
    def sparse_term(comm: Comm, model: Model, pairs: Pairs) -> SparseTerm | None:
        """What is added to the dot products of the users with these rows of seen items, if anything is."""
        return None

    @staticmethod
    def score_parts(
        comm: Comm, model: Model, vectors: np.ndarray, seen: Pairs, wanted: Pairs, graph: np.ndarray
    ) -> dict[str, np.ndarray]:
        """By name, what adds up to the wanted pairs' scores. `graph` is what the graph gave them."""
        raise NotImplementedError

    def guide(self, valid: Dataset | None, metric: str, earlier: Model | None) -> None:
        """Of a composite method, before anything else."""

    def steps(self) -> Iterator[dict[str, float]]:
        """Train, yielding figures after each step. They are the same on every rank."""
        return iter(())

    def state(self) -> State:
        """Enough to carry on from. Its numbers include "done"; a refinable method's arrays, "factors"."""
        raise NotImplementedError

    def restore(self, state: State) -> None:
        raise NotImplementedError

    def model_so_far(self) -> Model:
        """Of a refinable method. Later steps may overwrite its vectors."""
        state = self.state()
        return self.model_of(state.users["factors"], state.items["factors"])

    def finish(self) -> Model:
        return self.model_so_far()

    def model_of(self, users: np.ndarray, items: np.ndarray, **facts: Any) -> Model:
        """The model that has these vectors."""
        of_items = {"factors": items, "counts": self.item_counts[self.dataset.items.share.span].copy()}
        return Model(self.settings, self.dataset.as_seen(), {"factors": users}, of_items, facts)


def two_pairs(*items: int) -> Dataset:
    """Two users with one of two items each, on one rank: enough for a warm-up."""
    ids = Ids(texts_of(["0", "1"]), Share.even(alone(), 2), numeric=True)
    return Dataset(ids, ids, Pairs(np.arange(3), np.array(items or (0, 1), np.int32)))
