from collections import defaultdict

import numpy as np
import pytest
import pytrec_eval

import mpirank
from mpirank.arrow import texts_of
from mpirank.data import share
from mpirank.evaluation.given_lists import evaluate_lists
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


def as_columns(comm, rows):
    return [texts_of([str(row[name]) for row in rows if comm.rank == 0]) for name in ("user", "item")]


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
    of_lists = evaluate_lists(
        comm, *as_columns(comm, rows), dataset_of(comm, TEST), ks, dataset_of(comm, TRAIN)
    )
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
    figures = evaluate_lists(comm, *as_columns(comm, rows), dataset_of(comm, test), [3])
    expected = {"precision@3": 1 / 3, "recall@3": 0.6, "map@3": 0.55, "ndcg@3": 0.648041}
    assert {name: figures[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_outside_lists_are_hit_by_items_that_training_lacked(comm):
    rows = [{"user": 0, "item": 2}]
    test, train = dataset_of(comm, np.array([[0, 0, 1]])), dataset_of(comm, np.array([[1, 1, 0]]))
    assert evaluate_lists(comm, *as_columns(comm, rows), test, [1], train)["precision@1"] == 1


def test_meaningless_tests_are_refused(comm):
    model = mpirank.Popular().fit(uneven_rows(comm, TRAIN), comm=comm.mpi)
    with pytest.raises(mpirank.InputError, match="nothing new to score"):
        model.evaluate(uneven_rows(comm, TRAIN))
    with pytest.raises(mpirank.InputError, match="none of the test items"):
        model.evaluate(uneven_rows(comm, TEST.multiply(np.arange(34) >= 30).tocsr()))
    with pytest.raises(mpirank.InputError, match="same item twice"):
        evaluate_lists(comm, *as_columns(comm, [{"user": 0, "item": 1}] * 2), dataset_of(comm, TEST), [3])
