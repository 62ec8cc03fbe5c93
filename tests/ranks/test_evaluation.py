from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import pytrec_eval

import mpirank
from mpirank.arrow import texts_of
from mpirank.data import share
from mpirank.evaluation import given_lists
from mpirank.evaluation.given_lists import evaluate_lists
from mpirank.evaluation.list_files import GivenLists, ListRows, read_lists
from mpirank.ingest.assemble import sharing
from mpirank.ingest.formats import text_files
from mpirank.ingest.options import ReadOptions
from mpirank.query.ranker import Ranker
from mpirank.query.users import everyone
from tests.samples import all_rows, dataset_of, likes, uneven_rows

TREC_NAMES = {
    "precision": "P_{}",
    "recall": "recall_{}",
    "ndcg": "ndcg_cut_{}",
    "map": "map_cut_{}",
    "hit_rate": "success_{}",
}
TRAIN = likes(40, 30, 0.3)
TEST = likes(46, 34, 0.15, seed=1)  # with pairs that are in TRAIN too, and users and items that are not


def by_trec_eval(lists, relevant, k):
    run = {str(user): {str(item): -place for place, item in enumerate(lists[user][:k])} for user in relevant}
    judgements = {str(user): dict.fromkeys(map(str, items), 1) for user, items in relevant.items()}
    names = {ours: theirs.format(k) for ours, theirs in TREC_NAMES.items()} | {"mrr": "recip_rank"}
    results = pytrec_eval.RelevanceEvaluator(judgements, set(names.values())).evaluate(run).values()
    assert len(results) == len(relevant)
    figures = {ours: np.array([result[theirs] for result in results]) for ours, theirs in names.items()}
    figures["f1"] = (
        2
        * figures["precision"]
        * figures["recall"]
        / np.maximum(figures["precision"] + figures["recall"], 1e-99)
    )
    return {f"{name}@{k}": values.mean() for name, values in figures.items()}


def as_lists(comm, rows):
    columns = (texts_of([str(row[name]) for row in rows if comm.rank == 0]) for name in ("user", "item"))
    return GivenLists([ListRows(*columns)])


def test_metrics_equal_trec_eval_for_a_model_and_for_its_lists(comm, monkeypatch):
    monkeypatch.setattr(share, "_ENTRIES_A_BATCH", 400)
    model, ks = mpirank.SVD(factors=4).fit(uneven_rows(comm, TRAIN), comm=comm.mpi), [1, 5, 50]
    rows = all_rows(comm, model.recommend(range(46) if comm.rank == 0 else [], k=50))
    lists, relevant, seen = defaultdict(list), defaultdict(list), set(zip(*TRAIN.nonzero(), strict=True))
    for row in rows:
        lists[row["user"]].append(row["item"])
    for user, item in set(zip(*TEST.nonzero(), strict=True)) - seen:
        relevant[user].append(item)

    figures = model.evaluate(uneven_rows(comm, TEST), k=ks)
    of_lists = evaluate_lists(comm, as_lists(comm, rows), dataset_of(comm, TEST), ks, dataset_of(comm, TRAIN))
    for k in ks:
        expected = by_trec_eval(lists, relevant, k)
        expected[f"coverage@{k}"] = len({item for user in relevant for item in lists[user][:k]}) / 30
        assert {name: figures[name] for name in expected} == pytest.approx(expected)
        assert {name: of_lists[name] for name in expected} == pytest.approx(expected)
    known = by_trec_eval(lists, {user: items for user, items in relevant.items() if user < 40}, 5)
    assert figures["known_ndcg@5"] == pytest.approx(known["ndcg@5"])
    assert figures["users"] == len(relevant)
    assert figures["unknown_users"] == 6
    assert figures["unknown_item_pairs"] == TEST[:, 30:].nnz
    assert figures["seen_pairs_dropped"] == TEST[:40, :30].multiply(TRAIN).nnz > 0


def test_the_fixed_case(comm):
    test = np.zeros((2, 10))
    test[0, 0] = test[1, [1, 5, 6, 7, 8]] = 1
    rows = [{"user": user, "item": item} for user in (0, 1) for item in (0, 1, 2)]
    figures = evaluate_lists(comm, as_lists(comm, rows), dataset_of(comm, test), [3])
    expected = {"precision@3": 1 / 3, "recall@3": 0.6, "map@3": 0.55, "ndcg@3": 0.648041}
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_outside_lists_are_hit_by_items_that_training_lacked(comm):
    rows = [{"user": 0, "item": 2}]
    test, train = dataset_of(comm, np.array([[0, 0, 1]])), dataset_of(comm, np.array([[1, 1, 0]]))
    assert evaluate_lists(comm, as_lists(comm, rows), test, [1], train)["precision@1"] == 1


def test_meaningless_tests_are_refused(comm):
    model = mpirank.Popular().fit(uneven_rows(comm, TRAIN), comm=comm.mpi)
    with pytest.raises(mpirank.InputError, match="nothing new to score"):
        model.evaluate(uneven_rows(comm, TRAIN))
    with pytest.raises(mpirank.InputError, match="none of the test items"):
        model.evaluate(uneven_rows(comm, TEST.multiply(np.arange(34) >= 30).tocsr()))
    with pytest.raises(mpirank.InputError, match="same item twice"):
        evaluate_lists(comm, as_lists(comm, [{"user": 0, "item": 1}] * 2), dataset_of(comm, TEST), [3])


