import pytest

from mpirank.data.dataset import Shape
from mpirank.methods.bpr import BPRSettings
from mpirank.training.validation import plan_checks


@pytest.mark.parametrize(
    ("shape", "epochs", "negatives", "checks", "users"),
    [
        (Shape(100, 50, 1000), 200, 2, 3, 500),
        (Shape(6038, 3533, 460_000), 200, 8, 4, 1223),
        (Shape(29_858, 40_981, 810_128), 200, 99, 4, 1330),
        (Shape(10**7, 10**6, 10**9), 100, 160, 20, 5000),
    ],
)
def test_longer_runs_are_checked_more_often_and_on_more_users(shape, epochs, negatives, checks, users):
    assert plan_checks(BPRSettings(factors=64, epochs=epochs, negatives=negatives), shape) == (checks, users)
