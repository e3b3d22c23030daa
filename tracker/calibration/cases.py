"""Counts the independent cases behind a set of scores, and says when they are too few."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

ENOUGH = 10

DailyCounts = Mapping[tuple[int, int, int], int]
"""(entity, day, outcome) → how many labels."""


def episodes(daily: DailyCounts, outcomes: int) -> list[int]:
    """For each outcome, the entity-days that show it, less those that only continue it from the day before.

    A room that is used daily gives a case a day, and a patient who is ill for a week gives one.
    """
    entities: dict[int, dict[int, set[int]]] = defaultdict(dict)
    for (entity, day, outcome), count in sorted(daily.items()):
        if count > 0:
            entities[entity].setdefault(day, set()).add(outcome)
    counts = [0] * outcomes
    for days in entities.values():
        padded = [set[int](), *days.values(), set[int]()]
        for before, seen, after in zip(padded, padded[1:], padded[2:], strict=False):
            # A continuous variable has no outcome that could last.
            for outcome in seen - _continued(before, seen, after) if outcomes > 1 else seen:
                counts[outcome] += 1
    return counts


def scarcest(cases: Sequence[int]) -> int:
    """The outcome that limits what scores can show. Calibration needs two, so it is the runner-up."""
    return sorted(range(len(cases)), key=lambda outcome: -cases[outcome])[:2][-1]


def warning(cases: int, outcome: str | None = None) -> str | None:
    """What to tell the reader of scores that rest on too few cases, or None if there are enough."""
    if cases >= ENOUGH:
        return None
    of = "" if outcome is None else f" of {outcome!r}"
    return f"too few independent cases{of} to trust these scores: {cases}, where {ENOUGH} are needed"


def _continued(before: set[int], seen: set[int], after: set[int]) -> set[int]:
    """A day's outcomes that go on from the day before: all day, or until they end for more than a day."""
    if len(seen) == 1:
        return before
    return before - after if len(before) == 1 else set()
