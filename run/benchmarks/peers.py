"""Other libraries' trainers behind one interface. Each imports its library only when it is used."""

import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import ClassVar

import numpy as np
import scipy.sparse
from harness import CORES, seconds
from threadpoolctl import threadpool_limits

warnings.filterwarnings("ignore", "Model is already fitted")  # cornac, which does carry on from its vectors


class Peer:
    """Made from a CSR matrix of users by items, a number of threads and its settings.

    It answers by `vectors()`, for the matrix's rows and columns, or by `scores(rows)`, for any histories.
    """

    # The iterations after which it is scored. (0,) is for a method that is trained once it is made.
    steps: ClassVar[tuple[int, ...]] = (0,)
    # What a search tries: ratios for some of the settings, which flip one that is true or false.
    moves: ClassVar[list[dict[str, float]]]
    pauses = False  # whether its score may stand still for a while, and then rise
    set_up: float  # seconds of making it, without imports or bringing the matrix into the library's form

    def advance(self, steps: int) -> float:
        """Train on from where the last call ended. Gives the seconds, without any set-up that is repeated."""
        return 0.0

    @contextmanager
    def _setting_up(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self.set_up = time.perf_counter() - started


# Settings that say how to weigh pairs by their events. `contest.Task` applies them to the matrix.
BY_EVENTS = [{"half_life": 2}, {"count_power": 2}]
ALS_STEPS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32)
# Good settings lie along a ridge on which the confidence and the regularization rise together.
ALS_MOVES = [
    {"factors": 2},
    {"confidence": 1.7, "regularization": 1.4},
    {"regularization": 1.5},
    *BY_EVENTS,
    {"confidence": 1.7},
]
BPR_STEPS = (2, 5, 10, 20, 40, 70, 100, 150, 200, 300, 500)
BPR_MOVES = [{"regularization": 2}, {"learning_rate": 2}, {"factors": 2}]


class _Implicit(Peer):
    def _begin(self, kind, matrix, threads, **settings):
        self._matrix = matrix
        with threadpool_limits(1, "blas"), self._setting_up():  # as implicit asks
            # From a mere seed, every call of `fit` would draw the same triplets.
            self.model = kind(num_threads=threads, random_state=np.random.default_rng(0), **settings)
            self.model.iterations = 0
            self.model.fit(matrix, show_progress=False)

    def advance(self, steps):
        from implicit.recommender_base import ModelFitError

        self.model.iterations, spent = steps, []
        try:
            with threadpool_limits(1, "blas"):
                self.model.fit(
                    self._matrix, show_progress=False, callback=lambda _, taken, *rest: spent.append(taken)
                )
        except ModelFitError as error:
            raise FloatingPointError from error
        return sum(spent)

    def vectors(self):
        return self.model.user_factors, self.model.item_factors


class ImplicitBPR(_Implicit):
    steps, moves, pauses = BPR_STEPS, BPR_MOVES, True  # at the score of the popular list

    def __init__(self, matrix, factors, threads=CORES, **settings):
        from implicit.cpu.bpr import BayesianPersonalizedRanking

        self._begin(BayesianPersonalizedRanking, matrix, threads, factors=factors, **settings)


class ImplicitALS(_Implicit):
    """An unseen item has the weight 1, and a pair of the value 1 has the weight `confidence`."""

    steps, moves = ALS_STEPS, ALS_MOVES

    def __init__(self, matrix, factors, confidence, threads=CORES, **settings):
        from implicit.cpu.als import AlternatingLeastSquares

        self._confidence = confidence
        self._begin(AlternatingLeastSquares, self._weighted(matrix), threads, factors=factors, **settings)

    def _weighted(self, matrix):
        weighted = matrix.copy()
        weighted.data = 1 + np.float32(self._confidence - 1) * matrix.data
        return weighted

    def scores(self, rows):
        with threadpool_limits(1, "blas"):
            users = self.model.recalculate_user(np.arange(rows.shape[0]), self._weighted(rows))
        return users @ self.model.item_factors.T


class IrspackALS(Peer):
    """With the settings named as ours are. It weighs an unseen item by alpha0, and a pair by its value + alpha0."""

    steps, moves = ALS_STEPS, [*ALS_MOVES, {"weighted_regularization": 1}]

    def __init__(
        self,
        matrix,
        factors,
        confidence,
        regularization,
        weighted_regularization=False,
        threads=CORES,
        **more,
    ):
        from irspack import IALSRecommender

        alpha0 = 1 / max(confidence - 1, 0.01)
        scales = {"nu": 1, "nu_star": 0} if weighted_regularization else {"nu": 0}
        scales |= {"alpha0": alpha0, "reg": regularization * alpha0}
        self.model = IALSRecommender(
            matrix, factors, loss_type="ORIGINAL", n_threads=threads, **scales, **more
        )
        with self._setting_up():
            self.model.start_learning()

    def advance(self, steps):
        return sum(seconds(self.model.run_epoch) for _ in range(steps))

    def vectors(self):
        return self.model.get_user_embedding(), self.model.get_item_embedding()


