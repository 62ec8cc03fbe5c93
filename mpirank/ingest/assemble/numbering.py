"""From each rank's own codes to sorted ids that are shared among the ranks: a sample sort."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import arrow_numbers, take
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Ids, Share
from mpirank.data.spellings import plainer, with_replaced
from mpirank.ingest.cells.arrays import flags, lengths, numbers, trimmed, words
from mpirank.ingest.cells.vocabulary import Vocabulary

EARLIER, ADDED = "earlier", "added"
_SAMPLES = 64  # from each rank


@dataclass(frozen=True)
class Numbering:
    ids: Ids
    indexes: np.ndarray  # the global index for each of this rank's codes that has a row
    row_counts: np.ndarray  # for each id of this rank's share, its rows on all the ranks


def number(comm: Comm, vocabulary: Vocabulary, piles: Sequence[str]) -> dict[str, Numbering]:
    """Collective. For each pile of rows, its own ids. They are sorted once for all."""
    vocabulary.finish()
    rows = {pile: vocabulary.row_counts(pile) for pile in piles}
    used = np.flatnonzero(sum(rows.values()))
    texts = trimmed(take(vocabulary.texts(), used))
    numeric, integer = comm.all(_are_plain_numbers(texts)), comm.all(vocabulary.integer)

    met, places = sorted_distinct(texts, numeric)
    route = Route(comm, _owners(comm, met, numeric))
    own, arrived = sorted_distinct(route.send(met), numeric) if comm.size > 1 else (met, np.arange(len(met)))

    def numbering(row_counts: np.ndarray) -> Numbering:
        sent = route.send(np.bincount(places, row_counts[used], len(met)).astype(np.int64))
        counts = np.bincount(arrived, sent, len(own)).astype(np.int64)
        kept = np.flatnonzero(counts)
        share, indexes = Share.of(comm, len(kept)), np.zeros(len(row_counts), np.int32)
        indexes[used] = route.reply((share.start - 1 + np.cumsum(counts > 0))[arrived])[places]
        local = own if len(kept) == len(own) else take(own, kept)
        return Numbering(Ids(local, share, numeric, integer), indexes, counts[kept])

    return {pile: numbering(row_counts) for pile, row_counts in rows.items()}


def spell_as_earlier(comm: Comm, vocabulary: Vocabulary) -> None:
    """Collective. An id of the pile ADDED that the pile EARLIER has only in another spelling becomes that id."""
    texts = trimmed(vocabulary.texts())
    odd, spellings = plainer(texts)
    # Matching loads numba, which takes longer than a small log does.
    if not comm.any(len(odd)) or (
        comm.size == 1 and len(with_replaced(texts, odd, spellings).unique()) == len(texts)
    ):
        return
    earlier, added = number(comm, vocabulary, [EARLIER, ADDED]).values()
    codes = np.flatnonzero(vocabulary.row_counts(ADDED))
    found = earlier.ids.find_all(comm, added.ids)[added.indexes[codes]]
    vocabulary.respell(codes[found >= 0], earlier.ids.texts(comm, found[found >= 0]))


def _are_plain_numbers(texts: pa.LargeStringArray) -> bool:
    if not flags(pc.ascii_is_decimal(texts)).all():
        return False
    return not (flags(pc.starts_with(texts, "0")) & (lengths(texts) > 1)).any()


def sorted_distinct(texts: pa.LargeStringArray, numeric: bool) -> tuple[pa.LargeStringArray, np.ndarray]:
    """The different texts in the order of `Ids`, and each text's place among them."""
    if len(texts) == 0:
        return texts, np.zeros(0, np.int64)
    if not numeric:
        order = _byte_order(texts)
    elif lengths(texts).max() <= 18:
        order = numbers(texts.cast(pa.int64())).argsort()
    else:
        keys = pa.Table.from_arrays([arrow_numbers(lengths(texts)), texts], ["length", "text"])
        order = numbers(pc.sort_indices(keys, [("length", "ascending"), ("text", "ascending")]))
    ordered = take(texts, order)
    first = np.append(True, flags(pc.not_equal(ordered[1:], ordered[:-1])))
    places = np.empty(len(texts), np.int64)
    places[order] = np.cumsum(first) - 1
    return ordered if first.all() else take(ordered, np.flatnonzero(first)), places


def _byte_order(texts: pa.LargeStringArray) -> np.ndarray:
    """numpy sorts by the first 8 bytes that can differ, several times as fast as Arrow, which breaks ties."""
    least, greatest = (text.encode() for text in pc.min_max(texts).as_py().values())
    common = bisect_left(range(len(least)), True, key=lambda at: least[: at + 1] != greatest[: at + 1])
    offsets, word_at = words(texts)
    sizes = np.diff(offsets) - common
    spare_bits = (8 * (8 - np.minimum(sizes, 8))).astype(np.uint64)
    keys = word_at[offsets[:-1] + common].byteswap() >> spare_bits << spare_bits
    order = keys.argsort()
    if sizes.max() > 8:
        same = np.diff(keys[order]) == 0
        tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
        order[tied] = order[tied][numbers(pc.array_sort_indices(take(texts, order[tied])))]
    return order


def _owners(comm: Comm, ordered: pa.LargeStringArray, numeric: bool) -> np.ndarray:
    """Collective. A rank for each sorted text, such that each rank gets a run of about equal length."""

    def key(place: int) -> tuple[int, str]:
        text = ordered[place].as_py()
        return len(text) * numeric, text  # code points sort as their UTF-8 bytes do

    step = len(ordered) // _SAMPLES + 1
    own = [(key(place), step) for place in range(0, len(ordered), step)]
    samples = sorted(sample for theirs in comm.allgather(own) for sample in theirs)
    if not own:
        return np.zeros(0, np.int64)
    weights = np.cumsum([weight for _, weight in samples])
    chosen = weights.searchsorted(weights[-1] * np.arange(1, comm.size) // comm.size, side="right")
    cuts = [bisect_left(range(len(ordered)), samples[place][0], key=key) for place in chosen]
    return np.repeat(np.arange(comm.size), np.diff([0, *cuts, len(ordered)]))
