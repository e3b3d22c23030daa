"""Smooths one entity's trail, and finds the rows to which hindsight brings evidence that was suspect."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tracker.base.packing import unpacker
from tracker.engine.tabulation.trails import Trail, TrailRow
from tracker.errors import Conflict
from tracker.estimators import Estimator, Step
from tracker.estimators.protocol import Beliefs, Value

PROBABILITY_SHIFT, MEAN_SHIFT, SPREAD_RATIO = 0.1, 1.0, 2.0
"""A belief rests on some readings if it moves so much without them. A mean's shift is in its own sds."""

_Findings = dict[str, Any]
_unpack_steps = unpacker(
    list[tuple[float, tuple[tuple[str, Any], ...], _Findings, _Findings, float, int]]
).decode


def smooth_rows(estimator: Estimator[Any], trail: Trail, rows: Sequence[TrailRow]) -> Iterator[Beliefs]:
    """The belief at each of the trail's rows, which lose their content and may become suspect."""
    steps, ends = _steps(trail.pins, rows)
    start = estimator.start(trail.key - 1, trail.started_from)
    smoothed = [estimator.summarise(start)["beliefs"], *estimator.smooth(steps, start)]
    if (trusted := _trusted(estimator, steps, ends, rows)) is not None:
        doubted = [place for place, row in enumerate(rows) if row.suspects]
        try:
            others: list[Beliefs] | None = [smoothed[0], *estimator.smooth(trusted, start)]
        except Conflict:
            others = None
        # From the last suspect on, hindsight adds nothing that the filter had not judged.
        for row, end in zip(rows[: doubted[-1]], ends, strict=False):
            if not row.suspects and (others is None or _differ(estimator, smoothed[end], others[end])):
                row.suspects = rows[doubted[-1]].suspects
    return map(smoothed.__getitem__, ends)


def _steps(pins: Sequence[Step], rows: Sequence[TrailRow]) -> tuple[list[Step], list[int]]:
    """All that the estimator was given, and how many of them lead to each row."""
    steps, ends, waiting, held = list[Step](), [], list(reversed(pins)), _Findings()
    for row in rows:
        for elapsed, fresh, during, after, ts, key in _unpack_steps(row.content):
            while waiting and waiting[-1].key <= key:
                steps.append(waiting.pop())
            # Steps share their findings where they can, since a long trail has to fit in memory.
            during = held if during == held else during
            held = during if after == during else after
            steps.append(Step(elapsed, fresh, during, held, ts, key))
        ends.append(len(steps))
        row.content = b""
    return steps, ends


def _trusted(
    estimator: Estimator[Any], steps: list[Step], ends: Sequence[int], rows: Sequence[TrailRow]
) -> list[Step] | None:
    """The steps without what each input said while it was suspect, or None if that is nothing.

    If the filter itself was suspect, so was all the evidence.
    """
    evidence = {name for name, source in estimator.inputs.items() if source.config.kind != "control"}
    trusted, first, before = steps.copy(), 0, set[str]()
    for row, end in zip(rows, ends, strict=True):
        now = set(row.suspects)
        if not now <= estimator.inputs.keys():
            now |= evidence
        for place in range(first, end) if before or now else ():
            step, absent = steps[place], now if place == end - 1 else before
            fresh = tuple(atom for atom in step.fresh if atom[0] not in absent)
            during, after = _without(step.during, before), _without(step.after, absent)
            trusted[place] = Step(step.elapsed, fresh, during, after, step.ts, step.key)
        first, before = end, now
    return None if trusted == steps else trusted


def _without(findings: Mapping[str, Value], absent: Collection[str]) -> dict[str, Value]:
    return {name: value for name, value in findings.items() if name not in absent}


def _differ(estimator: Estimator[Any], ours: Beliefs, others: Beliefs) -> bool:
    for name, belief in ours.items():
        other = others[name]
        if "probs" in belief:
            if any(
                abs(p - other["probs"][state]) > PROBABILITY_SHIFT for state, p in belief["probs"].items()
            ):
                return True
            continue
        shift = belief["mean"] - other["mean"]
        if estimator.variables[name].circular:
            shift = math.remainder(shift, math.tau)
        if abs(shift) > MEAN_SHIFT * belief["sd"] or other["sd"] > SPREAD_RATIO * belief["sd"]:
            return True
    return False
