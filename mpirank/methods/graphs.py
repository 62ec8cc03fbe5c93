"""What the methods share whose model is a graph of items. They take no steps, and a user needs no vector."""

from dataclasses import replace

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs
from mpirank.methods.trainer import SparseTerm, Trainer

EASE_ITEMS = 5000  # at most, by default: its memory grows with their square, and its time with their cube
EASE_PART = 0.8  # of the pairs, which those must have for it to be of use
_MOST_ENTRIES = 4 * 10**7  # of a default table
_TIE_BREAK = 1e-30  # times an item's users: too little to pass a neighbour, but it orders the rest of a list


def default_neighbors(items: int) -> int:
    return min(200, max(30, _MOST_ENTRIES // items))


def parts_of_the_most_popular(counts: np.ndarray) -> np.ndarray:
    """The part of the pairs that the first item has, the first two, and so on."""
    return np.sort(counts)[::-1].cumsum() / counts.sum()


class GraphTrainer(Trainer):
    @staticmethod
    def fold_in(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
        return np.ones((pairs.user_count, 1), np.float32)

    @staticmethod
    def sparse_term(comm: Comm, model: Model, pairs: Pairs) -> SparseTerm:
        return SparseTerm(np.ones(pairs.user_count, np.float32))

    def graph_model(self, neighbors: np.ndarray, weights: np.ndarray) -> Model:
        """The model that has these rows for this rank's items."""
        counts = self.item_counts[self.dataset.items.share.span, None].astype(np.float32)
        ones = np.ones((self.dataset.users.share.count, 1), np.float32)
        model = self.model_of(ones, counts * np.float32(_TIE_BREAK), taste_factors=0)
        return replace(model, item_arrays=model.item_arrays | {"neighbors": neighbors, "weights": weights})
