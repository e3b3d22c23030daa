"""Counts the independent cases behind a set of scores, and says when they are too few."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

ENOUGH = 10

Diary = Mapping[tuple[int, int, int], int]
"""(entity, day, outcome) → how many labels."""


def episodes(diary: Diary, outcomes: int) -> list[int]:
    """For each outcome, the entity-days that show it, less those that only continue it from the day before.

    A room that is used daily gives a case a day, and a patient who is ill for a week gives one.
    """
    days: dict[tuple[int, int], set[int]] = defaultdict(set)
    for (entity, day, outcome), count in diary.items():
        if count > 0:
            days[entity, day].add(outcome)
    counts, last = [0] * outcomes, dict[int, set[int]]()
    for (entity, _), seen in sorted(days.items()):
        # A continuous variable has no outcome that could last.
        lasting = outcomes > 1 and len(seen) == 1
        for outcome in seen - last.get(entity, set()) if lasting else seen:
            counts[outcome] += 1
        last[entity] = seen
    return counts


def scarcest(cases: Sequence[int]) -> int:
    """The outcome that limits what scores can show. Calibration needs two, so it is the runner-up."""
    return sorted(range(len(cases)), key=lambda outcome: -cases[outcome])[:2][-1]


def warning(cases: int, outcome: str | None = None) -> str | None:
    if cases >= ENOUGH:
        return None
    of = "" if outcome is None else f" of {outcome!r}"
    return f"too few independent cases{of} to trust these scores: {cases}, where {ENOUGH} are needed"
