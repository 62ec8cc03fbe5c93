import numpy as np
import pyarrow as pa
import pytest

from mpirank.comm.threads import alone
from mpirank.errors import InputError
from mpirank.ingest.assemble import generated, sharing
from mpirank.ingest.assemble.logs import read_log
from mpirank.ingest.formats import text_files
from mpirank.ingest.options import ReadOptions
from mpirank.ingest.purpose import Purpose
from mpirank.operations.data import generate, prepare_file
from mpirank.settings import LogRecipe
from mpirank.storage.datasets import load_dataset
from tests.alone.ingest.reading import contents, joined_shares

ROWS = np.random.default_rng(0).integers(1, [200, 60, 6, 10**9], (3000, 4))


@pytest.fixture
def logs(comm, folder, monkeypatch):
    """One file that all the ranks read parts of, and one that only a single rank can read."""
    monkeypatch.setattr(sharing, "MIN_PART_BYTES", 100)
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 4000)
    with comm.together():
        if comm.rank == 0:
            np.savetxt(folder / "a.csv", ROWS[:2500], "%d,sku-%d,%d,%d")
            np.savetxt(folder / "b.csv.gz", ROWS[2500:], "%d,sku-%d,%d,%d")
    return [folder / "*.csv*"]


@pytest.mark.parametrize("core", [1, 12])
def test_reading_and_preparing_agree_with_one_rank(comm, folder, logs, core):
    options = ReadOptions(min_value=2, min_user_count=core, memory_limit="64KB")
    share = read_log(comm, logs, options, Purpose("needed"))
    whole = read_log(alone(), logs, options, Purpose("needed"))
    assert contents(joined_shares(comm.allgather(share))) == contents(whole)
    assert share.origin == whole.origin
    prepare_file(comm, logs, options, folder / "data.h5")
    assert contents(load_dataset(comm, folder / "data.h5")) == contents(share)


def test_each_rank_may_bring_its_own_rows_or_none(comm):
    table = pa.table({"user": ROWS[:, 0], "item": ROWS[:, 1]})
    holders = max(1, comm.size - 1)
    own = table.take(np.arange(comm.rank, len(table), holders)) if comm.rank < holders else None
    share = read_log(comm, own, ReadOptions(), Purpose())
    assert contents(joined_shares(comm.allgather(share))) == contents(
        read_log(alone(), table, ReadOptions(), Purpose())
    )
    assert share.users.integer


def test_a_bad_row_in_the_last_part_is_an_error_on_every_rank(comm, folder, logs):
    with comm.together():
        if comm.rank == 0:
            with (folder / "a.csv").open("a") as file:
                file.write("1,2,good,4\n")
    with pytest.raises(InputError, match=r"a\.csv, line 2501"):
        prepare_file(comm, logs, ReadOptions(), folder / "data.h5")
    assert not (folder / "data.h5").exists()


@pytest.mark.parametrize(
    "recipe",
    [
        LogRecipe(users=120, items=30, interactions=900),
        LogRecipe(users=101, items=2000, interactions=700, trends=0.5, repeats=0.4),
        LogRecipe(users=1, items=1, interactions=1),
    ],
    ids=["every item", "repeats and undrawn items", "one pair"],
)
def test_a_generated_data_set_is_what_prepare_makes_of_the_log(comm, folder, monkeypatch, recipe):
    monkeypatch.setattr(generated, "_PAIRS_A_RUN", 100)
    for name in ("log.csv", "direct.h5"):
        generate(comm, recipe, folder / name)
    prepare_file(comm, [folder / "log.csv"], ReadOptions(), folder / "prepared.h5")
    direct, prepared = (load_dataset(alone(), folder / name) for name in ("direct.h5", "prepared.h5"))
    assert contents(direct) == contents(prepared)
    np.testing.assert_equal(direct.pairs.arrays(), prepared.pairs.arrays())
    for part in ("rules", "counts"):
        assert direct.origin[part].items() <= prepared.origin[part].items()
