"""A model's scores of given pairs. Every function is collective."""

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs
from mpirank.jit.dots import row_dots
from mpirank.methods import METHODS
from mpirank.methods.folding import item_rows, runs_of
from mpirank.methods.trainer import SparseTerm
from mpirank.query.users import UNKNOWN_USER, QueryUsers


def popularity_of(model: Model) -> np.ndarray:
    """Not collective. What this rank's items score for an unknown user."""
    return model.item_arrays.get("recent", model.item_arrays["counts"])


def term_of(comm: Comm, model: Model, seen: Pairs, emphasis: np.ndarray | None = None) -> SparseTerm | None:
    method = METHODS[model.settings.method]
    term = method.trainer.sparse_term(comm, model, seen) if method.sparse else None
    return term if term is None or emphasis is None else term._replace(emphasis=emphasis)


def dots(comm: Comm, model: Model, vectors: np.ndarray, owned: np.ndarray, wanted: Pairs) -> np.ndarray:
    """For each wanted pair, its row of `vectors` times its item's row of an item array."""
    found = np.empty(len(wanted), np.float32)
    for rows, span, run in runs_of(comm, wanted):
        row_dots(vectors[rows], run.users(), *item_rows(comm, model, owned, run.items), found[span])
    return found


def graph_part(comm: Comm, model: Model, term: SparseTerm | None, seen: Pairs, wanted: Pairs) -> np.ndarray:
    if term is None or not model.has_graph:
        return np.zeros(len(wanted), np.float32)
    from mpirank.query.graph import graph_scores

    return term.scales[wanted.users()] * graph_scores(comm, model, seen, wanted, term.emphasis)


def own_part(gains: np.ndarray, seen: Pairs, wanted: Pairs) -> np.ndarray:
    """Not collective. From a gain for each seen pair, one for each wanted pair."""
    found, is_own = np.zeros(len(wanted), np.float32), seen.holds(keys := wanted.keys())
    found[is_own] = gains[seen.keys().searchsorted(keys[is_own])]
    return found


def pair_scores(
    comm: Comm,
    model: Model,
    vectors: np.ndarray,
    seen: Pairs,
    wanted: Pairs,
    emphasis: np.ndarray | None = None,
) -> np.ndarray:
    """For users with these vectors and seen items. A row of `wanted` may be in any order, and may repeat."""
    term = term_of(comm, model, seen, emphasis)
    scores = dots(comm, model, vectors, model.item_vectors, wanted)
    scores += graph_part(comm, model, term, seen, wanted)
    return scores if term is None or term.own is None else scores + own_part(term.own, seen, wanted)


def scores_for(comm: Comm, model: Model, asked: QueryUsers, wanted: Pairs) -> np.ndarray:
    """The scores that these users' lists would show, whether or not the model knows the users."""
    scores = pair_scores(comm, model, asked.vectors, asked.seen, wanted, asked.emphasis())
    unknown = (asked.sources == UNKNOWN_USER)[wanted.users()]
    scores[unknown] = model.seen.items.share.fetch(comm, popularity_of(model), wanted.items[unknown])
    return scores
