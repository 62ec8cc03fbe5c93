"""What a caller wants of the data that is read."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Purpose:
    times: Literal["needed", "if any"] | None = (
        None  # they are also needed where the options name their column
    )
    like: dict[str, Any] | None = None  # the rules by which the training data was read
    keeps_users: bool = False  # in a history, a user who has no like still counts, and gets a list
