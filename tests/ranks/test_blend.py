"""A blend from shards of a log on MPI ranks, of which the first has none."""

import pyarrow as pa

import mpirank
from mpirank.comm.threads import alone
from mpirank.data.generator import generate
from mpirank.settings import LogRecipe
from tests.samples import all_rows, uneven_rows

RECIPE = LogRecipe(users=700, items=200, interactions=12_000, trends=0.7, repeats=0.3)


def test_the_lists_are_those_of_the_saved_model_and_beat_popularity(comm, folder):
    shard = uneven_rows(comm, pa.concat_tables(generate(alone(), RECIPE)))
    training, test = mpirank.split(shard, repeats=True, comm=comm.mpi)
    model = mpirank.Blend(repeats=True, epochs=10).fit(training, comm=comm.mpi)
    assert model.info()["verdict"].startswith("fitted")
    model.save(folder / "model.h5")
    assert all_rows(comm, model.recommend()) == mpirank.load(folder / "model.h5").recommend().to_pylist()
    popular = mpirank.Popular().fit(training, comm=comm.mpi)
    ours, theirs = (one.evaluate(test, repeats=True)["ndcg@10"] for one in (model, popular))
    assert ours > 1.3 * theirs
