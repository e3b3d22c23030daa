"""Entities drawn from a model: any model's over given times and controls, and a continuous model's path."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import groupby, islice, tee
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tracker.errors import TrackerError
from tracker.estimators.capabilities import Sample
from tracker.estimators.protocol import Estimator, Input, Step, Variable
from tracker.estimators.stepper import steps_of
from tracker.models.censoring import CensoredNumber
from tracker.models.continuous import ContinuousModel
from tracker.numerics.types import Floats
from tracker.values import LARGEST

Values = Mapping[str, Any]
Item = TypeVar("Item")

_FIRST_BLOCK, _LARGEST_BLOCK = 8, 128
"""Steps whose readings are drawn in one call. Blocks grow, so that brief entities stay cheap."""


class Moment(NamedTuple):
    """What an entity sends at one time, and its truth, which is empty between the times asked for."""

    ts: float
    readings: dict[str, Any]
    truth: Mapping[str, str | float]


def draw_entity(
    model: Estimator[Any], given: Iterable[tuple[float, Values]], random: np.random.Generator
) -> Iterator[Moment]:
    """One entity at ascending times, each with raw values of some `given_inputs`, which join its readings.

    A sound draw may fall outside its input's valid range. The engine would reject it, so it is left out.
    So are the inputs that come from another model.
    """
    model.require("sample")
    lasting = {name for name, source in model.inputs.items() if source.config.kind in ("held", "control")}
    plan, copy = tee(_steps(model, given))
    samples = model.sample((step for step, _ in copy), random)
    for (step, values), (truth, drawn, before) in paired(plan, samples):
        sent = ((name, _as_sent(model.inputs.get(name), value)) for name, value in drawn.items())
        readings = {name: value for name, value in sent if value is not None}
        if values is not None and not before:
            yield Moment(step.ts, {**readings, **values}, truth)
            continue
        if not before:
            # Nobody asked for a step that only ends at an expiry, but what stays in force has to be sent.
            readings = {name: value for name, value in readings.items() if name in lasting}
        if readings:
            yield Moment(step.ts - before, readings, {})


def paired(steps: Iterable[Item], samples: Iterator[Sample]) -> Iterator[tuple[Item, Sample]]:
    """Each sample, with the step that it ends or comes before."""
    for step in steps:
        for sample in samples:
            yield step, sample
            if not sample.before:
                break
        else:
            return


def _as_sent(source: Input | None, value: Any) -> Any:
    """None if the engine would not take it. A name that is no input's stays, for the checks to find."""
    if source is None:
        return value
    if source.config.source:
        return None
    with suppress(ValueError):
        if source.parse(value) is not None:
            return value
    # A sensor whose valid range ends at its limit can only say in words that it is beyond.
    if isinstance(source.parse, CensoredNumber) and isinstance(value, float):
        return (None, "High", "Low")[source.parse.side(value)]
    return None


def _steps(
    model: Estimator[Any], given: Iterable[tuple[float, Values]]
) -> Iterator[tuple[Step, Values | None]]:
    """Each step with its given values, or with None if it only ends at an expiry."""
    timed, copy = tee(given)
    for steps, (_, values) in zip(steps_of(model, copy), timed, strict=True):
        yield from ((step, None) for step in steps[:-1])
        yield steps[-1], values


def sample_continuous(
    model: ContinuousModel,
    variables: Mapping[str, Variable],
    steps: Iterable[Step],
    random: np.random.Generator,
) -> Iterator[Sample]:
    """`Estimator.sample` for a continuous model. A sensor that has only a likelihood stays silent."""
    transition, steps, size = model.transition, iter(steps), _FIRST_BLOCK
    point = transition.start(1, random)
    while block := list(islice(steps, size)):
        path = np.empty((len(point), len(block)))
        for index, step in enumerate(block):
            try:
                point = _moved(model, point, step, random)
            except TrackerError:
                # The caller may want no more than the steps before this one.
                yield from _samples_at(model, variables, path, block[:index], random)
                raise
            path[:, index] = point[:, 0]
        yield from _samples_at(model, variables, path, block, random)
        size = min(2 * size, _LARGEST_BLOCK)


def _moved(model: ContinuousModel, point: Floats, step: Step, random: np.random.Generator) -> Floats:
    if step.elapsed > 0:
        point = model.transition.draw(point, step.elapsed, step.during, random)
    if not (followed := abs(point[:, 0]) < LARGEST).all():
        name = model.transition.names[int(followed.argmin())]
        raise TrackerError(f"the simulated {name} ran away or could not be followed; is the model unstable?")
    return point


def _samples_at(
    model: ContinuousModel,
    variables: Mapping[str, Variable],
    path: Floats,
    steps: list[Step],
    random: np.random.Generator,
) -> Iterator[Sample]:
    """The truth and readings of each step, at its column of the path."""
    end = 0
    for controls, run in groupby(steps, attrgetter("after")):
        start, end = end, end + len(list(run))
        points, truths, readings = np.ascontiguousarray(path[:, start:end]), {}, {}
        for name, variable in variables.items():
            column = model.variables[name](points, controls).tolist()
            truths[name] = [variable.states[int(at)] for at in column] if variable.states else column
        for name, observation in model.observations.items():
            if (drawn := observation.draw(points, controls, random)) is not None:
                readings[name] = drawn.tolist()
        for index in range(end - start):
            yield Sample(
                {name: column[index] for name, column in truths.items()},
                {name: column[index] for name, column in readings.items()},
            )
