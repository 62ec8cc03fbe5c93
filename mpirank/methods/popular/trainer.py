"""Counting each item's users."""

import numpy as np

from mpirank.data import Model
from mpirank.data.times import parse_time
from mpirank.errors import InputError
from mpirank.methods.trainer import Trainer


class PopularTrainer(Trainer):
    def finish(self) -> Model:
        dataset, since = self.dataset, self.settings.since
        if since:
            recent = dataset.pairs.keep(dataset.times() >= parse_time(since))
            self.item_counts = self.comm.add_up(recent.item_totals(len(dataset.items)))
            if not self.item_counts.any():
                raise InputError(f"no pair was first seen on or after {since}")
        counts = self.item_counts[dataset.items.share.span, None].astype(np.float32)
        return self.model_of(np.ones((dataset.users.share.count, 1), np.float32), counts)
