import tomllib

import numpy as np
import pyarrow as pa
import pytest

from mpirank.comm.threads import alone
from mpirank.data.generator import generate
from mpirank.errors import InputError
from mpirank.evaluation.splits import split
from mpirank.ingest.inputs import read_data
from mpirank.ingest.options import ReadOptions
from mpirank.methods.bpr import BPRSettings
from mpirank.methods.svd import SVDSettings
from mpirank.operations.report import report
from mpirank.operations.train import train as train_on
from mpirank.operations.tune import tune
from mpirank.reporting.findings import Entry, examine
from mpirank.settings import LogRecipe, SplitRule
from mpirank.training.loop import train


@pytest.fixture(scope="module")
def whole():
    log = pa.concat_tables(generate(alone(), LogRecipe(users=200, items=100, interactions=3000)))
    return read_data(alone(), log, ReadOptions())


def test_a_search_begun_on_one_rank_carries_on_with_all(comm, folder, whole):
    output, pinned, data = folder / "best.toml", BPRSettings(factors=16, epochs=4), whole.part(comm)
    comm.on_first(lambda: tune(alone(), whole, pinned, ReadOptions(), {}, output, trials=1))
    best = tune(comm, data, pinned, ReadOptions(), {}, output, trials=3)
    assert tomllib.loads(output.read_text()) == {"method": "bpr"} | best.given()
    assert (folder / "best.toml.journal").read_text().count('"parts"') == 3
    with pytest.raises(InputError, match="another metric"):
        tune(comm, data, pinned, ReadOptions(), {}, output, trials=4, metric="map@10")


def test_a_report_does_not_depend_on_the_rank_count(comm, folder, whole):
    training, test, history = split(alone(), whole, SplitRule(by="users"))
    model = train(alone(), training, SVDSettings(factors=8))
    expected = examine(alone(), [Entry("svd", model)], test, history, 10)
    found = examine(comm, [Entry("svd", model.part(comm))], test.part(comm), history.part(comm), 10)
    for ours, theirs in zip(found.models, expected.models, strict=True):
        assert ours.quality.figures == pytest.approx(theirs.quality.figures)
        for name in ("ndcg_by_activity", "recall_by_popularity", "listed_by_popularity"):
            np.testing.assert_allclose(getattr(ours.quality, name), getattr(theirs.quality, name), atol=1e-6)
        assert ours.samples == (theirs.samples if comm.rank == 0 else [])
    report(
        comm,
        [model.part(comm)],
        folder / "report.html",
        ReadOptions(),
        test=test.part(comm),
        history=history.part(comm),
    )
    assert "folded in" in (folder / "report.html").read_text()


def test_the_baselines_and_the_leads_do_not_depend_on_the_rank_count(comm):
    recipe = LogRecipe(users=200, items=100, interactions=3000, trends=0.7, repeats=0.3)
    log = read_data(alone(), pa.concat_tables(generate(alone(), recipe)), ReadOptions(), ["events"])
    training, test, _ = split(alone(), log, SplitRule(repeats=True))
    model = train_on(alone(), training, SVDSettings, {"factors": 8}, ReadOptions())
    expected = examine(alone(), [Entry("svd", model)], test, None, 10, repeats=True)
    found = examine(comm, [Entry("svd", model.part(comm))], test.part(comm), None, 10, repeats=True)
    assert [one.name for one in found.models] == ["svd", "most popular", "recently popular", "buy again"]
    for ours, theirs in zip(found.models, expected.models, strict=True):
        assert ours.quality.figures == pytest.approx(theirs.quality.figures)
    assert found.leads["ndcg@10"] == pytest.approx(expected.leads["ndcg@10"])
