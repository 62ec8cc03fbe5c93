"""From each rank's own codes to sorted ids that are shared among the ranks: a sample sort, in bounded rounds.

The ids are cut into buckets, in order. A rank owns a run of buckets, and sorts one of them in each round.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import arrow_numbers, take
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Ids, Share
from mpirank.data.spellings import plainer, with_replaced
from mpirank.ingest.assemble.growing import GrowingArray, GrowingTexts
from mpirank.ingest.assemble.met_ids import SHEET_SHARE, MetIds, as_columns, as_texts, weights_before
from mpirank.ingest.cells.arrays import flags, joined, lengths, numbers, words

EARLIER, ADDED = "earlier", "added"
_SAMPLES_A_BUCKET, _FEWEST_SAMPLES = 64, 2048

_Key = tuple[int, str]


@dataclass(frozen=True)
class Numbering:
    ids: Ids
    row_counts: np.ndarray  # for each id of this rank's share, its rows on all the ranks
    indexes: Callable[[int], np.ndarray]  # of a sheet: the global index for each of its codes that has a row
    volumes: list[range]

    def indexes_of_volume(self, volume: int) -> np.ndarray:
        return np.concatenate([self.indexes(sheet) for sheet in self.volumes[volume]])


def number(comm: Comm, met: MetIds, piles: Sequence[str]) -> dict[str, Numbering]:
    """Collective. For each pile of rows, its own ids. They are sorted once for all."""
    return _Sort(comm, met, piles).numberings()


class _Sort:
    """Making one, and `numberings`, are collective."""

    def __init__(self, comm: Comm, met: MetIds, piles: Sequence[str]) -> None:
        self._comm, self._met, self._piles, self._store = comm, met, piles, met.store
        self._name = (met.vocabulary.role, *piles)  # for its own piles in the store
        self._sheets, weights = range(len(met.sheets)), [sheet.weight for sheet in met.sheets]
        self._rounds = (
            comm.largest(math.ceil(sum(weights) / max(met.store.limit * SHEET_SHARE, *weights))) or 1
        )
        with comm.together():
            numeric = all(_are_plain_numbers(self._used(sheet)[0]) for sheet in self._sheets)
        self._numeric, self._integer = comm.all(numeric), comm.all(met.vocabulary.integer)
        splitters = self._splitters(comm.total(sum(weights)))
        with comm.together():
            self._cuts = [self._deal(sheet, splitters) for sheet in self._sheets]

    def _used(self, sheet: int) -> tuple[pa.LargeStringArray, np.ndarray, dict[str, np.ndarray]]:
        """The texts of a sheet that have rows, which they are, and all its counts of rows by pile."""
        texts, rows = (
            self._met.texts(sheet),
            {pile: self._met.row_counts(pile, sheet) for pile in self._piles},
        )
        used = np.flatnonzero(sum(rows.values()))
        return texts if len(used) == len(texts) else take(texts, used), used, rows

    def _key(self, text: pa.Scalar) -> _Key:
        plain = text.as_py()
        return len(plain) * self._numeric, plain  # code points sort as their UTF-8 bytes do

    def _splitters(self, total_weight: int) -> list[_Key]:
        """Collective. Where each bucket but the first begins, so that they weigh about the same."""
        buckets, own = self._comm.size * self._rounds, []
        if buckets == 1:
            return []
        step = total_weight // max(_FEWEST_SAMPLES, _SAMPLES_A_BUCKET * buckets) + 1
        with self._comm.together():
            for sheet in self._sheets:
                before = weights_before(texts := self._used(sheet)[0])
                # Off the beat, which the order of a log's ids might share.
                marks = np.arange(0, before[-1], step)
                marks += np.random.default_rng([self._comm.rank, sheet]).integers(step, size=len(marks))
                places = before.searchsorted(marks[marks < before[-1]], side="right") - 1
                own += list(map(self._key, take(texts, places)))
        samples = sorted(sample for theirs in self._comm.allgather(own) for sample in theirs) or [(0, "")]
        return [samples[len(samples) * bucket // buckets] for bucket in range(1, buckets)]

    def _deal(self, sheet: int, splitters: list[_Key]) -> np.ndarray:
        """Sort a sheet and store a piece of it for each round. Gives where its buckets begin and end."""
        texts, used, rows = self._used(sheet)
        texts, places = sorted_distinct(texts, self._numeric)
        counts = {pile: np.bincount(places, rows[pile][used], len(texts)).astype(np.int64) for pile in rows}
        place_of_code = np.full(len(rows[self._piles[0]]), len(texts), np.int32)
        place_of_code[used] = places
        self._store.put((self._name, "places", sheet), {"places": place_of_code})
        cuts = np.array([0, *(bisect_left(texts, key, key=self._key) for key in splitters), len(texts)])
        for turn in range(self._rounds):
            chosen, owners = self._piece(cuts, turn)
            piece = as_columns(texts if len(chosen) == len(texts) else take(texts, chosen))
            piece |= {pile: counts[pile][chosen] for pile in counts} | {"owners": owners}
            self._store.put((self._name, "round", turn), piece)
        return cuts

    def _piece(self, cuts: np.ndarray, turn: int) -> tuple[np.ndarray, np.ndarray]:
        """The places in a sorted sheet that belong to a round, and the rank that each goes to."""
        starts, sizes = cuts[turn : -1 : self._rounds], np.diff(cuts)[turn :: self._rounds]
        places = np.arange(sizes.sum()) + np.repeat(starts + sizes - sizes.cumsum(), sizes)
        return places, np.arange(len(sizes), dtype=np.min_scalar_type(len(sizes))).repeat(sizes)

    def numberings(self) -> dict[str, Numbering]:
        texts = {pile: GrowingTexts(self._store) for pile in self._piles}
        counts = {pile: GrowingArray(self._store, np.zeros(0, np.int64)) for pile in self._piles}
        for turn in range(self._rounds):
            self._sort_round(turn, texts, counts)
            pa.default_memory_pool().release_unused()
        shares = {pile: Share.of(self._comm, counts[pile].length) for pile in self._piles}
        with self._comm.together():
            return {
                pile: Numbering(
                    Ids(texts[pile].whole(), share, self._numeric, self._integer),
                    counts[pile].whole(),
                    partial(self._indexes, pile, share),
                    self._met.volumes,
                )
                for pile, share in shares.items()
            }

    def _sort_round(self, turn: int, texts: dict[str, GrowingTexts], counts: dict[str, GrowingArray]) -> None:
        """Collective. Add a bucket to this rank's ids, and store for each sheet the places that its ids got."""
        comm = self._comm
        with comm.together():
            pieces = list(self._store.take((self._name, "round", turn)))
        ends = np.cumsum([len(piece["owners"]) for piece in pieces])
        own = pa.concat_arrays(list(map(as_texts, pieces)))
        rows = joined(pieces)
        route = Route(comm, rows["owners"])
        own = route.send(own)
        is_sorted = comm.size == len(pieces) == 1
        own, arrived = (own, np.arange(len(own))) if is_sorted else sorted_distinct(own, self._numeric)
        for pile in self._piles:
            totals = np.bincount(arrived, route.send(rows[pile]), len(own)).astype(np.int64)
            kept = np.flatnonzero(totals)
            places = route.reply((counts[pile].length - 1 + np.cumsum(totals > 0))[arrived])
            with comm.together():
                texts[pile].append(own if len(kept) == len(own) else take(own, kept))
                counts[pile].append(totals[kept])
                for sheet, part in enumerate(np.split(places, ends[:-1])):
                    self._store.put((self._name, pile, sheet), {"places": part.astype(np.int32)})

    def _indexes(self, pile: str, share: Share, sheet: int) -> np.ndarray:
        cuts = self._cuts[sheet]
        indexes = np.zeros(cuts[-1] + 1, np.int32)
        for turn, reply in enumerate(self._store.look((self._name, pile, sheet))):
            chosen, owners = self._piece(cuts, turn)
            indexes[chosen] = reply["places"] + share.bounds[owners]
        return indexes[next(self._store.look((self._name, "places", sheet)))["places"]]


def spell_as_earlier(comm: Comm, met: MetIds) -> None:
    """Collective. An id of the pile ADDED that the pile EARLIER has only in another spelling becomes that id."""
    sheets, may_match = range(len(met.sheets)), False
    for texts in map(met.texts, sheets):
        odd, spellings = plainer(texts)
        # Matching loads numba, which takes longer than a small log does.
        may_match |= len(odd) > 0 and (
            comm.size * len(sheets) > 1 or len(with_replaced(texts, odd, spellings).unique()) < len(texts)
        )
    if not comm.any(may_match):
        return
    earlier, added = number(comm, met, [EARLIER, ADDED]).values()
    matches = earlier.ids.find_all(comm, added.ids)
    for sheet in comm.in_step(sheets, -1):
        codes, found = np.zeros(0, np.int64), matches[:0]
        if sheet in sheets:
            codes = np.flatnonzero(met.row_counts(ADDED, sheet))
            found = matches[added.indexes(sheet)[codes]]
        spellings = earlier.ids.texts(comm, found[found >= 0])
        with comm.together():
            if len(spellings):
                met.put_texts(sheet, with_replaced(met.texts(sheet), codes[found >= 0], spellings))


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
