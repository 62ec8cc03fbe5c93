"""Draw a whole cycle of DBPR's strata, from the schedule that training uses.

python run/papers/draw_strata.py [--ranks 3] > docs/strata.svg
"""

import argparse
from collections.abc import Iterator

from mpirank.methods.bpr.strata import Schedule, Stratum

CELL, GAP, MARGIN, LABEL = 16, 20, 16, 96
COLOURS = ("#2a6fdb", "#e8833a", "#1f9e89", "#b455b6", "#d1495b", "#7a8b2e")


def text(x: float, y: float, words: str, colour: str = "#1c2430") -> str:
    return f'<text x="{x}" y="{y}" fill="{colour}">{words}</text>'


def grid(left: int, top: int, stratum: Stratum) -> Iterator[str]:
    """A row for each rank's users, and a column for each item block."""
    for rank, pair in enumerate(stratum):
        for block in range(2 * len(stratum)):
            colour = COLOURS[rank % len(COLOURS)] if block in pair else "#e6e9ee"
            place = f'x="{left + block * CELL}" y="{top + rank * CELL}"'
            yield f'<rect {place} width="{CELL - 2}" height="{CELL - 2}" rx="2" fill="{colour}"/>'


def picture(schedule: Schedule) -> str:
    ranks = schedule.ranks
    across, down = 2 * ranks * CELL + GAP, ranks * CELL + GAP
    parts, top = [], MARGIN + 56
    for stop in range(ranks):
        parts.append(text(LABEL + stop * across, top - 8, f"stop {stop + 1}", "#667085"))
    for lap in range(schedule.cycle):
        kind = "pair-blocks" if schedule.crosses(lap) else "same block"
        parts += [text(MARGIN, top + 12, f"lap {lap + 1}"), text(MARGIN, top + 28, kind, "#667085")]
        for strata in zip(*(schedule.strata(lap, stop) for stop in range(ranks)), strict=True):
            for stop, stratum in enumerate(strata):
                parts += grid(LABEL + stop * across, top, stratum)
            top += down
    parts += [
        text(
            MARGIN,
            MARGIN + 8,
            f"The {ranks * (2 * ranks + 1)} strata of {ranks} ranks. In each, a row is a rank's users,",
        ),
        text(MARGIN, MARGIN + 24, "and the coloured columns are the item blocks it works on."),
    ]
    size = max(LABEL + ranks * across, 400), top
    return "\n".join(
        [
            '<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}"'.format(
                *size
            ),
            ' font-family="system-ui, sans-serif" font-size="12">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *parts,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=3, choices=range(1, 9))
    print(picture(Schedule(parser.parse_args().ranks)))
