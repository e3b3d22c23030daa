"""Smooths one entity's trail, and finds the rows to which hindsight brings evidence that was suspect."""

from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from tracker.base.packing import unpack
from tracker.engine.tabulation.trails import Trail, TrailRow
from tracker.errors import Conflict
from tracker.estimators import Estimator, Step
from tracker.estimators.lazy import PackedSteps, unpack_step
from tracker.estimators.protocol import Beliefs, Condition, Smoothed, Value

PROBABILITY_SHIFT, MEAN_SHIFT, SPREAD_RATIO = 0.1, 1.0, 2.0
"""A belief rests on some readings if it moves so much without them. A mean's shift is in its own sds."""


def smooth_rows(
    estimator: Estimator[Any],
    trail: Trail,
    rows: Callable[[], Iterable[TrailRow]],
    spans: Sequence[Condition],
) -> Iterator[tuple[TrailRow, Smoothed]]:
    """Each of the trail's rows, which may have become suspect, and its belief. `rows` reads them anew."""
    steps, ends = PackedSteps(), array("q")
    waiting, last_doubted, suspects = trail.pins[::-1], 0, tuple[str, ...]()
    for place, row in enumerate(rows()):
        for step in map(unpack_step, unpack(row.content)):
            while waiting and waiting[-1].key <= step.key:
                steps.append(waiting.pop())
            steps.append(step)
        ends.append(len(steps))
        if row.suspects:
            last_doubted, suspects = place, row.suspects
    start = estimator.start(trail.key - 1, trail.started_from) if trail.start is None else trail.start
    found: Smoothed
    without_suspects: Sequence[Beliefs] = ()
    if not last_doubted or (trusted := PackedSteps(_trusted(estimator, steps, ends, rows()))) == steps:
        last_doubted = 0
    else:
        with suppress(Conflict):
            without_suspects = estimator.smooth(trusted, start)
    smoothed, done = estimator.smooth_between(steps, start, spans), 0
    for place, (row, end) in enumerate(zip(rows(), ends, strict=True)):
        if not end:  # The model could take no step at all.
            found = estimator.summarise(start)["beliefs"], [estimator.chance(start, it) for it in spans]
        elif end > done:
            found, done = next(islice(smoothed, end - done - 1, None)), end
        # From the last suspect on, hindsight adds nothing that the filter had not judged.
        doubtful = end and place < last_doubted and not row.suspects
        if doubtful and (not without_suspects or _differ(estimator, found[0], without_suspects[end - 1])):
            row.suspects = suspects
        yield row, found


def _trusted(
    estimator: Estimator[Any], steps: Sequence[Step], ends: Iterable[int], rows: Iterable[TrailRow]
) -> Iterator[Step]:
    """The steps without what each input said while it was suspect. If the filter itself was, all were."""
    evidence = {name for name, source in estimator.inputs.items() if source.config.kind != "control"}
    first, before = 0, set[str]()
    for row, end in zip(rows, ends, strict=True):
        now = set(row.suspects)
        if not now <= estimator.inputs.keys():
            now |= evidence
        for place in range(first, end):
            step, absent = steps[place], now if place == end - 1 else before
            fresh = tuple(atom for atom in step.fresh if atom[0] not in absent)
            during, after = _without(step.during, before), _without(step.after, absent)
            yield Step(step.elapsed, fresh, during, after, step.ts, step.key)
        first, before = end, now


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
        shift = estimator.variables[name].axis.near(other["mean"], belief["mean"]) - belief["mean"]
        if abs(shift) > MEAN_SHIFT * belief["sd"] or other["sd"] > SPREAD_RATIO * belief["sd"]:
            return True
    return False
