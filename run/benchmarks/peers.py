"""Other libraries' trainers behind one interface."""

import warnings

import cornac
import implicit
import irspack
import numpy as np
from harness import CORES, seconds
from threadpoolctl import threadpool_limits

import mpirank

warnings.filterwarnings("ignore", "Model is already fitted")  # cornac, which does carry on from its vectors


class Implicit:
    """`advance` trains so many more epochs, carrying on from where the last call ended.

    It gives their seconds, less any set-up.
    """

    def __init__(self, kind, matrix, factors, **settings):
        with threadpool_limits(1, "blas"):
            self.model = kind(factors=factors, num_threads=CORES, random_state=0, **settings)
        self._matrix = matrix

    def advance(self, epochs):
        self.model.iterations, spent = epochs, []
        with threadpool_limits(1, "blas"):  # as implicit asks
            self.model.fit(
                self._matrix, show_progress=False, callback=lambda _, taken, *rest: spent.append(taken)
            )
        return sum(spent)

    def vectors(self):
        return self.model.user_factors, self.model.item_factors


def implicit_bpr(matrix, factors, **settings):
    return Implicit(implicit.cpu.bpr.BayesianPersonalizedRanking, matrix, factors, **settings)


def implicit_als(matrix, factors, confidence, **settings):
    return Implicit(implicit.cpu.als.AlternatingLeastSquares, matrix, factors, alpha=confidence, **settings)


class Irspack:
    """Its iALS, with the settings named as ours are. It weighs unseen items by alpha0, and pairs by 1 + alpha0."""

    def __init__(self, matrix, factors, confidence, regularization, nu=0, **settings):
        alpha0 = 1 / (confidence - 1)
        scales = {"alpha0": alpha0, "reg": regularization * alpha0, "nu": nu, "nu_star": 0 if nu else None}
        self.model = irspack.IALSRecommender(
            matrix, factors, loss_type="ORIGINAL", n_threads=CORES, **scales, **settings
        )
        self.model.start_learning()

    def advance(self, epochs):
        return sum(seconds(self.model.run_epoch) for _ in range(epochs))

    def vectors(self):
        return self.model.get_user_embedding(), self.model.get_item_embedding()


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
