"""Files written by a release must open, whole, in every later one. The samples are never rewritten."""

import csv
import shutil
from pathlib import Path

import h5py
import pyarrow as pa
import pytest

import mpirank
from mpirank.comm.threads import alone
from mpirank.methods import METHODS
from mpirank.storage.datasets import load_dataset
from tests.samples import named_pairs
from tests.support import run_mpirank

VERSIONS = sorted((Path(__file__).parents[1] / "formats").iterdir())


def named(pattern):
    return [path for samples in VERSIONS for path in sorted(samples.glob(pattern)) if path.stem != "data"]


def short(path):
    return f"{path.parent.name}/{path.stem}"


def rows_of(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("samples", VERSIONS, ids=lambda path: path.name)
def test_the_data_set(samples):
    expected = {}
    for row in rows_of(samples / "log.csv"):
        pair, value, time = (row["user"], row["item"]), float(row["value"]), int(row["time"]) * 10**6
        if value > 0:
            earlier = expected.get(pair, (0, time))
            expected[pair] = earlier[0] + value, min(earlier[1], time)
    assert named_pairs(alone(), load_dataset(alone(), samples / "data.h5")) == expected


@pytest.mark.parametrize("path", named("*.h5"), ids=short)
def test_the_models(path):
    model, expected = mpirank.load(path), rows_of(path.with_suffix(".csv"))
    lists = model.recommend(k=2).to_pydict()
    assert lists["item"] == [row["item"] for row in expected]
    assert lists["score"] == pytest.approx([float(row["score"]) for row in expected], abs=1e-6)
    assert len(model.recommend(history=pa.table({"user": ["new"], "item": lists["item"][:1]}), k=2)) == 2


@pytest.mark.parametrize("path", named("*.checkpoint"), ids=short)
def test_the_checkpoints(path, tmp_path):
    samples, method = path.parent, path.stem
    steps = f"--{METHODS[method].step}s"
    shutil.copy(path, tmp_path / "model.h5.checkpoint")
    flags = ["--factors", 3, steps, 4, "--resume", "-n", 1]
    done = run_mpirank("train", method, samples / "data.h5", "-o", tmp_path / "model.h5", *flags)
    assert "resuming after" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["model.h5"]


def test_format_1_is_refused_only_where_it_lacks_what_is_asked_of_it(tmp_path):
    (new := tmp_path / "new.csv").write_text("user,item,value,time\nnewcomer,novelty,1,1800000000\n")
    old = Path(shutil.copy(VERSIONS[0] / "data.h5", tmp_path))
    together, afresh = (mpirank.prepare([first, new])._dataset for first in (old, VERSIONS[0] / "log.csv"))
    assert named_pairs(alone(), together) == named_pairs(alone(), afresh)
    mpirank.split(old, by="time")

    with h5py.File(old, "r+") as file:  # as if the log had had a repeated pair
        file.attrs["metadata"] = file.attrs["metadata"].replace('"merged": 0', '"merged": 1')
    mpirank.split(old)[0].save(tmp_path / "part.h5")
    for data in (old, tmp_path / "part.h5"):
        with pytest.raises(mpirank.InputError, match=r"format 1.*prepare the log again"):
            mpirank.split(data, by="time")
        with pytest.raises(mpirank.InputError, match=r"format 1.*prepare its log again"):
            mpirank.prepare([data, new])
