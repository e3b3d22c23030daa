"""A chain that steps at each multiple of a period since the epoch."""

import math
from typing import Annotated

import numpy as np
from pydantic import Field

from tracker.base.documents import Duration
from tracker.estimators.protocol import Step
from tracker.numerics.kernels import kernel
from tracker.numerics.logspace import log_product
from tracker.numerics.types import Floats

Period = Annotated[Duration, Field(ge=1e-3)]

_SLACK = 2e-6
"""Seconds. A stamp that is meant to be on a boundary may be rounded to just before it."""


def boundaries(step: Step, period: float) -> tuple[int, float]:
    """How many boundaries a step crosses, and the seconds since the latest. One at its end counts."""
    last = math.floor((step.ts + _SLACK) / period)
    return last - math.floor((step.ts - step.elapsed + _SLACK) / period), max(0.0, step.ts - last * period)


@kernel()
def ticks(stamps: Floats, period: float) -> Floats:
    """The number of the latest boundary at each stamp."""
    numbers = np.empty(len(stamps))
    for t in range(len(stamps)):
        numbers[t] = np.floor((stamps[t] + _SLACK) / period)
    return numbers


def propagate(logs: Floats, matrix: Floats, count: int = 1) -> Floats:
    """log(p · Mᶜᵒᵘⁿᵗ) from the logarithms of p, (states,), and of M, in time ∝ log count."""
    row = logs[None].copy()
    while count:
        if count % 2 or count < len(matrix):
            row, count = _product(row, matrix), count - 1
        else:
            matrix, count = _product(matrix, matrix), count // 2
    return row.reshape(-1)


def _product(left: Floats, right: Floats) -> Floats:
    out = np.empty(left.shape)
    log_product(left, np.ascontiguousarray(right), out)
    return out
