"""How predictable some data is, which its shape does not tell.

A negative teaches most when it ranks about where an unseen like would. Above that, it often is one.
"""

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Dataset, Share
from mpirank.data.hashing import random_keys, stream
from mpirank.linalg.damped import damped
from mpirank.linalg.products import exercise_kernels
from mpirank.methods.bpr.start import DAMPING, rough_factors

_FACTORS, _ITERATIONS = 32, 2
_MOST_HELD, _FEWEST_HELD, _ONE_IN = 4000, 100, 10  # pairs
_RIVALS = 1024  # items
_HOLDING = 5  # the key of its random stream


def draws_to_beat_a_like(comm: Comm, dataset: Dataset, seed: int) -> float:
    """Collective. One item in so many outscores the median held-out pair, by a narrow SVD of the others.

    Where there is too little data to tell, 1.
    """
    pairs, share, of_pairs = dataset.pairs, dataset.items.share, Share.of(comm, len(dataset.pairs))
    stride = max(_ONE_IN, of_pairs.total // _MOST_HELD)
    runs = np.arange(of_pairs.total // stride)
    if len(runs) < _FEWEST_HELD:
        return 1
    held = runs * stride + random_keys(runs, stream(seed, _HOLDING)) % stride - of_pairs.start
    held = held[(held >= 0) & (held < len(pairs))]

    width, item_counts = min(_FACTORS, share.total), dataset.item_totals(comm)
    comm.compile_first(lambda: exercise_kernels(width))
    matrix = damped(comm, pairs, item_counts, DAMPING, left_out=held)
    users, _, items = rough_factors(matrix, share, width, _ITERATIONS, seed)
    items *= (item_counts[share.span, None] ** DAMPING).astype(np.float32)  # gives popularity its say again

    users = users[pairs.offsets.searchsorted(held, side="right") - 1, :width]
    liked = share.fetch(comm, items, pairs.items[held].astype(np.int64))
    rivals = share.fetch(comm, items, np.arange(0, share.total, -(-share.total // _RIVALS)))
    beaten = (users @ rivals.T >= np.einsum("ij,ij->i", users, liked)[:, None]).sum(axis=1)
    return len(rivals) / max(1, float(np.median(np.concatenate(comm.allgather(beaten)))))
