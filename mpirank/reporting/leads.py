"""Which model is ahead, and whether by more than the noise. Models are compared user by user."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mpirank.comm.base import Comm
from mpirank.evaluation.metrics import Means
from mpirank.reporting.quality import Quality

FEWEST_USERS = 30  # with fewer, a normal interval is too narrow


class Lead(NamedTuple):
    """Of the model with the highest mean, over the rival that it is least sure to beat."""

    leader: int
    rival: int
    gain: float
    noise: float  # half of the gain's 95% confidence interval

    @property
    def is_clear(self) -> bool:
        return self.gain > self.noise


def leads(comm: Comm, qualities: Sequence[Quality]) -> dict[str, Lead]:
    """Collective. By metric; none if there is one model, or if two have too few users in common."""
    found = {}
    for metric in qualities[0].per_user:
        leader = int(np.argmax([quality.figures[metric] for quality in qualities]))
        rivals = [place for place in range(len(qualities)) if place != leader]
        ours, means = qualities[leader].per_user[metric], Means()
        for rival in rivals:
            gains = (ours - qualities[rival].per_user[metric]).astype(np.float64)
            gains = gains[~np.isnan(gains)]
            if comm.total(len(gains)) < FEWEST_USERS:
                return {}
            means.add({str(rival): gains})
        if rivals:
            over = (Lead(leader, int(rival), *gain) for rival, gain in means.finish(comm).items())
            found[metric] = min(over, key=lambda lead: lead.gain - lead.noise)
    return found
