"""Pairs that a user gives: to be scored, to be ranked, or never to be listed."""

from dataclasses import dataclass
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mpirank.arrow import take
from mpirank.comm.base import Comm
from mpirank.comm.route import Route
from mpirank.data import Ids, Model, Pairs, Share, offsets_of
from mpirank.data.spellings import with_replaced
from mpirank.query.filters import IdList


def numbered(texts: pa.LargeStringArray) -> tuple[pa.LargeStringArray, np.ndarray]:
    """Not collective. The distinct texts as they first come, and each text's place among them."""
    encoded = pc.dictionary_encode(texts)
    return encoded.dictionary, np.from_dlpack(encoded.indices).astype(np.int64)


def _meeting(comm: Comm, users: Ids, texts: pa.LargeStringArray) -> tuple[Route, pa.LargeStringArray]:
    """Collective. Sends equal ids to the same rank, spelled as the model does. Gives those that arrive."""
    indexes = users.match(comm, texts)
    known = np.flatnonzero(indexes >= 0)
    texts = with_replaced(texts, known, users.texts(comm, indexes[known]))
    hashes = [crc32(text.encode()) for text in texts.to_pylist()] if comm.size > 1 else []
    route = Route(comm, np.array(hashes, np.int64) % comm.size)
    return route, route.send(texts)


@dataclass(frozen=True)
class GivenPairs:
    """This rank's rows of a table. A user's rows may be on any ranks."""

    users: pa.LargeStringArray
    items: pa.LargeStringArray
    name: str  # what to call the table in a message
    strict: bool = False  # as for an IdList

    def item_indexes(self, comm: Comm, model: Model, fate: str) -> np.ndarray:
        """Collective. For each row; -1 for an unknown item."""
        items, places = numbered(self.items)
        indexes = model.seen.items.match(comm, items)
        listed = IdList(items, f"the item column of {self.name}", self.strict)
        listed.report(comm, indexes < 0, fate, may_be_empty=True)
        return indexes[places]

    def distinct_users(self, comm: Comm, model: Model) -> IdList:
        """Collective. Each user once, on the first rank that has a row of theirs."""
        users = numbered(self.users)[0]
        route, arrived = _meeting(comm, model.seen.users, users)
        is_first = np.zeros(len(arrived), bool)
        is_first[np.unique(numbered(arrived)[1], return_index=True)[1]] = True
        return IdList(take(users, np.flatnonzero(route.reply(is_first))), f"the user column of {self.name}")

    def rows_for(self, comm: Comm, model: Model, ids: pa.LargeStringArray) -> Pairs:
        """Collective. The known items of the users with this rank's ids, from all the ranks' rows."""
        users, rows = numbered(self.users)
        indexes = self.item_indexes(comm, model, "ignored")
        (bringing, brought), (asking, asked) = (_meeting(comm, model.seen.users, one) for one in (users, ids))
        met, places = numbered(pa.concat_arrays([brought, asked]))
        share = Share.of(comm, len(met))  # numbers every user once, over all the ranks
        numbers = bringing.reply(places[: len(brought)] + share.start)[rows[indexes >= 0]]
        route = Route(comm, share.owners(numbers))
        keys = np.unique(route.send(numbers << 32 | indexes[indexes >= 0]))
        counts = np.bincount((keys >> 32) - share.start, minlength=share.count)
        pairs = Pairs(offsets_of(counts), keys.astype(np.int32))
        return pairs.fetch(comm, share, asking.reply(places[len(brought) :] + share.start))
