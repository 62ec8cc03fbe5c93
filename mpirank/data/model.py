"""The one model that serves every query, whichever method trained it: a score is a dot product."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset
from mpirank.settings import Settings


@dataclass(frozen=True)
class Model:
    """Each array has a row for each user, or each item, of this rank's share of `seen`."""

    settings: Settings  # with every default resolved
    seen: Dataset
    user_vectors: np.ndarray  # float32
    item_vectors: np.ndarray  # float32
    item_counts: np.ndarray  # float32: the popularity list ranks by these
    facts: dict[str, Any]  # what training measured; fit for JSON

    def part(self, comm: Comm) -> Self:
        """Collective. A view of this rank's share, from a model that is whole."""
        seen = self.seen.part(comm)
        return replace(
            self,
            seen=seen,
            user_vectors=self.user_vectors[seen.users.share.span],
            item_vectors=self.item_vectors[seen.items.share.span],
            item_counts=self.item_counts[seen.items.share.span],
        )
