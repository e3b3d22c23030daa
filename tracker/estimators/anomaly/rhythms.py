"""Profiles over the day, the week or other periods: straight lines between evenly spaced knots.

A knot learns only once the clock has left it, so what it predicts comes from earlier cycles. Each profile
counts by its *gain*, the slope of what came on what it predicted, which stays near 0 for a sensor with no
such rhythm.
"""

from collections.abc import Sequence

import numpy as np

from tracker.numerics.kernels import kernel
from tracker.numerics.types import Floats, Indices

KNOTS, MOST_KNOTS = 24, 168
CYCLES = 8.0
"""About how many cycles a knot remembers."""
VALUE, VISITS = range(2)
PLACE, SUM, WEIGHT, NEXT_SUM, NEXT_WEIGHT, CROSS, SQUARE, NOISE, TERMS, OFFSET, CENTRE = range(11)
COLUMNS = CENTRE + 1
"""A visit holds sums for the two knots around the present, sums for the gain, the recent level of what was
seen, and the mean of the knots."""


def knot_bounds(periods: Sequence[float]) -> Indices:
    """Where each period's knots begin in a sensor's table, and last their number."""
    counts = [min(round(KNOTS * period / min(periods)), MOST_KNOTS) for period in periods]
    return np.cumsum([0, *counts])


@kernel()
def _gain(visit: Floats) -> float:
    """It is shrunk towards 0 while little has been predicted."""
    if visit[SQUARE] <= 0.0:
        return 0.0
    doubt = 4.0 * visit[NOISE] / visit[TERMS]
    return min(max(visit[CROSS] / (visit[SQUARE] + doubt), 0.0), 1.0)


@kernel()
def has_rhythm(visits: Floats) -> bool:
    """Whether any profile predicts much."""
    most = 0.0
    for visit in visits:
        most = max(most, _gain(visit))
    return most > 0.5


@kernel()
def _commit(knots: Floats, place: int, visit: Floats, total: float, weight: float) -> None:
    """Learns what was seen at a knot, less the level of about the last cycle, which is no rhythm."""
    if weight <= 0.0:
        return
    knot, count = knots[place], len(knots)
    seen, weight = total / weight - visit[OFFSET], min(weight, 1.0)
    miss = seen - knot[VALUE]
    if knot[VISITS] > 0.0:
        kept, said = 1.0 - weight / (2 * MOST_KNOTS), knot[VALUE] - visit[CENTRE]
        visit[CROSS] = kept * visit[CROSS] + weight * (seen - visit[CENTRE]) * said
        visit[SQUARE] = kept * visit[SQUARE] + weight * said**2
        visit[NOISE] = kept * visit[NOISE] + weight * miss**2
        visit[TERMS] = kept * visit[TERMS] + weight
        visit[OFFSET] += 2.0 * weight * miss / count
    knot[VISITS] = min(knot[VISITS] + weight, CYCLES)
    knot[VALUE] += miss * weight / knot[VISITS]
    visit[CENTRE] += miss * weight / knot[VISITS] / count


@kernel()
def follow(
    knots: Floats, visits: Floats, periods: Floats, bounds: Indices, ts: float, rest: float, learns: bool
) -> float:
    """What the rhythms add at a time. If it `learns`, each takes what the shorter ones leave of `rest`.

    `knots` is (knots, 2), and `visits` (periods, `COLUMNS`).
    """
    total = 0.0
    for rhythm in range(len(periods)):
        own, visit = knots[bounds[rhythm] : bounds[rhythm + 1]], visits[rhythm]
        count = len(own)
        place, part = divmod(ts / periods[rhythm] * count, 1.0)
        if place != visit[PLACE]:
            left = int(visit[PLACE] % count)
            _commit(own, left, visit, visit[SUM], visit[WEIGHT])
            if place == visit[PLACE] + 1.0:
                visit[SUM], visit[WEIGHT] = visit[NEXT_SUM], visit[NEXT_WEIGHT]
            else:
                _commit(own, (left + 1) % count, visit, visit[NEXT_SUM], visit[NEXT_WEIGHT])
                visit[SUM] = visit[WEIGHT] = 0.0
            visit[PLACE], visit[NEXT_SUM], visit[NEXT_WEIGHT] = place, 0.0, 0.0
        here, there = own[int(place % count), VALUE], own[int((place + 1.0) % count), VALUE]
        line = here + part * (there - here)
        if learns:
            miss = rest - total - line
            visit[SUM] += (1.0 - part) * (here + miss)
            visit[WEIGHT] += 1.0 - part
            visit[NEXT_SUM] += part * (there + miss)
            visit[NEXT_WEIGHT] += part
        total += _gain(visit) * (line - visit[CENTRE])
    return total
