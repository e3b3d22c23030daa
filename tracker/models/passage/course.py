"""Cuts the steps of a forecast into pieces of equal length."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from tracker.numerics.types import Floats

AnyStep = TypeVar("AnyStep", bound=Any)
"""The protocol's `Step`, which lies in a later layer."""


def evenly(steps: Sequence[Any], count: int) -> Floats:
    """(count + 1,) seconds from the start of the steps to their end."""
    return np.arange(count + 1) * (sum(step.elapsed for step in steps) / count)


def cut(steps: Sequence[AnyStep], seconds: Floats) -> list[list[AnyStep]]:
    """The steps between each two of these ascending times, which run from 0 to the end of the last step."""
    start, horizon = steps[0].ts - steps[0].elapsed, seconds.item(-1)
    ends = [*np.cumsum([step.elapsed for step in steps[:-1]]).tolist(), horizon]
    pieces, place, reached, key = [], 0, 0.0, steps[0].key
    for time in seconds[1:].tolist():
        piece = []
        while reached < time:
            end = min(time, ends[place])
            if end > reached:
                piece.append(replace(steps[place], elapsed=end - reached, ts=start + end, key=key))
            place, reached, key = place + (end == ends[place]), end, (key + 1) % 2**63
        pieces.append(piece)
    return pieces
