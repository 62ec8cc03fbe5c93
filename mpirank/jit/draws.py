"""Random draws that are cheap enough for inner loops. The state is one 64-bit number."""

from statistics import NormalDist
from typing import Any

import numpy as np

from mpirank.jit.compiling import inlined, kernel

_QUANTILE_BITS = 12
_NORMAL_QUANTILES = np.array(
    [NormalDist().inv_cdf((step + 0.5) / 2**_QUANTILE_BITS) for step in range(2**_QUANTILE_BITS)], np.float32
)


@inlined
def advance(state: Any) -> Any:
    """Knuth's 64-bit congruential step. Only the high bits of a state are fit for use."""
    return state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)


@inlined
def mixed(number: Any) -> Any:
    """A state for a uint64, unrelated to those of its neighbours."""
    state = advance(number)
    return advance(state ^ state >> np.uint64(32))


@inlined
def below(state: Any, limit: Any) -> Any:
    """A whole number from 0 up to a limit of at most 2**32."""
    return np.uint32((state >> np.uint64(32)) * np.uint64(limit) >> np.uint64(32))


@kernel
def _fill_normal(matrix: np.ndarray, columns: int, states: np.ndarray, table: np.ndarray) -> None:
    for row in range(len(states)):
        state = states[row]
        for column in range(columns):
            state = advance(state)
            matrix[row, column] = table[state >> np.uint64(64 - _QUANTILE_BITS)]


def fill_normal(matrix: np.ndarray, columns: int, keys: np.ndarray, scale: float = 1) -> None:
    """Fill the first columns of one row for each key, a random int64 on which alone that row depends."""
    _fill_normal(matrix, columns, keys.view(np.uint64), _NORMAL_QUANTILES * np.float32(scale))
