"""Hands a step to the kernels."""

import math
from collections.abc import Callable
from typing import Any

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
    take: Any = unchecked(advance)
    address, count, nan = int(machine), machine.controls, math.nan
    controls = [(name, at, at + count) for at, name in enumerate(equations.controls, INPUTS)]
    places = {name: at for at, name in enumerate(equations.sensors, INPUTS + 2 * count)}
    room = machine.begin + machine.room * machine.length if machine.room > 1 else 0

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
                total, elapsed = total + take(address, following, elapsed), 0.0
            following[places[last := name]] = value
        total += take(address, following, elapsed)
        if total != total:
            raise Conflict(_UNDEFINED)
        if room:
            following = following[: machine.begin + int(following.item(COUNT)) * machine.length].copy()
        return following, total

    return step
