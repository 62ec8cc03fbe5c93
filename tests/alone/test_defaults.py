"""What a user gets without choosing anything: the rules that the manual states, and the quality they reach."""

import numpy as np
import pyarrow as pa
import pytest

import mpirank
from mpirank.comm.threads import alone, on_threads
from mpirank.data.dataset import Shape
from mpirank.data.generator import generate
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.bpr import defaults as bpr
from mpirank.methods.bpr.probe import draws_to_beat_a_like
from mpirank.methods.neighbors.trainer import default_target_exponent
from mpirank.methods.svd import SVDSettings
from mpirank.methods.svd import defaults as svd
from mpirank.settings import LogRecipe
from tests.samples import dataset_of

TINY, SMALL, SPARSE = Shape(100, 50, 1000), Shape(6000, 3500, 400_000), Shape(30_000, 41_000, 810_000)
HUGE = Shape(10**7, 10**6, 10**9)


@pytest.mark.parametrize(
    ("shape", "probed", "expected"),
    [
        (TINY, 1, (64, 150, 4, 0.1, 0.06)),
        (SMALL, 18, (64, 17, 14, 0.07, 0.024)),
        (SPARSE, 66, (128, 12, 92, 0.061, 0.025)),
        (HUGE, 1000, (128, 6, 160, 0.05, 0.004)),
    ],
)
def test_bpr_s_rules(shape, probed, expected):
    found = bpr.resolve(BPRSettings(), shape, lambda: probed)
    assert (found.factors, found.epochs, found.negatives, found.learning_rate) == expected[:4]
    assert (found.regularizers(), found.start) == (expected[4:] * 3, "svd")


def test_plain_bpr_from_random_vectors_runs_longer_shrinks_less_and_needs_no_probe():
    found = bpr.resolve(BPRSettings(start="random", negatives=1), SMALL, probe=None)
    assert (found.epochs, found.learning_rate, found.regularization) == (68, 0.11, 0.006)


def test_bpr_keeps_what_is_given_and_shortens_a_warm_start():
    given = BPRSettings(regularization=0.5, user_regularization=0, start="svd")
    found = bpr.resolve(given, SMALL, lambda: 18, warm=True)
    assert (found.regularizers(), found.epochs, found.learning_rate) == ((0, 0.5, 0.5), 8, 0.035)
    assert found.start == "random"


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("tastes", "least", "most"), [(1, 1.7, 2.3), (4, 6, 10), (20, 30, 60)])
def test_the_probe_finds_how_many_tastes_divide_the_catalogue(tastes, least, most, ranks):
    """A like is anywhere among its taste's items, so half of those outscore it."""
    same_taste = np.arange(2000)[:, None] % tastes == np.arange(1000) % tastes
    liked = same_taste & (np.random.default_rng(0).random(same_taste.shape) < 0.015 * tastes)
    found = on_threads(ranks, lambda comm: draws_to_beat_a_like(comm, dataset_of(comm, liked * 1.0), seed=0))
    assert least < found[0] < most
    assert len(set(found)) == 1


@pytest.mark.parametrize(
    ("shape", "given", "expected"),
    [
        (TINY, None, (8, 24)),
        (SMALL, None, (32, 16)),
        (SPARSE, None, (256, 32)),
        (Shape(6, 9, 30), None, (2, 7)),
        (TINY, 80, (50, 0)),
    ],
)
def test_the_svd_s_rules(shape, given, expected):
    found = svd.resolve(SVDSettings(factors=given), shape)
    assert (found.factors, found.oversample) == expected


def test_the_graph_holds_popular_items_back_more_in_denser_data():
    shapes = HUGE, SPARSE, Shape(1000, 1000, 10_000), SMALL
    assert list(map(default_target_exponent, shapes)) == [0.3, 0.3, 0.57, 0.6]


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("estimator", "usual"), [("BPR", 0.361), ("SVD", 0.351)])
def test_the_defaults_keep_their_quality_on_planted_tastes(estimator, usual, ranks):
    """Seeds differ by under half a percent here, so a loss of 2% is a real one."""
    log = pa.concat_tables(generate(alone(), LogRecipe(users=4000, items=1500, interactions=120_000)))
    held_out = np.arange(len(log)) % 5 == 0
    model = getattr(mpirank, estimator)().fit(log.filter(~held_out), ranks=ranks)
    assert model.evaluate(log.filter(held_out))["ndcg@10"] > 0.98 * usual
