"""The paths that a cloud's particles take through a forecast."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tracker.estimators.particle.noise import branch
from tracker.estimators.particle.weights import resample
from tracker.estimators.protocol import Step
from tracker.models.passage.course import cut
from tracker.models.passage.paths import PATHS, Trace
from tracker.numerics.types import Floats


def cloud_trace(model: Any, cloud: Any, variable: str, steps: Sequence[Step]) -> Trace:
    """For a `Model` and its `Cloud`. The noise is always the same, so that a chance does not flicker."""
    start = cloud.copy()
    start["particles"], start["log_weights"] = resample(cloud["particles"], cloud["log_weights"], PATHS, 0)

    def trace(seconds: Floats) -> Floats:
        moving, moves = start.copy(), 0
        values = [model.variable(moving, variable)]
        for piece in cut(steps, seconds):
            for step in piece:
                model.follow(moving, step, branch(0, moves := moves + 1))
            values.append(model.variable(moving, variable))
        return np.array(values)

    return trace
