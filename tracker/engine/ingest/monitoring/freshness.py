"""Learns how often an input reports, and when its next reading is overdue."""

import math

from tracker.base.times import HOUR, MINUTE
from tracker.engine.ingest.monitoring.state import InputRecord
from tracker.estimators import InputConfig

PATIENCE = 9.0
"""An input is overdue after this many of its usual gaps."""
SHORTEST = 0.6
"""Shorter gaps, in seconds, are added up, since a network bunches fast readings."""
REGULAR, SUREST = 6, 20
"""The score from which an input is regular, and the highest. It stays regular down to 0."""
SLOW = 1.5 * HOUR
"""An input with longer gaps needs twice that score, since a ward's rounds of tests look regular for a day."""
FREQUENT, LONGEST_PAUSE = 20, 4 * HOUR
"""A measurement with no steady pace is expected again once it has had so many gaps, all under this."""


def note_gap(record: InputRecord, heard: float) -> None:
    """Takes a gap of at least `SHORTEST`. A few missed readings, or one outage, leave an input regular."""
    gap, usual = heard - record.heard, record.gap
    record.heard = heard
    if gap == math.inf:
        return
    record.gaps += 1
    record.pause = gap if gap > record.pause else 0.999 * record.pause
    if -SHORTEST <= gap - usual <= SHORTEST or abs(gap - usual) <= _tolerance(usual):
        record.gap += (gap - usual) / 8
        if record.score < SUREST:
            record.score += 1
            record.regular |= record.score >= (REGULAR if usual < SLOW else 2 * REGULAR)
        return
    record.score -= 5 if gap > PATIENCE * usual else 1 if record.regular else 2
    if record.score <= 0:
        record.gap, record.score, record.regular = gap, 1, False


def _tolerance(usual: float) -> float:
    """A network delays by seconds. Over longer gaps a device keeps time, and a person does not."""
    return usual / 2 if usual < MINUTE else MINUTE / 2 + usual / 5


def note_repeat(record: InputRecord, state: str) -> None:
    record.heartbeat |= record.echo not in (None, state)
    record.echo = state


def deadline(record: InputRecord, config: InputConfig) -> float:
    """When the input is overdue; never, if its silence means nothing."""
    if record.heard == -math.inf:
        return math.inf
    if config.every:
        return record.heard + PATIENCE * max(config.every, SHORTEST)
    if not record.regular:
        frequent = record.gaps >= FREQUENT and record.pause < LONGEST_PAUSE and config.kind == "sample"
        if frequent and not isinstance(record.value, str):
            return record.heard + max(3 * record.pause, PATIENCE * SHORTEST)
        return math.inf
    patience = PATIENCE * record.gap
    if config.kind != "sample" and isinstance(record.value, str):
        # It may report only changes, or repeat itself only while something happens, as a motion sensor does.
        if not (record.heartbeat or (record.run and not config.expires)):
            return math.inf
        patience = max(patience, 2 * record.pause)
    elif config.kind == "control" and (config.expires or not record.value):
        return math.inf  # Commands end when a machine is at rest.
    return record.heard + patience
