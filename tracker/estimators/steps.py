"""The steps of one entity's sound readings, for checks and fits that run a model without an engine."""

import math
from collections.abc import Iterable, Iterator, Mapping

from tracker.estimators.protocol import Input, Step, Value


def steps_of(
    inputs: Mapping[str, Input], readings: Iterable[tuple[float, Mapping[str, object]]], key: int = 0
) -> Iterator[list[Step]]:
    """For each time and its raw values: a step to each expiry before it, and last its own.

    Times ascend. Names that are no input's are passed over, and a value that cannot be parsed raises
    `ValueError`.
    """
    in_force: dict[str, Value] = {}
    expiry: dict[str, float] = {}
    events: dict[str, Value] = {}
    now: float | None = None

    def step_to(ts: float, fresh: list[tuple[str, Value]], after: dict[str, Value]) -> Step:
        nonlocal in_force, now, key
        step = Step(0.0 if now is None else ts - now, fresh, in_force, after, ts, key)
        in_force, now, key = after, ts, key + 1
        return step

    for ts, values in readings:
        steps = []
        while (end := min(expiry.values(), default=math.inf)) < ts:
            steps.append(step_to(end, [], {n: v for n, v in in_force.items() if expiry.get(n) != end}))
            expiry = {name: later for name, later in expiry.items() if later > end}
        fresh, after = [], dict(in_force)
        for name in sorted(values.keys() & inputs.keys()):
            config, value = inputs[name].config, inputs[name].parse(values[name])
            if value is None:
                continue
            if config.kind in ("held", "control"):
                after[name] = value
                expiry[name] = ts + (config.expires or math.inf)
            elif config.kind == "sample" or events.get(name) != value:
                fresh.append((name, value))
                events[name] = value
        yield [*steps, step_to(ts, fresh, after)]
