"""The first passage of a Markov chain, exactly: the states in question absorb."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from tracker.estimators.hmm.periods import boundaries
from tracker.estimators.protocol import Step
from tracker.models.passage.course import cut, evenly
from tracker.models.passage.curve import TIMED_STEPS, Passage
from tracker.numerics.types import Floats

TIMED_POINTS = 2 * TIMED_STEPS
_CALL_BYTES = 8_000
"""What one move costs in Python, however few the states."""


def absorbed(
    logs: Floats,
    inside: Sequence[int],
    move: Callable[[Floats, Step], object],
    steps: Sequence[Step],
    period: float | None,
    timed: bool,
) -> Passage:
    """From log-probabilities (states,), which `move` changes in place. It never leaves `inside`."""
    seconds, jumps = evenly(steps, TIMED_POINTS if timed else 1), False
    horizon = seconds.item(-1)
    if timed and period:
        count, tail = boundaries(Step(horizon, ts=steps[-1].ts), period)
        if jumps := count <= TIMED_POINTS:
            ticks = horizon - tail - period * np.arange(count)[::-1]
            seconds = np.unique(np.concatenate([[0.0, horizon], ticks.clip(0, horizon)]))

    def share() -> float:
        weights = np.exp(logs - logs.max()).tolist()
        return math.fsum([weights[state] for state in inside]) / math.fsum(weights)

    chances = [share()]
    for piece in cut(steps, seconds) if timed else [steps]:
        for step in piece:
            move(logs, step)
        chances.append(max(share(), chances[-1]))
    if jumps:
        return Passage(seconds.repeat(2)[1:], np.repeat(chances, 2)[:-1])
    return Passage(seconds, np.array(chances))


def absorbed_bytes(states: int, timed: bool) -> int:
    """Roughly what `absorbed` works through."""
    return (TIMED_POINTS if timed else 1) * (_CALL_BYTES + 8 * states**2)
