"""The entries of the matrix that is factorised."""

import numpy as np

from mpirank.data import Pairs


def pmi(pairs: Pairs, item_totals: np.ndarray, shift: float) -> np.ndarray:
    """log(P(u, i) / (P(u) P(i))) - log(shift) for each pair, not clipped. Not collective.

    A pair counts by its value, or once where there are no values. `item_totals` covers all ranks' pairs.
    """
    return pmi_from(pairs, item_terms_of(item_totals, shift))


def item_terms_of(item_totals: np.ndarray, shift: float) -> np.ndarray:
    return np.float32(np.log(item_totals.sum() / shift)) - np.log(item_totals, dtype=np.float32)


def pmi_from(pairs: Pairs, item_terms: np.ndarray) -> np.ndarray:
    weights = np.empty(len(pairs), np.float32)
    for places, run in pairs.runs():
        part, counts = weights[places], run.counts()
        user_totals = counts if run.values is None else np.bincount(run.users(), run.values, run.user_count)
        user_terms = np.log(user_totals, where=counts > 0, out=np.zeros(len(counts))).astype(np.float32)
        np.subtract(item_terms.take(run.items), user_terms.repeat(counts), out=part)
        if run.values is not None:
            part += np.log(run.values)
    return weights
