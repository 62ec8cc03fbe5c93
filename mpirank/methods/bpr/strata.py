"""Which rank holds which item blocks, and when: pure functions of the rank count n.

There are 2n blocks. An epoch is one turn of the ring, with n stops. A cycle has 2n epochs: one in which
negatives come from the positive's own block, then the 2n - 1 rounds of a round-robin tournament of the blocks.
"""

from dataclasses import dataclass

Stratum = list[tuple[int, int]]  # for each rank, its pair-block


@dataclass(frozen=True)
class Schedule:
    ranks: int
    same_block_only: bool = False  # DSGD, which the paper argues against

    @property
    def cycle(self) -> int:
        """Epochs until every stratum has been visited."""
        return 1 if self.same_block_only else 2 * self.ranks

    def crosses(self, epoch: int) -> bool:
        """Whether negatives come from the partner block, or else from the positive's own."""
        return epoch % self.cycle > 0

    def _round(self, epoch: int) -> int:
        return max(0, epoch % self.cycle - 1)

    def _turned(self, epoch: int, stop: int) -> int:
        # An epoch begins where the last one ended, so the pairs move n - 1 times in each.
        return epoch * (self.ranks - 1) + stop

    def blocks(self, epoch: int, stop: int, rank: int) -> tuple[int, int]:
        """The two blocks that a rank holds."""
        table = (rank - self._turned(epoch, stop)) % self.ranks
        circle, turn = 2 * self.ranks - 1, self._round(epoch)
        # The circle method: the last block stays at table 0 while the others walk around it.
        return (turn + table) % circle, (turn - table) % circle if table else circle

    def holder(self, epoch: int, stop: int, block: int) -> int:
        """The rank that holds a block."""
        circle = 2 * self.ranks - 1
        seat = (block - self._round(epoch)) % circle
        table = 0 if block == circle else min(seat, circle - seat)
        return (table + self._turned(epoch, stop)) % self.ranks

    def strata(self, epoch: int, stop: int) -> list[Stratum]:
        """The strata worked on at a stop: one if the epoch crosses, otherwise two."""
        held = [self.blocks(epoch, stop, rank) for rank in range(self.ranks)]
        within = [[(pair[side], pair[side]) for pair in held] for side in (0, 1)]
        return [held] if self.crosses(epoch) else within

    def share_visited(self, epochs: int) -> float:
        """The part of the n(2n + 1) strata that a run visits."""
        return (min(epochs, self.cycle) + 1) / (2 * self.ranks + 1)
