"""The race's results, as they are kept in the work folder, and what can be read off them."""

import json
import statistics
from pathlib import Path
from typing import NamedTuple

from harness import REAL, SHOP

SETS = [*REAL, SHOP]
K = 20
OURS = ["blend", "bpr", "als", "svd", "neighbors", "ease", "popular"]
ALS_PEERS = ["implicit ALS", "irspack iALS"]


class Mark(NamedTuple):
    """A point of somebody's curve."""

    who: str
    steps: int
    seconds: float  # the median over the runs
    ndcg: float
    recall: float


class Results:
    """Of one data set.

    `searches` has each peer's settings. `runs` has each contender's steps and scores, and a list of seconds for
    each of its runs. `notes` says how many users were scored, what the cap was, and who was left out.
    """

    def __init__(self, work: Path, name: str) -> None:
        self.name, self._path = name, work / f"race-{name}.json"
        kept = json.loads(self._path.read_text()) if self._path.exists() else {}
        self.searches, self.runs, self.notes = (kept.get(part, {}) for part in ("searches", "runs", "notes"))

    def save(self) -> None:
        draft = self._path.with_suffix(".draft")
        draft.write_text(json.dumps({"searches": self.searches, "runs": self.runs, "notes": self.notes}))
        draft.replace(self._path)

    def curve(self, who: str) -> list[Mark]:
        run = self.runs[who]
        seconds = map(statistics.median, zip(*run["seconds"], strict=True))
        return [
            Mark(who, *point) for point in zip(run["steps"], seconds, run["ndcg"], run["recall"], strict=True)
        ]

    def marks(self, names: list[str]) -> list[Mark]:
        return [mark for who in names if who in self.runs for mark in self.curve(who)]

    def best(self, names: list[str]) -> Mark:
        return max(self.marks(names), key=lambda mark: mark.ndcg)

    def first_at(self, goal: float, names: list[str]) -> Mark | None:
        reached = [mark for mark in self.marks(names) if mark.ndcg >= goal]
        return min(reached, key=lambda mark: mark.seconds, default=None)
