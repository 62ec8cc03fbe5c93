"""Data sets as rows once more, so that they can be prepared together with new logs."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from mpirank.arrow import arrow_numbers
from mpirank.comm.base import Comm
from mpirank.data import Dataset
from mpirank.data.dataset import DISLIKES
from mpirank.data.events import events_of
from mpirank.errors import InputError
from mpirank.ingest.assemble.rows import Bar
from mpirank.ingest.formats.tables import Frame
from mpirank.storage.datasets import EVERYTHING, DatasetStream, open_stream
from mpirank.storage.reader import reading

_PAIRS_A_RUN = 2**20
_LOST_IN_FORMAT_1 = ("merged", "not_positive", "below_min_value", "outside_core")


class Prepared:
    """Collective throughout."""

    def __init__(self, comm: Comm, source: Dataset | Path, files: ExitStack) -> None:
        """A file stays open in `files`, and is checked when that closes."""
        self._comm, self.name = comm, "the data set" if isinstance(source, Dataset) else str(source)
        if isinstance(source, Dataset):
            self._stream = DatasetStream.of(source)
        else:
            file = files.enter_context(reading(comm, source, "dataset"))
            self._stream = open_stream(comm, file, EVERYTHING, _PAIRS_A_RUN)
        self.origin, self.has_times = self._stream.origin, "times" in self._stream.columns
        self.rules = self.origin.get("rules", {})
        self.bar = Bar(self.rules.get("min_value"), self.rules.get("rating_top"))
        self.counts = {} if "split" in self.origin else self.origin.get("counts", {})
        if self.origin.get("from_format_1") and any(map(self.origin["counts"].get, _LOST_IN_FORMAT_1)):
            problem = "is of format 1, which kept neither repeated events nor the rows that it dropped"
            raise InputError(f"{self.name} {problem}; prepare its log again, with the new ones")

    def check_bar(self, bar: Bar) -> None:
        changed = bar.least != self.bar.least or (bar.min_value is None) != (self.bar.min_value is None)
        if changed and (self.counts.get("zero") or self.counts.get("no_value")):
            problem = (
                "did not keep its rows with a value of 0 or with none, and they would now count otherwise"
            )
            raise InputError(f"{self.name} {problem}; prepare its log again, with the new ones")

    def frames(self) -> Iterator[Frame]:
        """This rank's events, as the columns user, item, value and perhaps time. The ranks go in step."""
        for kind, stream in {"": self._stream, **self._stream.aside}.items():
            items, first = stream.items.names(self._comm, np.arange(len(stream.items))), 0
            for run in self._comm.in_step(stream.runs(), stream.no_pairs()):
                events, users = events_of(run), stream.users.local[first : first + run.user_count]
                values, first = events.values_or_ones(), first + run.user_count
                if kind != DISLIKES:  # a like below the bar had no value at all
                    values = np.where(values < self.bar.least, np.nan, values)
                columns = [
                    pa.DictionaryArray.from_arrays(arrow_numbers(events.users()), stream.users.typed(users)),
                    pa.DictionaryArray.from_arrays(arrow_numbers(events.items), items),
                    arrow_numbers(values),
                    *([] if events.times is None else [arrow_numbers(events.times).view(pa.timestamp("us"))]),
                ]
                yield Frame(
                    pa.Table.from_arrays(columns, ["user", "item", "value", "time"][: len(columns)]),
                    self.name,
                )
