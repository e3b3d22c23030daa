"""Tells a frozen sensor from a quiet one, by how often it has repeated itself before."""

from math import lgamma, log

from tracker.engine.ingest.monitoring.state import InputRecord
from tracker.models.scale import Scale

FEWEST, SHORTEST = 9, 5.0
"""The repeats, and the seconds, without which no sensor is stuck."""
SURPRISE = log(500)
RATIO = 3.0
"""For a sensor that repeats more often than not, a run must also be this many times its longest."""
UNCHANGING = 60
"""The repeats that a noisy sensor may have without its past to judge by."""
UNCHANGING_CACHE = 1800.0
"""The seconds that those must span in a bridge's cache, which any attribute's change sends again."""
CROSSING = 10_000
"""The readings that a slow variable may take to wander across its scale."""
_KEPT = 0.95
_YOUNG = 3
"""Fewer changes tell little of a sensor."""


def note_change(record: InputRecord, ts: float, change: float, scale: Scale | None) -> None:
    """Ends a run. One that was called stuck teaches nothing the first time, and most if its value recurs."""
    if run := float(record.run):
        surprising = run >= FEWEST and _is_surprising(record, scale)
        if record.value == 0 and run >= UNCHANGING:
            record.rested, run = True, record.longest
        elif surprising and record.stuck_at != record.value:
            assert isinstance(record.value, float)
            if record.stuck_at is not None:
                record.habit = min(max(2 * run, record.habit), UNCHANGING)
            record.stuck_at, run = record.value, record.longest
        record.longest, record.run = max(run, record.longest), 0
    if change < record.grain:
        record.grain = change
    record.changes = _KEPT * record.changes + 1
    record.repeats = _KEPT * record.repeats + run
    record.longest *= 0.999
    record.habit *= 0.99
    record.since = ts


def is_stuck(record: InputRecord, scale: Scale | None, *, sample: bool, cached: bool) -> bool:
    if record.value == 0 and record.rested:
        return False  # It has rested there before, as a rain gauge does.
    young = record.changes < _YOUNG
    if record.run < FEWEST or record.ts - record.since < (UNCHANGING_CACHE if cached and young else SHORTEST):
        return False
    if young and sample and scale and scale.noisy:
        return record.run >= max(UNCHANGING, _tolerated(record, scale))
    return _is_surprising(record, scale)


def _tolerated(record: InputRecord, scale: Scale | None) -> float:
    """The run that proves nothing. A random walk stays within one step for a time like the step's square."""
    if not record.changes or (record.changes >= _YOUNG and record.repeats < record.changes):
        return RATIO * record.longest if record.value == record.stuck_at else record.habit
    share = min(record.grain / (scale.high - scale.low), 0.25) if scale else 0.0
    return max(RATIO * record.longest, record.habit, CROSSING * share * share)


def _is_surprising(record: InputRecord, scale: Scale | None) -> bool:
    """By the beta-geometric chance of so many repeats, from Jeffreys's prior and the recent counts."""
    run, repeats = record.run, record.repeats + 0.5
    total = repeats + record.changes + 0.5
    surprise = lgamma(repeats) + lgamma(total + run) - lgamma(repeats + run) - lgamma(total)
    return record.changes > 0 and run >= _tolerated(record, scale) and surprise > SURPRISE