@pytest.fixture
def in_small_parts(monkeypatch):
    monkeypatch.setattr(sharing, "MIN_PART_BYTES", 1)
    monkeypatch.setattr(text_files, "BLOCK_BYTES", 900)
    monkeypatch.setattr(given_lists, "_ENTRIES_A_RUN", 100)


@pytest.mark.usefixtures("in_small_parts")
@pytest.mark.parametrize(
    ("name", "order"),
    [("a.csv", None), ("a.csv", "rank"), ("a.csv", "score"), ("a.parquet", "score"), ("a.csv.gz", None)],
)
def test_the_ranks_share_a_file_whose_lists_are_scattered(comm, folder, name, order):
    """Ranks and scores have ties. Users 46 and up are not tested, and nobody knows items 34 and up."""
    random = np.random.default_rng(0)
    users, items = np.divmod(random.permutation(50 * 40)[:700], 40)
    numbers = random.integers(1, 5, len(users))
    table = pa.table({"user": users, "item": items} | ({order: numbers} if order else {}))

    def write():
        if name.endswith("parquet"):
            return pq.write_table(table, folder / name, row_group_size=150)
        with pa.output_stream(folder / name) as file:
            return pa.csv.write_csv(table, file)

    comm.on_first(write)
    rows = list(zip(numbers, map(str, items), users, strict=True))
    if order:
        rows = sorted(rows, key=lambda row: row[0]) if order == "rank" else sorted(rows, reverse=True)
    lists, relevant = defaultdict(list), defaultdict(list)
    for _, item, user in rows:
        lists[user].append(int(item))
    for user, item in set(zip(*TEST.nonzero(), strict=True)) - set(zip(*TRAIN.nonzero(), strict=True)):
        relevant[user].append(item)

    given = read_lists(comm, folder / name, ReadOptions())
    batches = list(given.batches)
    counts = comm.allgather(sum(len(batch.users) for batch in batches))
    assert sum(counts) == 700
    assert name.endswith("gz") or max(counts) <= 700 / comm.size + 150
    assert max(comm.allgather(max((len(batch.users) for batch in batches), default=0))) <= (
        700 if name.endswith("parquet") else 200
    )
    figures = evaluate_lists(
        comm, given._replace(batches=batches), dataset_of(comm, TEST), [3, 30], dataset_of(comm, TRAIN)
    )
    for k in (3, 30):
        expected = by_trec_eval(lists, relevant, k)
        expected[f"coverage@{k}"] = (
            len({item for user in relevant for item in lists[user][:k] if item < 30}) / 30
        )
        assert {name: figures[name] for name in expected} == pytest.approx(expected, rel=1e-12)


@pytest.mark.usefixtures("in_small_parts")
@pytest.mark.parametrize(
    ("last", "message"),
    [("0,0,9", "same item twice"), ("0,1,first", "line 402: the rank"), ("0,1", "line 402")],
)
def test_a_fault_in_the_last_part_of_the_lists_is_told_on_every_rank(comm, folder, last, message):
    lines = ["user,item,rank", *(f"{row},0,1" for row in range(400)), last]
    comm.on_first(lambda: (folder / "lists.csv").write_text("\n".join(lines)))
    with pytest.raises(mpirank.InputError, match=message):
        mpirank.evaluate(folder / "lists.csv", uneven_rows(comm, TEST), k=1, comm=comm.mpi)


def test_another_spelling_is_found_in_every_batch_and_told_once(comm, caplog):
    caplog.set_level("INFO")
    batches = [ListRows(texts_of([f"{user}.0"]), texts_of([f"{user}"])) for user in range(3)]
    lists = GivenLists(batches if comm.rank == 0 else [])
    assert evaluate_lists(comm, lists, dataset_of(comm, np.eye(3)), [1])["precision@1"] == 1
    assert caplog.text.count("in another spelling") == (comm.rank == 0)


@pytest.mark.parametrize("estimator", [mpirank.SVD(factors=4), mpirank.Neighbors()], ids=["svd", "neighbors"])
def test_few_items_are_copied_to_every_rank_and_give_the_lists_of_the_ring(comm, estimator):
    model = estimator.fit(
        uneven_rows(comm, likes(4000 if isinstance(estimator, mpirank.Neighbors) else 100, 7, 0.4)),
        comm=comm.mpi,
    )._model
    asked, eligible = everyone(comm, model), model.seen.items.share.indexes() != 2
    ranker = Ranker(model, eligible)
    ((_, lists),) = ranker.lists(comm, asked, 3)
    group, items = ranker.items(comm)
    assert (group.size, items.local.to_pylist()) == (1, list("0123456"))
    by_ring = Ranker(model, eligible).by_taste(comm, asked.vectors, asked.seen, asked.seen, 3, False)
    np.testing.assert_array_equal(lists.indexes, by_ring.indexes)
    np.testing.assert_array_equal(lists.scores, by_ring.scores)
