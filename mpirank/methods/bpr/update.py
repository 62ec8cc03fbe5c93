"""The BPR step, on a batch of triplets."""

import math
from typing import Any, NamedTuple

import numpy as np

from mpirank.jit.compiling import inlined, kernel
from mpirank.jit.vectors import Lanes, dot, load, prefetch_row, store
from mpirank.methods.bpr.sampler import Triplets

# A user's steps each wait for the one before. Working through several parts of the batch in turn gives the
# CPU independent steps to overlap.
STRANDS = 4
_AHEAD = 4
_LOSS_EVERY = 16  # a logarithm costs more than a step, so the loss is that of a sample

_MARGIN_LIMIT, _STEPS_A_UNIT = np.float32(16), np.float32(32)
_MARGINS = np.arange(2 * _MARGIN_LIMIT * _STEPS_A_UNIT + 2) / _STEPS_A_UNIT - _MARGIN_LIMIT
_PULLS = (1 / (1 + np.exp(_MARGINS))).astype(np.float32)


class Rates(NamedTuple):
    """Step sizes, and what is left of each vector after its regulariser has shrunk it."""

    user_step: np.float32
    item_step: np.float32  # 0 freezes the items
    user_kept: np.float32
    positive_kept: np.float32
    negative_kept: np.float32


@inlined
def _pull(margin: Any) -> Any:
    """1 - sigmoid(margin), to within 2e-5. NaN counts as the lower limit, so it cannot leave the table."""
    margin = margin if margin > -_MARGIN_LIMIT else -_MARGIN_LIMIT
    margin = margin if margin < _MARGIN_LIMIT else _MARGIN_LIMIT
    place = (margin + _MARGIN_LIMIT) * _STEPS_A_UNIT
    whole = np.floor(place)
    entry = np.uint32(np.int32(place))
    return _PULLS[entry] + (place - whole) * (_PULLS[entry + np.uint32(1)] - _PULLS[entry])


@kernel
def update(
    user_vectors: np.ndarray,
    item_vectors: np.ndarray,
    lanes: Lanes,
    triplets: Triplets,
    count: int,
    rates: Rates,
) -> tuple[float, int]:
    """Train on the first `count` triplets, one step after another.

    With a strand's length L = ceil(count / STRANDS), the order is 0, L, 2L, ..., 1, L + 1, 2L + 1, ...
    Gives the summed loss of a sample of them, and the sample's size.
    """
    users, positives, negatives, weights = triplets
    length = -(-count // STRANDS)
    loss, sampled = 0.0, 0
    for turn in range(length):
        for index in range(turn, count, length):
            triplet, ahead = np.uint32(index), np.uint32(min(index + _AHEAD, count - 1))
            prefetch_row(user_vectors, users[ahead], lanes)
            prefetch_row(item_vectors, positives[ahead], lanes)
            prefetch_row(item_vectors, negatives[ahead], lanes)

            user_row, positive_row, negative_row = users[triplet], positives[triplet], negatives[triplet]
            user = load(user_vectors, user_row, lanes)
            positive, negative = (
                load(item_vectors, positive_row, lanes),
                load(item_vectors, negative_row, lanes),
            )
            difference = positive - negative
            margin = dot(user, difference)
            pull = weights[triplet] * _pull(margin)
            store(user_vectors, user_row, rates.user_kept * user + pull * rates.user_step * difference)
            push = pull * rates.item_step * user
            store(item_vectors, positive_row, rates.positive_kept * positive + push)
            store(item_vectors, negative_row, rates.negative_kept * negative - push)
        if turn % (_LOSS_EVERY // STRANDS) == 0:
            loss += (0.0 if margin > 0 else -margin) + math.log1p(math.exp(-abs(margin)))
            sampled += 1
    return loss, sampled
