"""What a user gets without choosing anything: the rules that the manual states, and the quality they reach."""

import numpy as np
import pyarrow as pa
import pytest

import mpirank
from mpirank.comm.threads import alone
from mpirank.data.dataset import Shape
from mpirank.data.generator import generate
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.bpr import defaults as bpr
from mpirank.methods.svd import SVDSettings
from mpirank.methods.svd import defaults as svd
from mpirank.settings import LogRecipe

TINY, SMALL, SPARSE = Shape(100, 50, 1000), Shape(6000, 3500, 400_000), Shape(30_000, 41_000, 810_000)
HUGE = Shape(10**7, 10**6, 10**9)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (TINY, (64, 200, 2, 0.05, 0.06)),
        (SMALL, (64, 60, 8, 0.065, 0.027)),
        (SPARSE, (128, 60, 29, 0.14, 0.021)),
        (HUGE, (128, 24, 48, 0.15, 0.005)),
    ],
)
def test_bpr_s_rules(shape, expected):
    found = bpr.resolve(BPRSettings(), shape, ranks=2)
    assert (found.factors, found.epochs, found.negatives, found.learning_rate) == expected[:4]
    assert found.regularizers() == expected[4:] * 3


def test_bpr_s_epochs_fill_whole_cycles_only_where_that_costs_little():
    assert [bpr.resolve(BPRSettings(), SMALL, ranks).epochs for ranks in (1, 8, 32, 128)] == [60, 64, 64, 60]


def test_bpr_keeps_what_is_given_and_shortens_a_warm_start():
    found = bpr.resolve(BPRSettings(regularization=0.5, user_regularization=0), SMALL, 8, warm=True)
    assert (found.regularizers(), found.epochs, found.learning_rate) == ((0, 0.5, 0.5), 15, 0.0325)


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


@pytest.mark.parametrize("ranks", [1, 3])
@pytest.mark.parametrize(("estimator", "usual"), [("BPR", 0.361), ("SVD", 0.351)])
def test_the_defaults_keep_their_quality_on_planted_tastes(estimator, usual, ranks):
    """Seeds differ by under half a percent here, so a loss of 2% is a real one."""
    log = pa.concat_tables(generate(alone(), LogRecipe(users=4000, items=1500, interactions=120_000)))
    held_out = np.arange(len(log)) % 5 == 0
    model = getattr(mpirank, estimator)().fit(log.filter(~held_out), ranks=ranks)
    assert model.evaluate(log.filter(held_out))["ndcg@10"] > 0.98 * usual
