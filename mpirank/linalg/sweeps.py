"""One sweep over a block's pairs: the kernels of the sparse products. Nothing here communicates.

With `probes` of None, a pair's entry is its weight. Otherwise it is the pair's pull in a weighted least-squares
fit: weight * target - (weight - 1) * score, where the score is the dot product of the pair's two vectors.
"""

from typing import Any

import numpy as np

from mpirank.data.blocks import Block
from mpirank.jit.compiling import inlined, kernel
from mpirank.jit.vectors import Lanes, dot, load, prefetch_row, store

_AHEAD = 12


@inlined
def _ahead(positions: np.ndarray, pair: Any) -> Any:
    return positions[np.uint32(min(pair + _AHEAD, len(positions) - 1))]


@inlined
def _pull(weight: Any, target: Any, score: Any) -> Any:
    return weight * target - (weight - np.float32(1)) * score


@kernel
def gather(
    block: Block,
    weights: np.ndarray,
    item_side: np.ndarray,
    totals: np.ndarray,
    lanes: Lanes,
    probes: Any,
    target: Any,
) -> None:
    """To each user's total, add their items' vectors times the entries. `probes` are the users' vectors."""
    users, starts, positions, _ = block
    for entry in range(len(users) - 1):
        total: Any = load(totals, users[entry], lanes)
        if probes is not None:
            user = load(probes, users[entry], lanes)
        for pair in range(starts[entry], starts[entry + 1]):
            prefetch_row(item_side, _ahead(positions, pair), lanes)
            item, value = load(item_side, positions[pair], lanes), weights[pair]
            if probes is not None:
                value = _pull(value, target, dot(user, item))
            total = total + value * item
        store(totals, users[entry], total)


@kernel
def scatter(
    block: Block,
    weights: np.ndarray,
    user_side: np.ndarray,
    totals: np.ndarray,
    lanes: Lanes,
    probes: Any,
    target: Any,
) -> float:
    """To each item's total, add its users' vectors times the entries. `probes` are the items' vectors.

    With those, it gives the sum of the scores times the weights.
    """
    users, starts, positions, _ = block
    scores = 0.0
    for entry in range(len(users) - 1):
        user = load(user_side, users[entry], lanes)
        for pair in range(starts[entry], starts[entry + 1]):
            prefetch_row(totals, _ahead(positions, pair), lanes)
            value = weights[pair]
            if probes is not None:
                prefetch_row(probes, _ahead(positions, pair), lanes)
                score = dot(user, load(probes, positions[pair], lanes))
                scores += value * score
                value = _pull(value, target, score)
            store(totals, positions[pair], load(totals, positions[pair], lanes) + value * user)
    return scores


@kernel
def square_scores(
    block: Block,
    weights: np.ndarray,
    user_side: np.ndarray,
    item_side: np.ndarray,
    lanes: Lanes,
    totals: np.ndarray,
    by_item: bool,
) -> None:
    """To a number for each user, or for each item, add (weight - 1) * score ** 2 of its pairs."""
    users, starts, positions, _ = block
    for entry in range(len(users) - 1):
        user, total = load(user_side, users[entry], lanes), np.float32(0)
        for pair in range(starts[entry], starts[entry + 1]):
            prefetch_row(item_side, _ahead(positions, pair), lanes)
            score = dot(user, load(item_side, positions[pair], lanes))
            term = (weights[pair] - np.float32(1)) * score * score
            if by_item:
                totals[positions[pair]] += term
            else:
                total += term
        if not by_item:
            totals[users[entry]] += total
