"""Whether the kernels are vector code, and how near they run to the speed of the memory that they use."""

import re
from functools import partial

import numba
import numpy as np
from harness import Bench, matrix_of, row, seconds, table

from mpirank.data.blocks import BlockedPairs
from mpirank.data.item_blocks import ItemBlocks
from mpirank.ingest.assemble.matrices import pairs_of
from mpirank.jit.vectors import lanes_of, padded_zeros
from mpirank.linalg.products import _gather, _scatter
from mpirank.methods.bpr.sampler import Triplets
from mpirank.methods.bpr.update import Rates, put_hardest_first, update

CANDIDATES = 8


def _calls(matrix, factors: int) -> tuple[dict, np.ndarray]:
    """For each kernel its arguments and the item rows that a pair reads and writes; and the items' vectors."""
    pairs, item_blocks = pairs_of(matrix), ItemBlocks(matrix.getnnz(0), 1)
    users, items = (padded_zeros(rows, factors) for rows in matrix.shape)
    users[:], items[:], lanes = 0.1, 0.1, lanes_of(users)
    blocked = BlockedPairs(pairs, item_blocks, pairs.values)
    drawn = np.random.default_rng(0).integers(len(items), size=(len(pairs), CANDIDATES), dtype=np.uint32)
    triplets = Triplets(pairs.users().view(np.uint32), item_blocks.slots[pairs.items], drawn)
    plain = triplets._replace(candidates=drawn[:, :1].copy())
    product = (blocked[0], blocked.weights(0), items, users, lanes)
    calls = {
        "BPR step": (
            update,
            (users, items, lanes, plain, len(pairs), Rates(*np.float32([0.01, 0.01, 1, 1, 1]))),
            4,
        ),
        "hardest of 8": (put_hardest_first, (users, items, lanes, triplets, len(pairs)), CANDIDATES),
        "A X": (_gather, product, 1),
        "Aᵀ Y": (_scatter, product, 2),
    }
    return calls, items


def vector_code(bench: Bench) -> None:
    matrix = matrix_of(bench.prepared("100k"))
    table("Packed multiplications in each kernel's x86 assembly", "factors", *_calls(matrix, 1)[0])
    for factors in 10, 50, 64, 100, 256:
        counts = []
        for kernel, arguments, _ in _calls(matrix, factors)[0].values():
            (uncached := numba.njit(kernel.py_func))(*arguments)
            (assembly,) = uncached.inspect_asm().values()
            counts.append(len(re.findall(r"\bv(?:fn?m(?:add|sub)\d+|mul)ps\b", assembly)))
        row(factors, *counts)


def memory_limits(bench: Bench) -> None:
    """The limit is numpy updating the item vectors in place and in order; the kernels jump about in them."""
    table("GB/s of item vectors on one core, 64 factors", "data", "kernel", "GB/s", "in order", "share")
    for name in "4M", "20M, 1M items":
        matrix = matrix_of(bench.prepared(name))[:70_000]
        calls, items = _calls(matrix, 64)
        limit = (
            2 * items.nbytes / 1e9 / min(seconds(partial(np.multiply, items, 1, out=items)) for _ in range(9))
        )
        for label, (kernel, arguments, rows) in calls.items():
            rate = (
                rows
                * matrix.nnz
                * items[0].nbytes
                / 1e9
                / min(seconds(partial(kernel, *arguments)) for _ in range(3))
            )
            row(name, label, rate, limit, f"{rate / limit:.0%}")
