"""Scoring a model, or another tool's lists, on held-out pairs. Without `repeats`, only items new to a user count."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Model, Pairs
from mpirank.errors import InputError
from mpirank.evaluation.metrics import Means, per_user
from mpirank.query import users as who
from mpirank.query.ranker import Ranker
from mpirank.settings import check_number

Figures = dict[str, float]


class Judged(NamedTuple):
    """A batch of this rank's test users, each with a list."""

    listed: np.ndarray  # item indexes; -1 for nothing
    new: Pairs  # their test items that could have been listed
    relevant: np.ndarray  # how many test items each has, counting those that could not
    seen: np.ndarray  # how many items each had seen before
    known: np.ndarray  # whether each had a list of their own
    repeats: int  # test pairs dropped because they had been seen

    def hits(self) -> np.ndarray:
        return self.new.holds(np.arange(len(self.listed))[:, None] << 32 | self.listed) & (self.listed >= 0)


def checked_ks(ks: int | Iterable[int]) -> list[int]:
    given = list(ks) if isinstance(ks, Iterable) else [ks]
    if not given:
        raise InputError("k needs at least one cutoff")
    return sorted({check_number("k", k, int, 1, 2**31) for k in given})


def check_repeats(test: Dataset | None, repeats: bool) -> None:
    rule = test.origin.get("split") if test else None
    if repeats and rule and not rule.get("repeats"):
        raise InputError("this held-out data has new items only; for --repeats, split with --repeats")


def judge_lists(
    listed: np.ndarray,
    test: Pairs,
    item_indexes: np.ndarray,
    barred: Pairs,
    seen: np.ndarray,
    known: np.ndarray,
) -> Judged:
    """`item_indexes` takes the test set's items to the numbering of `listed` and `barred`."""
    listable = replace(test, values=None, times=None).renumbered(item_indexes)
    new = listable.without(barred)
    relevant = test.counts() - listable.counts() + new.counts()
    return Judged(listed, new, relevant, seen, known, len(listable) - len(new))


def judge(
    comm: Comm, model: Model, test: Dataset, k: int, history: Dataset | None = None, repeats: bool = False
) -> Iterator[Judged]:
    """Collective. The model's lists for this rank's share of the test users."""
    item_indexes = model.seen.items.find_all(comm, test.items)
    if (item_indexes < 0).all():
        raise InputError("the model knows none of the test items; check that the same columns were read")
    done = 0
    for batch, lists in Ranker(model).lists(
        comm, who.named(comm, model, test.users.local, history), k, repeats
    ):
        rows, done = test.pairs.rows(done, done + len(batch)), done + len(batch)
        yield judge_lists(
            lists.indexes,
            rows,
            item_indexes,
            batch.barred(repeats),
            batch.seen.counts(),
            batch.sources != who.UNKNOWN_USER,
        )


def summarise(comm: Comm, judged: Iterable[Judged], ks: Sequence[int], item_count: int) -> Figures:
    """Collective. Means over the users who have a new test item, with what was left out and why."""
    means, known_means, counts = Means(), Means(), Counter[str]()
    best_places = np.full(item_count + 1, ks[-1], np.int64)  # the last takes what is not in the catalogue
    for batch in judged:
        scored = batch.relevant > 0
        figures = per_user(batch.hits()[scored], batch.relevant[scored], ks)
        means.add(figures)
        known_means.add({f"known_{name}": values[batch.known[scored]] for name, values in figures.items()})
        listed = np.minimum(batch.listed[scored], item_count)
        np.minimum.at(best_places, listed.ravel(), np.tile(np.arange(listed.shape[1]), len(listed)))
        wanted = int(batch.relevant.sum())
        counts.update(users=int(scored.sum()), unknown_users=int((scored & ~batch.known).sum()))
        counts.update(
            test_pairs=wanted, seen_pairs_dropped=batch.repeats, unknown_item_pairs=wanted - len(batch.new)
        )
    totals = {name: comm.total(count) for name, count in counts.items()}
    if not totals["users"]:
        raise InputError(
            "every test pair is also in the training data, so there is nothing new to score; --repeats scores those"
        )

    results = means.finish(comm)
    summary = {name: mean for name, (mean, _) in results.items()}
    for k in ks:
        lists_with = comm.add_up((best_places[:-1] < k).astype(np.int32))
        summary[f"coverage@{k}"] = int(np.count_nonzero(lists_with)) / item_count
    known = {name: mean for name, (mean, _) in known_means.finish(comm).items()}
    return summary | totals | known | {f"ci95_{name}": width for name, (_, width) in results.items()}


def evaluate(
    comm: Comm,
    model: Model,
    test: Dataset,
    ks: Sequence[int],
    history: Dataset | None = None,
    repeats: bool = False,
) -> Figures:
    """Collective. `ks` is ascending. The figures are the same on every rank."""
    figures = summarise(comm, judge(comm, model, test, ks[-1], history, repeats), ks, len(model.seen.items))
    if history is None and figures["unknown_users"] == figures["users"]:
        comm.warn("the model knows no test user, so these are popularity's figures; is a history missing?")
    return figures
