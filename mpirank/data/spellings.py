"""The same id in another spelling: pandas adds and drops a `.0`, and spreadsheets drop leading zeros."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import arrow_numbers, take
from mpirank.comm.base import Comm
from mpirank.data.ids import UNKNOWN, Ids
from mpirank.errors import InputError
from mpirank.wording import counted

_ODD = (
    r"^(0\d+|\d+\.0+|-\d+\.0+|[0-9A-F]{8}(-[0-9A-F]{4}){3}-[0-9A-F]{12})$"  # the last is a UUID in capitals
)
_UUID = "(?i)^" + "-?".join(f"([0-9a-f]{{{digits}}})" for digits in (8, 4, 4, 4, 12)) + "$"


def _matching(texts: pa.LargeStringArray, pattern: str) -> np.ndarray:
    return np.flatnonzero(np.from_dlpack(pc.match_substring_regex(texts, pattern).cast(pa.uint8())))


def with_replaced(
    texts: pa.LargeStringArray, places: np.ndarray, others: pa.LargeStringArray
) -> pa.LargeStringArray:
    order = np.arange(len(texts))
    order[places] = len(texts) + np.arange(len(places))
    return take(pa.concat_arrays([texts, others]), order)


def plainer(texts: pa.LargeStringArray) -> tuple[np.ndarray, pa.LargeStringArray]:
    """The places of the texts that have a plainer spelling, and those spellings."""
    places = _matching(texts, _ODD)
    odd = take(texts, places)
    return places, pc.ascii_lower(pc.replace_substring_regex(odd, r"^(?:0*(\d+)|(-\d+))(?:\.0+)?$", r"\1\2"))


def find_respelled(comm: Comm, ids: Ids, texts: pa.LargeStringArray, quiet: bool = False) -> np.ndarray:
    """Collective. For this rank's texts, none of which is an id, the one id with the same plain spelling."""
    places, spellings = plainer(texts)
    plain = with_replaced(texts, places, spellings)
    found, rivals = np.full(len(texts), UNKNOWN), np.zeros(len(texts), np.int64)
    found[places] = ids.find(comm, spellings)
    if comm.any(len(uuids := _matching(texts, _UUID))):
        for form in (r"\1-\2-\3-\4-\5", r"\1\2\3\4\5"):  # the second is how its 16 bytes are kept
            spelled = pc.ascii_lower(pc.replace_substring_regex(take(texts, uuids), _UUID, form))
            found[uuids] = np.maximum(found[uuids], ids.find(comm, spelled))

    indexes, own = ids.oddly_spelled
    if comm.any(len(own)):
        asked = comm.allgather(plain)
        wanted = pc.dictionary_encode(pa.concat_arrays(asked))
        same: np.ndarray = np.from_dlpack(
            pc.index_in(own, wanted.dictionary).fill_null(arrow_numbers(np.array([-1], np.int32))[0])
        )
        matches, last = np.zeros((2, len(wanted.dictionary)), np.int64)
        np.add.at(matches, same[same >= 0], 1)
        last[same[same >= 0]] = indexes[same >= 0]
        ours: np.ndarray = np.from_dlpack(wanted.indices)[sum(map(len, asked[: comm.rank])) :][: len(texts)]
        rivals, last = comm.add_up(matches)[ours], comm.reduce(last, np.maximum)[ours]
        rivals, found = rivals + (found >= 0), np.where(rivals > 0, last, found)
    with comm.together():
        if (rivals > 1).any():
            text = texts[int(rivals.argmax())].as_py()
            raise InputError(
                f"the id {text!r} is unknown, and several ids are it in other spellings; spell it as one does"
            )
    if not quiet and (count := comm.total(int((found >= 0).sum()))):
        first = np.flatnonzero(found >= 0)[:1]
        examples = zip(take(texts, first).to_pylist(), ids.texts(comm, found[first]).to_pylist(), strict=True)
        theirs, known = next(example for part in comm.allgather(list(examples)) for example in part)
        comm.say(f"matched {counted(count, 'id')} in another spelling, such as {theirs!r} for {known!r}")
    return found
