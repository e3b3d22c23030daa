"""When to search the whole map for other places, and what weight they start with.

A place that is found while the robot is well tracked starts with next to none, and must fit better for
several views (see `update`) to take over. The memory holds:

- `settled`: the views that have fitted as usual since the pose was last unknown or given up;
- `patience`: the views that may yet pass while the robot stands still;
- `poor`: how many scans in a row have fitted worse than usual;
- `searches` and `unsearched`: the searches in hand, and the views since the last.
"""

import math
from typing import Any

import numpy as np

from tracker.estimators.localisation.laser.conditions import Conditions
from tracker.estimators.localisation.laser.peaks import CELL, Matcher, Peaks, separate
from tracker.estimators.particle.noise import branch
from tracker.numerics.types import Floats

RIVALS = 16
"""The most places that a search adds to a well tracked pose. It adds twice as many to an unsettled one."""
POOR, BAD = 0.15, 0.55
"""The shares of usually fitting beams that must miss for a scan to be poor, and for the robot to be lost."""
SETTLING, SETTLED = 2.0, 9.0
"""A find starts with this much less log weight for each settled view, up to so many: about 1e-8."""
HOPELESS = -SETTLING * SETTLED - 4
"""The log weight at which a place is dropped, since it would have more if it were found again."""
CONTESTED = 5.0
"""The settled views that a place is credited with when it takes over, or after a jolt."""
ELSEWHERE = 1.5
"""Metres beyond which a pose is another place."""
PATIENCE = 6.0
"""The views that one unchanging scene is worth, however long it is looked at."""
SEARCHES, SEARCH_EVERY = 12.0, 100
"""The most searches in hand, and the scans that earn one."""
AUDIT_EVERY = 30.0
"""The views between searches where many beams always miss, in case that is because the place is wrong."""


def begin(memory: dict[str, Any]) -> None:
    """Records that the pose was unknown, and has just been searched for."""
    memory.update(settled=0.0, patience=PATIENCE, poor=0, unsearched=0.0)


def contest(memory: dict[str, Any]) -> None:
    """Records that the robot may have been moved, so that other places are looked for and given a chance."""
    memory["settled"] = min(memory.get("settled", SETTLED), CONTESTED)


def wait(memory: dict[str, Any], travel: float, share: float) -> float:
    """The share of a view that a robot gains by standing still, from a scan as fresh as `share`."""
    patience = memory.get("patience", PATIENCE)
    waited = min(10 * share, 0.5, patience) if travel < share / 20 else 0.0
    memory["patience"] = min(patience - waited + travel, PATIENCE)
    return float(waited)


def challenge(
    peaks: Peaks,
    tracked: Floats,
    memory: dict[str, Any],
    fresh: Matcher,
    conditions: Conditions,
    view: float,
    key: int,
) -> Peaks:
    """Adds the rivals that a search finds, if one is due. `tracked` was the likeliest pose until now."""
    best, before = peaks.log_weights.argmax(), memory.get("poor", 0)
    poor = memory["poor"] = before + 1 if conditions.exceeds(peaks.missed[best], POOR) else 0
    if poor == 1:
        memory["patience"] = PATIENCE
    if before and math.dist(peaks.poses[best, :2], tracked[:2]) > ELSEWHERE:
        # That it beat the old place does not show that the search has found the right one.
        contest(memory)
    settled = min(memory.get("settled", SETTLED) + (0.0 if poor else view), SETTLED)
    unsearched = memory.get("unsearched", 0.0) + view
    searches = min(memory.get("searches", SEARCHES) + 1 / SEARCH_EVERY, SEARCHES)
    memory.update(settled=settled, unsearched=unsearched, searches=searches)
    unexplained = poor > 1 and conditions.exceeds(peaks.missed.min(), 0.0)
    if searches < 1 or unsearched < _pause(unexplained, settled, searches, conditions):
        return peaks
    memory.update(searches=searches - 1, unsearched=0.0)
    found, known = (
        fresh.search(RIVALS if settled == SETTLED else 2 * RIVALS, branch(key, 0)),
        len(peaks.poses),
    )
    entry = peaks.log_weights[best] - SETTLING * settled
    both = peaks.join(found._replace(log_weights=entry - conditions.losses(found.scores, found.missed)))
    new = separate(both.poses, both.covariances + CELL / 16, np.argsort(-both.log_weights, kind="stable"))
    new = new[new >= known]
    return peaks.join(both.take(new[both.missed[new] < peaks.missed[best]] if settled == SETTLED else new))


def _pause(unexplained: bool, settled: float, searches: float, conditions: Conditions) -> float:
    """The views between searches. They grow sparser as they run out, which keeps some for a kidnapping."""
    if unexplained or settled < SETTLED:
        return (0.4 if unexplained else 2.0) * SEARCHES / searches
    return AUDIT_EVERY if conditions.missed > POOR else math.inf


def doubt(peaks: Peaks, memory: dict[str, Any], conditions: Conditions) -> str | None:
    """Why the robot is probably lost, if it is."""
    if memory["poor"] < 2:
        return None
    missed, fewest = peaks.missed[peaks.log_weights.argmax()], peaks.missed.min()
    if conditions.exceeds(missed, BAD):
        return "the scans fit the map badly here"
    if missed - fewest > 2 * POOR and not conditions.exceeds(fewest, POOR / 2):
        return "the scans fit another place far better"
    return None
