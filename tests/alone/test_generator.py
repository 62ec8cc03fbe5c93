"""The trends and repeats that `generate` plants."""

import pyarrow as pa
import pytest

from mpirank.comm.threads import alone
from mpirank.data.generator import generate
from mpirank.settings import LogRecipe


def log_of(**planted):
    recipe = LogRecipe(users=2000, items=600, interactions=40_000, **planted)
    return pa.concat_tables(generate(alone(), recipe)).to_pandas()


def before_and_after(log):
    cut = log.time.quantile(0.92)
    return log[log.time < cut], log[log.time >= cut]


@pytest.mark.parametrize(("trends", "least", "most"), [(0, 0.7, 1.1), (0.8, 1.6, 9)])
def test_with_trends_recent_best_sellers_beat_those_of_all_time(trends, least, most):
    before, after = before_and_after(log_of(trends=trends))
    recent, ever = (
        after.item.isin(part.item.value_counts().index[:20]).mean()
        for part in (before_and_after(before)[1], before)
    )
    assert least < recent / ever < most


def test_repeats_add_their_part_of_the_rows_to_the_same_pairs():
    log, pair = log_of(repeats=0.5), ["user", "item"]
    assert log[pair].drop_duplicates(ignore_index=True).equals(log_of()[pair])
    assert log.duplicated(pair).mean() == pytest.approx(0.5, abs=0.05)
    before, after = before_and_after(log)
    assert len(after.merge(before[pair].drop_duplicates())) > len(after) / 2
