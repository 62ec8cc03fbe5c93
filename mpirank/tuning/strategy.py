"""What to try next, what to drop, and what to keep, from the trials so far. Nothing here is collective."""

import random
from collections.abc import Callable

from mpirank.tuning.space import Point, Space
from mpirank.tuning.trials import LOOKS, Outcome

Trials = dict[Point, Outcome]  # in the order in which they ran

_LEADERS, _LENIENCE = 5, 0.92
_NUDGES = 200


def _score(outcome: Outcome) -> float:
    return -1 if outcome.score is None else outcome.score


def next_point(space: Space, trials: Trials, most_work: float, propose: Callable[[], Point]) -> Point | None:
    """An untried point that takes no more than that work, if one can be found.

    The defaults are near the best, so stepping away from them gains sooner than a random start would. Only
    when no step gains any more does `propose` take over, which can change several settings at once.
    """
    if space.origin not in trials:
        return space.origin

    def is_open(point: Point) -> bool:
        return point not in trials and space.work(point) <= most_work

    if not space.ladders:
        return None
    for foot in (space.origin, max(trials, key=lambda point: _score(trials[point]))):
        if step := _climb(space, trials, foot, is_open):
            return step
    point, chance = propose(), random.Random(len(trials))
    for _ in range(_NUDGES):
        if is_open(point := space.affordable(point)):
            return point
        point = space.moved(point, chance.randrange(len(point)), chance.choice((-1, 1)))
    return None


def _climb(space: Space, trials: Trials, foot: Point, is_open: Callable[[Point], bool]) -> Point | None:
    """Retrace a climb that strides up or down each ladder in turn, as far as its first untried step."""
    here, start = foot, None
    while here != start:
        start = here
        for axis, ladder in enumerate(space.ladders):
            for rungs in (ladder.stride, -ladder.stride):
                step = space.affordable(space.moved(here, axis, rungs), axis)
                if is_open(step):
                    return step
                if step in trials and _score(trials[step]) > _score(trials[here]):
                    here = step
                    break
    return None


def floors(trials: Trials) -> list[float]:
    """For each of LOOKS, the score below which a trial is dropped.

    The learning rate is still high then, and more so in some good trials than in others. So a trial has to be
    well behind where every one of the best trials stood.
    """
    finished = [outcome for outcome in trials.values() if outcome.score is not None]
    leaders = sorted(finished, key=_score)[-_LEADERS:]
    return [
        _LENIENCE * min((leader.looks[look] for leader in leaders if look < len(leader.looks)), default=0)
        for look in range(len(LOOKS))
    ]


def winner(space: Space, trials: Trials) -> Point | None:
    """The best trial that clearly beats the defaults, or else the defaults. None if all have failed."""
    defaults = trials.get(space.origin, Outcome())
    better = [
        point
        for point, outcome in trials.items()
        if outcome.score is not None
        and (outcome is defaults or defaults.score is None or outcome.clearly_beats(defaults))
    ]
    return max(better, key=lambda point: _score(trials[point]), default=None)


def work_within(seconds: float, space: Space, trials: Trials) -> float:
    """How much work fits in that time, at the pace of the last trials that finished."""
    paces = [
        space.work(point) / outcome.seconds for point, outcome in trials.items() if outcome.score is not None
    ][-3:]
    return seconds * sum(paces) / len(paces) if paces else float("inf")
