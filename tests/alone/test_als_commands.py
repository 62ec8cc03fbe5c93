"""W-ALS from the command line, and the defaults that it gets."""

import numpy as np
import pyarrow as pa
import pytest

import mpirank
from mpirank.comm.threads import alone
from mpirank.data.dataset import Shape
from mpirank.data.generator import generate
from mpirank.methods.als import ALSSettings
from mpirank.methods.als.defaults import resolve
from mpirank.settings import LogRecipe
from tests.support import run_mpirank


@pytest.mark.parametrize(
    ("shape", "top_count", "value", "expected"),
    [
        (Shape(6000, 3500, 400_000), 2000, 1, (128, 7.3, 52)),
        (Shape(6000, 3500, 400_000), 2000, 10, (128, 0.73, 52)),
        (Shape(10**7, 10**6, 3 * 10**7), 10**5, 1, (128, 500, 750)),
        (Shape(4, 9, 4), 1, 1, (4, 310, 160)),
    ],
)
def test_the_rules(shape, top_count, value, expected):
    found = resolve(ALSSettings(), shape, top_count, value, warm=False)
    assert (found.factors, found.confidence, found.regularization) == expected


def test_the_defaults_do_as_well_as_the_svd_on_planted_tastes():
    log = pa.concat_tables(generate(alone(), LogRecipe(users=2000, items=800, interactions=50_000)))
    held_out = np.arange(len(log)) % 5 == 0
    als, svd = (
        kind().fit(log.filter(~held_out)).evaluate(log.filter(held_out))["ndcg@10"]
        for kind in (mpirank.ALS, mpirank.SVD)
    )
    assert als > 0.98 * svd


def test_tuning_then_a_validated_warm_start_on_two_ranks(generated_log, tmp_path):
    train, valid = mpirank.split(generated_log)
    train.save(tmp_path / "train.h5")
    valid.save(tmp_path / "valid.h5")
    best = mpirank.tune(mpirank.ALS(factors=8), train, trials=3, output=tmp_path / "best.toml")
    best.fit(train).save(tmp_path / "first.h5")
    flags = ["--init", "first.h5", "--valid", "valid.h5", "--regularization", best.regularization, "-n", 2]
    run_mpirank("train", "als", "train.h5", "-o", "second.h5", *flags, cwd=tmp_path)
    second = mpirank.load(tmp_path / "second.h5")
    assert (type(second), second.factors, second.iterations) == (mpirank.ALS, 8, 3)
    assert second.info()["validation"]["score"] > 0.95 * best.evaluate(valid)["ndcg@10"]
