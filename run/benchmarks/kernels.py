"""Whether the kernels are vector code, and how near they run to the limits of the memory and the multipliers."""

import re
import time
from functools import partial

import numba
import numpy as np
from harness import Bench, matrix_of, row, seconds, table
from threadpoolctl import threadpool_limits

from mpirank.comm.threads import alone
from mpirank.data.blocks import BlockedPairs
from mpirank.data.hashing import stream
from mpirank.data.item_blocks import ItemBlocks
from mpirank.ingest.assemble.matrices import pairs_of
from mpirank.jit.vectors import lanes_of, padded_zeros
from mpirank.linalg.products import RingMatrix
from mpirank.methods.bpr.hardest import begin, harden, make_search
from mpirank.methods.bpr.sampler import Stop, Triplets, draw_triplets, make_buffers, plan_visits
from mpirank.methods.bpr.update import Rates, update

RATES = Rates(*np.float32([0.01, 0.01, 1, 1, 1]))


def _vectors(rows: int, factors: int) -> np.ndarray:
    vectors = padded_zeros(rows, factors)
    vectors[:, :factors] = np.random.default_rng(rows).standard_normal((rows, factors), np.float32) / 10
    return vectors


def _search_kernel():
    """Compiled anew, since a kernel from the cache has no assembly to show."""
    return numba.njit(_nrt=False, error_model="numpy")(harden.py_func)


def _epoch(matrix, factors: int, negatives: int, search_kernel, step_kernel) -> np.ndarray:
    """The seconds that an epoch on one rank spends drawing, searching and stepping."""
    pairs, item_blocks = pairs_of(matrix), ItemBlocks(matrix.getnnz(0), 2)
    blocked, size = BlockedPairs(pairs, item_blocks), item_blocks.size
    users, held = _vectors(pairs.user_count, factors), _vectors(2 * size, factors)
    stop = Stop(blocked[0], blocked[1], blocked.weights(0), blocked.weights(1), size, True)
    (triplets, scratch), lanes = make_buffers(size, pairs.counts().max()), lanes_of(users)
    begin(search := make_search(negatives, size, users.shape[1], len(triplets.users)), stop, stream(0))
    visits, spent = np.empty((pairs.user_count, 5), np.uint32), np.zeros(3)
    visits = visits[: plan_visits(stop, np.uint32([[0, pairs.user_count]]), scratch, visits)]
    while len(visits):
        marks = [time.perf_counter()]
        used, count = draw_triplets(stop, visits, scratch, triplets)
        marks.append(time.perf_counter())
        search_kernel(
            search, stop, users, held, lanes, visits[:used], triplets.negatives[:count], scratch.state
        )
        marks.append(time.perf_counter())
        step_kernel(users, held, lanes, triplets, count, RATES)
        visits, spent = visits[used:], spent + np.diff([*marks, time.perf_counter()])
    return spent


def vector_code(bench: Bench) -> None:
    matrix = matrix_of(bench.prepared("100k"))
    table("Packed multiplications in the x86 assembly", "factors", "BPR step", "hard negatives, 8 bits")
    for factors in 10, 64, 100, 256:
        search, step = _search_kernel(), numba.njit(update.py_func)
        _epoch(matrix, factors, 8, search, step)
        patterns = (step, r"\bv(?:fn?m(?:add|sub)\d+|mul)ps\b"), (search, r"\bvp(?:dpbusd|maddubsw)\b")
        row(factors, *(len(re.findall(pattern, *one.inspect_asm().values())) for one, pattern in patterns))


def hard_negatives(bench: Bench) -> None:
    """A score is 2 operations a factor. The yardstick is numpy's product of float32 matrices that fit in cache."""
    parts = ["draw", "search", "step", "search, Gop/s", "matrix product, Gop/s"]
    table("Nanoseconds a triplet on one core", "data", "factors", "negatives", *parts)
    search, cases = _search_kernel(), [("MovieLens-1M", 64, 12), ("Gowalla", 128, 86), ("4M", 64, 160)]
    for name, factors, negatives in cases:
        matrix = matrix_of(bench.prepared(name))
        spent = np.min([_epoch(matrix, factors, negatives, search, update) for _ in range(4)], axis=0)
        side, out = _vectors(512, factors), np.empty((512, 512), np.float32)
        with threadpool_limits(1):
            product = min(seconds(partial(np.matmul, side, side.T.copy(), out=out)) for _ in range(200))
        rates = 2 * factors / 1e9 * np.array([negatives * matrix.nnz / spent[1], out.size / product])
        row(name, factors, negatives, *(spent / matrix.nnz * 1e9), *rates)


def memory_limits(bench: Bench) -> None:
    """The limit is numpy updating the item vectors in place and in order; the kernels jump about in them."""
    table("GB/s of item vectors on one core, 64 factors", "data", "kernel", "GB/s", "in order", "share")
    for name in "4M", "20M, 1M items":
        matrix = matrix_of(bench.prepared(name))[:70_000]
        pairs, (users, items) = pairs_of(matrix), (_vectors(rows, 64) for rows in matrix.shape)
        ring = RingMatrix(alone(), pairs, ones := np.ones(len(pairs), np.float32), matrix.getnnz(0))
        drawn = np.random.default_rng(0).integers(len(items), size=len(pairs), dtype=np.uint32)
        triplets = Triplets(pairs.users().view(np.uint32), ring.item_blocks.slots[pairs.items], drawn, ones)
        calls = {  # with the item rows that a pair reads and writes
            "BPR step": (partial(update, users, items, lanes_of(users), triplets, len(pairs), RATES), 4),
            "A X": (partial(ring.times, items, ring.user_side(64)), 1),
            "Aᵀ Y": (partial(ring.transposed_times, users, ring.item_side(64)), 2),
        }
        in_order = min(seconds(partial(np.multiply, items, 1, out=items)) for _ in range(9))
        limit = 2 * items.nbytes / 1e9 / in_order
        for label, (call, rows) in calls.items():
            rate = rows * len(pairs) * items[0].nbytes / 1e9 / min(seconds(call) for _ in range(3))
            row(name, label, rate, limit, f"{rate / limit:.0%}")
