"""Files written by a release must open, whole, in every later one. The samples are never rewritten."""

import csv
import shutil
from pathlib import Path

import pyarrow as pa
import pytest

import mpirank
from mpirank.comm.threads import alone
from mpirank.storage.datasets import load_dataset
from tests.samples import named_pairs
from tests.support import run_mpirank

VERSIONS = sorted((Path(__file__).parents[1] / "formats").iterdir())


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("samples", VERSIONS, ids=lambda path: path.name)
class TestSamples:
    def test_the_data_set(self, samples):
        expected = {
            (row["user"], row["item"]): (float(row["value"]), int(row["time"]) * 10**6)
            for row in rows_of(samples / "log.csv")
        }
        assert named_pairs(alone(), load_dataset(alone(), samples / "data.h5")) == expected

    @pytest.mark.parametrize("method", ["bpr", "svd", "popular"])
    def test_the_models(self, samples, method):
        model, expected = mpirank.load(samples / f"{method}.h5"), rows_of(samples / f"{method}.csv")
        lists = model.recommend(k=2).to_pydict()
        assert lists["item"] == [row["item"] for row in expected]
        assert lists["score"] == pytest.approx([float(row["score"]) for row in expected], abs=1e-6)
        assert len(model.recommend(history=pa.table({"user": ["new"], "item": lists["item"][:1]}), k=2)) == 2

    @pytest.mark.parametrize(("method", "steps"), [("bpr", "--epochs"), ("svd", "--iterations")])
    def test_the_checkpoints(self, samples, tmp_path, method, steps):
        shutil.copy(samples / f"{method}.checkpoint", tmp_path / "model.h5.checkpoint")
        flags = ["--factors", 3, steps, 4, "--resume", "-n", 1]
        done = run_mpirank("train", method, samples / "data.h5", "-o", tmp_path / "model.h5", *flags)
        assert "resuming after" in done.stderr
        assert [path.name for path in tmp_path.iterdir()] == ["model.h5"]
