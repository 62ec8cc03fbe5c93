"""Counting each item's users."""

import numpy as np

from mpirank.data import Model
from mpirank.data.events import lasts_and_counts
from mpirank.data.times import parse_time
from mpirank.errors import InputError
from mpirank.methods.trainer import Trainer


class PopularTrainer(Trainer):
    def finish(self) -> Model:
        dataset, since = self.dataset, self.settings.since
        if since:
            self.item_counts = self._users_since(since)
        counts = self.item_counts[dataset.items.share.span, None].astype(np.float32)
        model = self.model_of(np.ones((dataset.users.share.count, 1), np.float32), counts)
        if since:  # unknown users get the same list
            model.item_arrays["recent"] = counts[:, 0]
        return model

    def _users_since(self, since: str) -> np.ndarray:
        dataset = self.dataset
        dataset.times()  # refuses data without them
        if dataset.lacks_events:
            self.comm.warn(
                "this data set is of format 1, which keeps only a pair's first time, so users who came back to an"
                f" item since {since} are not counted; prepare the log again"
            )
        counts = dataset.item_totals(self.comm, lasts_and_counts(dataset.pairs)[0] >= parse_time(since))
        if not counts.any():
            raise InputError(f"no pair has an event on or after {since}")
        return counts.astype(np.int32)
