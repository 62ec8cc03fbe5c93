"""Going through a rank's pairs in order, so that no temporary is as long as the pairs or the users."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from mpirank.data import Pairs

_PAIRS_A_RUN = 2**16


def runs_of(pairs: Pairs) -> Iterator[tuple[slice, Pairs]]:
    """At least one run of whole rows, each with the places of its pairs."""
    cuts = pairs.offsets.searchsorted(np.arange(_PAIRS_A_RUN, len(pairs), _PAIRS_A_RUN))
    for start, stop in pairwise([0, *cuts, pairs.user_count]):
        yield slice(pairs.offsets[start], pairs.offsets[stop]), pairs.rows(start, stop)
