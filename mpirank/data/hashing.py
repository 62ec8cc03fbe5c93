"""Hashes of global indexes: chance and fingerprints that do not depend on the rank count."""

import numpy as np

from mpirank.arrow import text_buffers
from mpirank.comm.base import Comm
from mpirank.data.dataset import Dataset
from mpirank.data.share import Share

_STEP = 2**18


def scramble(key: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, a one-to-one map of uint64 in which nearby keys give unrelated results."""
    key = (key ^ key >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    key = (key ^ key >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return key ^ key >> np.uint64(31)


def stream(*keys: int) -> np.uint64:
    """A random state that depends on these numbers alone."""
    return np.random.SeedSequence(keys).generate_state(1, np.uint64)[0]


def random_keys(keys: np.ndarray, state: np.uint64) -> np.ndarray:
    """A random int64 for each int64 key; different keys never tie."""
    drawn = np.empty(len(keys), np.uint64)
    for start in range(0, len(keys), _STEP):
        drawn[start : start + _STEP] = scramble(keys[start : start + _STEP].view(np.uint64) + state)
    return drawn.view(np.int64)


def random_fractions(keys: np.ndarray, state: np.uint64) -> np.ndarray:
    """A random number from 0 to 1 for each int64 key."""
    return random_keys(keys, state) / 2**64 + 0.5


def _digest(comm: Comm, numbers: np.ndarray) -> int:
    """Collective. Of the array that the ranks' arrays make in rank order."""
    first, total = Share.of(comm, len(numbers)).start, 0
    for start in range(0, len(numbers), _STEP):
        part = numbers[start : start + _STEP].astype(np.uint64)
        places = np.arange(first + start, first + start + len(part), dtype=np.uint64)
        total += int(scramble(scramble(places + np.uint64(1)) + part).sum())
    return int(comm.add_up(np.array([total % 2**64], np.uint64))[0])


def fingerprint(comm: Comm, dataset: Dataset) -> str:
    """Collective. Differs, all but surely, between data sets with other ids, pairs or loaded values."""
    arrays = [dataset.pairs.counts(), dataset.pairs.items]
    if dataset.pairs.values is not None:
        arrays.append(dataset.pairs.values.view(np.uint32))
    for ids in (dataset.users, dataset.items):
        offsets, utf8 = text_buffers(ids.local)
        arrays += [np.diff(offsets), utf8[offsets[0] : offsets[-1]]]
    return f"{stream(*(_digest(comm, array) for array in arrays)):016x}"
