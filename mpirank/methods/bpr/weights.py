"""How much each pair counts, where its value is used."""

import numpy as np

from mpirank.data import Pairs

_HEAVIEST = 4  # a longer step would overshoot
_STEP = 2**12  # users at a time, so that no temporary is as long as the pairs


def weights_of(pairs: Pairs) -> np.ndarray | None:
    """log(1 + value / the geometric mean of its user's values), scaled to a mean of 1 for each user.

    So the values' unit does not matter, and one huge count does not drown a user's other pairs. Not collective.
    """
    if pairs.values is None:
        return None
    weights = np.empty(len(pairs), np.float32)
    for start in range(0, pairs.user_count, _STEP):
        run = pairs.rows(start, min(start + _STEP, pairs.user_count))
        users, counts = run.users(), run.counts()
        logs = np.log(np.maximum(run.values_or_ones(), np.finfo(np.float32).tiny), dtype=np.float64)
        softened = np.logaddexp(0, logs - np.bincount(users, logs)[users] / counts[users])
        scaled = softened * counts[users] / np.bincount(users, softened)[users]
        weights[pairs.offsets[start] :][: len(run)] = np.minimum(scaled, _HEAVIEST)
    return weights