class _IrspackGraph(Peer):
    def _learn(self, model, blas_threads):
        with threadpool_limits(blas_threads, "blas"), self._setting_up():
            model.learn()
        # By rows, or every product would convert it.
        self._weights = model.W.tocsr() if scipy.sparse.issparse(model.W) else np.ascontiguousarray(model.W)

    def scores(self, rows):
        scores = rows @ self._weights
        return scores.toarray() if scipy.sparse.issparse(scores) else scores


class IrspackRP3(_IrspackGraph):
    moves: ClassVar = [{"top_k": 2}, {"normalize_weight": 1}, {"beta": 1.6}, *BY_EVENTS]

    def __init__(self, matrix, threads=CORES, **settings):
        from irspack import RP3betaRecommender

        self._learn(RP3betaRecommender(matrix, n_threads=threads, **settings), 1)


class IrspackEASE(_IrspackGraph):
    moves: ClassVar = [{"regularization": 2}, *BY_EVENTS]

    def __init__(self, matrix, regularization, threads=CORES):
        from irspack import DenseSLIMRecommender

        self._learn(DenseSLIMRecommender(matrix, regularization), threads)


class SklearnSVD(Peer):
    """`randomized_svd` of the PMI matrix, shifted to a mean entry, as ours is. Building that matrix is not timed."""

    moves: ClassVar = [{"factors": 1.5}, {"mean_entry": 1.5}]

    def __init__(self, matrix, factors, mean_entry, threads=CORES):
        from sklearn.utils.extmath import randomized_svd

        of_users = matrix.getnnz(1)
        entries = -np.log(of_users.repeat(of_users)) - np.log(matrix.getnnz(0)[matrix.indices])
        entries = np.float32(entries - entries.mean() + mean_entry)
        self._pmi = scipy.sparse.csr_matrix((entries, matrix.indices, matrix.indptr), matrix.shape)
        with threadpool_limits(threads, "blas"), self._setting_up():
            self._items = randomized_svd(self._pmi, factors, random_state=0)[2].T

    def vectors(self):
        return self._pmi @ self._items, self._items


class _Cornac(Peer):
    def _begin(self, model, matrix):
        from cornac.data import Dataset

        pairs = matrix.tocoo()
        users, items = ({index: index for index in range(size)} for size in matrix.shape)
        self.model, self._data = (
            model,
            Dataset(*matrix.shape, users, items, (pairs.row, pairs.col, pairs.data)),
        )
        self._fit(0)  # makes the vectors, and its own form of the matrix
        self.set_up = self._fit(0)

    def advance(self, steps):
        return self._fit(steps) - self.set_up


class CornacBPR(_Cornac):
    steps, moves, pauses = BPR_STEPS, BPR_MOVES, True  # at the score of the popular list

    def __init__(self, matrix, factors, regularization=0.01, threads=CORES, **settings):
        from cornac.models import BPR

        # A seed would cost it its threads.
        self._begin(BPR(k=factors, lambda_reg=regularization, num_threads=threads, **settings), matrix)

    def _fit(self, steps):
        self.model.max_iter = steps
        return seconds(lambda: self.model.fit(self._data))

    def vectors(self):
        users, model = self.model.u_factors, self.model
        return np.c_[users, np.ones(len(users))], np.c_[model.i_factors, model.i_biases]


class CornacVAE(_Cornac):
    """VAE-CF. Liang et al. (2018) scale the input to length 1 and drop part of it; cornac does not, so a hook does."""

    steps = (5, 10, 15, 20, 30, 40, 50, 60, 80, 100, 150, 200)
    moves: ClassVar = [
        {"factors": 2},
        {"beta": 0.5},
        {"kept": 1.4},
        {"learning_rate": 0.5},
        {"hidden_layer": 1},
    ]

    def __init__(self, matrix, factors, hidden_layer, kept, threads=CORES, **settings):
        import torch
        from cornac.models import VAECF
        from torch.nn.functional import dropout, normalize

        torch.set_num_threads(threads)
        torch.manual_seed(0)  # given the seed, cornac would draw the same noise in every call of `fit`
        self._begin(VAECF(k=factors, autoencoder_structure=[3 * factors] * hidden_layer, **settings), matrix)
        self.model.vae.encoder.register_forward_pre_hook(
            lambda encoder, given: dropout(normalize(given[0]), max(0, 1 - kept), encoder.training)
        )

    def _fit(self, steps):
        self.model.n_epochs = steps
        return seconds(lambda: self.model.fit(self._data))

    def scores(self, rows):
        import torch

        network = self.model.vae.eval()
        with torch.no_grad():
            scores = network.decoder(network.encode(torch.from_numpy(rows.toarray()))[0])
        network.train()
        return scores.numpy()


def as_implicit(model):
    """An implicit model with the vectors of one of ours, so that both answer the same queries."""
    from implicit.cpu.als import AlternatingLeastSquares

    with threadpool_limits(1, "blas"):
        peer = AlternatingLeastSquares(num_threads=CORES)
    peer.user_factors, peer.item_factors = np.array(model.user_factors_), np.array(model.item_factors_)
    return peer
