import tomllib

import numpy as np
import pyarrow as pa
import pytest

from mpirank.comm.threads import alone
from mpirank.errors import InputError
from mpirank.evaluation.splits import split
from mpirank.ingest.inputs import read_data
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.synthetic import generate
from mpirank.report.findings import Entry, examine
from mpirank.report.page import write_page
from mpirank.settings import BPRSettings, LogRecipe, SplitRule, SVDSettings
from mpirank.training.loop import train
from mpirank.tuning.search import Budget, tune


@pytest.fixture(scope="module")
def whole():
    log = pa.concat_tables(generate(alone(), LogRecipe(users=200, items=100, interactions=3000)))
    return read_data(alone(), log, ReadOptions())


def test_a_search_begun_on_one_rank_carries_on_with_all(comm, folder, whole):
    output, pinned, data = folder / "best.toml", BPRSettings(factors=16, epochs=4), whole.part(comm)
    with comm.together():
        if comm.rank == 0:
            tune(
                alone(),
                whole,
                split(alone(), whole, SplitRule()),
                pinned,
                "ndcg@10",
                Budget(trials=1),
                output,
            )
    parts = split(comm, data, SplitRule())
    best = tune(comm, data, parts, pinned, "ndcg@10", Budget(trials=3), output).as_dict()
    written = tomllib.loads(output.read_text())
    assert written == {"method": "bpr"} | {name: value for name, value in best.items() if value is not None}
    assert (folder / "best.toml.journal").read_text().count('"outcome"') == 3
    with pytest.raises(InputError, match="another metric"):
        tune(comm, data, parts, pinned, "map@10", Budget(trials=4), output)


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
    write_page(comm, folder / "report.html", found)
    assert "folded in" in (folder / "report.html").read_text()
