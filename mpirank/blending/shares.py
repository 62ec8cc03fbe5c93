"""Taking a blend's scores apart again, into what each signal gave."""

from collections import defaultdict

import numpy as np

from mpirank.blending.signals import BPR, POPULARITY, SVD, TRENDS, graph_in, own_gains, popularity, stored
from mpirank.comm.base import Comm
from mpirank.data import Model, Pairs
from mpirank.query.scores import dots, own_part
from mpirank.query.topk import lengths_of


def shares_of(
    comm: Comm, model: Model, vectors: np.ndarray, seen: Pairs, wanted: Pairs, graph: np.ndarray
) -> dict[str, np.ndarray]:
    """Collective. As `Trainer.score_parts`. A dropped signal gives zeros."""
    arrays, weights = model.item_arrays, defaultdict(float, model.facts["weights"])
    width = arrays["bpr"].shape[1] if "bpr" in arrays else 0
    found = {name: graph} if (name := graph_in(weights)) else {}

    def of_items(column: np.ndarray) -> np.ndarray:
        return model.seen.items.share.fetch(comm, column, wanted.items)

    def of_columns(start: int, stop: int) -> np.ndarray:
        only = np.zeros_like(vectors)
        only[:, start:stop] = vectors[:, start:stop]
        return dots(comm, model, only, model.item_vectors, wanted)

    if width:
        if "bpr lengths" not in model.cache:
            model.cache["bpr lengths"] = np.maximum(lengths_of(arrays["bpr"]), 1e-15)
        plain = dots(comm, model, vectors[:, :width].copy(), arrays["bpr"], wanted)
        found[BPR[0]] = weights[BPR[0]] * plain
        found[BPR[1]] = weights[BPR[1]] * plain / of_items(model.cache["bpr lengths"])
    if "smoothed_lengths" in arrays:
        rest = of_columns(0, width) - found[BPR[0]] - found[BPR[1]]
        scales = weights[BPR[2]] + weights[BPR[3]] / of_items(arrays["smoothed_lengths"]).astype(float)
        found[BPR[2]] = rest * np.divide(
            weights[BPR[2]], scales, out=np.zeros_like(scales), where=scales != 0
        )
        found[BPR[3]] = rest - found[BPR[2]]
    found[SVD] = of_columns(width, -1)
    found[POPULARITY] = weights[POPULARITY] * popularity(of_items(arrays["counts"]))
    found |= {name: weights[name] * of_items(arrays[stored(name)]) for name in TRENDS if weights[name]}
    if model.has_repeats:
        found |= {name: own_part(gains, seen, wanted) for name, gains in own_gains(comm, model, seen).items()}
    return {name: found.get(name, np.zeros_like(graph)) for name in model.facts["weights"]}
