"""Other libraries' trainers behind one interface."""

import warnings

import cornac
import implicit
import numpy as np
from harness import CORES
from threadpoolctl import threadpool_limits

import mpirank

warnings.filterwarnings("ignore", "Model is already fitted")  # cornac, which does carry on from its vectors


class Implicit:
    """`advance` trains so many more epochs, carrying on from where the last call ended."""

    def __init__(self, kind, matrix, factors, **settings):
        with threadpool_limits(1, "blas"):
            self.model = kind(factors=factors, num_threads=CORES, random_state=0, **settings)
        self._matrix = matrix

    def advance(self, epochs):
        self.model.iterations = epochs
        with threadpool_limits(1, "blas"):  # as implicit asks
            self.model.fit(self._matrix, show_progress=False)

    def vectors(self):
        return self.model.user_factors, self.model.item_factors


def implicit_bpr(matrix, factors, **settings):
    return Implicit(implicit.cpu.bpr.BayesianPersonalizedRanking, matrix, factors, **settings)


def implicit_als(matrix, factors, **settings):
    return Implicit(implicit.cpu.als.AlternatingLeastSquares, matrix, factors, **settings)


class CornacBPR:
    def __init__(self, matrix, factors, **settings):
        self.model = cornac.models.BPR(
            k=factors, num_threads=CORES, **settings
        )  # a seed would cost its threads
        pairs, (users, items) = (
            matrix.tocoo(),
            ({index: index for index in range(size)} for size in matrix.shape),
        )
        self._data = cornac.data.Dataset(*matrix.shape, users, items, (pairs.row, pairs.col, pairs.data))

    def advance(self, epochs):
        self.model.max_iter = epochs
        self.model.fit(self._data)

    def vectors(self):
        users, model = self.model.u_factors, self.model
        return np.c_[users, np.ones(len(users))], np.c_[model.i_factors, model.i_biases]


def as_implicit(model: mpirank.BPR):
    """An implicit model with the same vectors, so that both answer the same queries."""
    with threadpool_limits(1, "blas"):
        peer = implicit.cpu.als.AlternatingLeastSquares(num_threads=CORES)
    peer.user_factors, peer.item_factors = np.array(model.user_factors_), np.array(model.item_factors_)
    return peer
