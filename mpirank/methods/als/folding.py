"""Each new user's least-squares problem, solved on its own."""

from itertools import pairwise
from typing import Any

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs
from mpirank.methods.als.alternation import LEAST_REGULARIZATION, confidences_of
from mpirank.methods.folding import item_rows, runs_of

_ROWS_AT_A_TIME = 2**14


def _spectrum(comm: Comm, model: Model) -> tuple[np.ndarray, np.ndarray]:
    """Collective. The eigenvalues and eigenvectors of the items' Gram matrix."""
    if "spectrum" not in model.cache:
        vectors = model.item_vectors
        gram = np.zeros((vectors.shape[1], vectors.shape[1]))
        for start in range(0, len(vectors), _ROWS_AT_A_TIME):
            rows = vectors[start : start + _ROWS_AT_A_TIME].astype(float)
            gram += rows.T @ rows
        # Rounded, so that the order of the sum does not show.
        values, basis = np.linalg.eigh(comm.add_up(gram).astype(np.float32).astype(float))
        model.cache["spectrum"] = values.clip(0), basis
    return model.cache["spectrum"]


def _solve(items: np.ndarray, confidences: np.ndarray) -> np.ndarray:
    """(I + Y'(C - I)Y) x = Y'c, by the smaller of two systems."""
    weighted = items * (confidences - 1)[:, None]
    if len(items) < items.shape[1]:
        return np.linalg.solve(weighted @ items.T + np.eye(len(items)), confidences) @ items
    return np.linalg.solve(items.T @ weighted + np.eye(items.shape[1]), confidences @ items)


def solved_users(comm: Comm, model: Model, pairs: Pairs) -> np.ndarray:
    """Collective."""
    settings: Any = model.settings
    values, basis = _spectrum(comm, model)
    common, users = (
        max(settings.regularization, LEAST_REGULARIZATION),
        np.zeros((pairs.user_count, len(basis))),
    )
    pairs = Pairs(pairs.offsets, pairs.items, pairs.values if settings.use_values else None)
    for rows, _, run in runs_of(comm, pairs):
        table, places = item_rows(comm, model, model.item_vectors, run.items)
        confidences = confidences_of(run, settings.confidence).astype(float)
        for row, (start, stop) in enumerate(pairwise(run.offsets.tolist()), rows.start):
            if stop > start:
                own = confidences[start:stop]
                surcharge = (own - 1).sum() / len(model.seen.items) if settings.weighted_regularization else 0
                scales = (values + common * (1 + surcharge)) ** -0.5
                users[row] = basis @ (scales * _solve(table[places[start:stop]] @ basis * scales, own))
    return users.astype(np.float32)
