"""One line of the doctor's report."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    subject: str
    found: str
    cure: str | None = None  # for something that works, but not as well as it could

    def __str__(self) -> str:
        return f"{self.subject:<14}{self.found}" + (f"\n{'  cure:':<14}{self.cure}" if self.cure else "")
