"""Which rank holds which item blocks, and when: pure functions of the rank count n.

There are 2n blocks. A lap is one turn of the ring, with n stops. A cycle has 2n laps: one in which
negatives come from the positive's own block, then the 2n - 1 rounds of a round-robin tournament of the blocks.
"""

from dataclasses import dataclass

Stratum = list[tuple[int, int]]  # for each rank, its pair-block

_CYCLES = 3
_FEWEST_PAIRS_A_STOP = 100


@dataclass(frozen=True)
class Schedule:
    ranks: int
    same_block_only: bool = False  # DSGD, which the paper argues against

    @property
    def cycle(self) -> int:
        """Laps until every stratum has been visited."""
        return 1 if self.same_block_only else 2 * self.ranks

    def crosses(self, lap: int) -> bool:
        """Whether negatives come from the partner block, or else from the positive's own."""
        return lap % self.cycle > 0

    def _round(self, lap: int) -> int:
        return max(0, lap % self.cycle - 1)

    def _turned(self, lap: int, stop: int) -> int:
        # A lap begins where the last one ended, so the pairs move n - 1 times in each.
        return lap * (self.ranks - 1) + stop

    def blocks(self, lap: int, stop: int, rank: int) -> tuple[int, int]:
        """The two blocks that a rank holds."""
        table = (rank - self._turned(lap, stop)) % self.ranks
        circle, turn = 2 * self.ranks - 1, self._round(lap)
        # The circle method: the last block stays at table 0 while the others walk around it.
        return (turn + table) % circle, (turn - table) % circle if table else circle

    def holder(self, lap: int, stop: int, block: int) -> int:
        """The rank that holds a block."""
        circle = 2 * self.ranks - 1
        seat = (block - self._round(lap)) % circle
        table = 0 if block == circle else min(seat, circle - seat)
        return (table + self._turned(lap, stop)) % self.ranks

    def strata(self, lap: int, stop: int) -> list[Stratum]:
        """The strata worked on at a stop: one if the lap crosses, otherwise two."""
        held = [self.blocks(lap, stop, rank) for rank in range(self.ranks)]
        within = [[(pair[side], pair[side]) for pair in held] for side in (0, 1)]
        return [held] if self.crosses(lap) else within

    def share_visited(self, laps: int) -> float:
        """The part of the n(2n + 1) strata that a run visits."""
        return (min(laps, self.cycle) + 1) / (2 * self.ranks + 1)

    def laps_an_epoch(self, epochs: int, pairs: int, items: int) -> int:
        """A short run deals its users among several laps an epoch, so that it still goes through a few cycles.

        Otherwise a popular item is fitted to one partner block after another. Each lap moves all the items, so
        a rank must have as many pairs to train on in it.
        """
        affordable = pairs // (self.ranks * max(items, _FEWEST_PAIRS_A_STOP * self.ranks))
        return max(1, min(round(_CYCLES * self.cycle / epochs), affordable)) if self.ranks > 1 else 1
