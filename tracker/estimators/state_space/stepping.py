"""Hands a step to the kernels."""

import math
from collections.abc import Callable

import numpy as np

from tracker.errors import Conflict
from tracker.estimators.protocol import Step
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.machine import COUNT, INPUTS, Machine
from tracker.estimators.state_space.update import advance
from tracker.numerics.bundles import unchecked
from tracker.numerics.types import Floats

_UNDEFINED = "the equations give no number for this reading; look for a division by 0 or an overflow"


Stepping = Callable[[Floats, Step], tuple[Floats, float]]


def stepping(equations: Equations, machine: Machine) -> Stepping:
    """`Estimator.step`. It writes the inputs into a copy of the state, so that one call takes them."""
    take, count, nan = unchecked(advance), machine.controls, math.nan
    controls = [(name, at, at + count) for at, name in enumerate(equations.controls, INPUTS)]
    places = {name: at for at, name in enumerate(equations.sensors, INPUTS + 2 * count)}
    begin, length = machine.begin, machine.length
    room = begin + machine.room * length if machine.room > 1 else 0

    def step(state: Floats, step: Step) -> tuple[Floats, float]:
        elapsed, total, last = step.elapsed, 0.0, None
        if room:
            following = np.empty(room)
            following[: len(state)] = state
        else:
            following = state.copy()
        for name, during, after in controls:
            following[during], following[after] = step.during.get(name, nan), step.after.get(name, nan)
        for name, value in step.fresh:
            if name == last:
                total, elapsed = total + take(machine, following, elapsed), 0.0
            following[places[last := name]] = value
        total += take(machine, following, elapsed)
        if total != total:
            raise Conflict(_UNDEFINED)
        return following[: begin + int(following.item(COUNT)) * length].copy() if room else following, total

    return step
