"""Hands a step to the kernels."""

import math

import numpy as np

from tracker.errors import Conflict
from tracker.estimators.protocol import Step
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.machine import COUNT, INPUTS, Machine
from tracker.estimators.state_space.update import advance
from tracker.numerics.types import Floats

_UNDEFINED = "the equations give no number for this reading; look for a division by 0 or an overflow"


class Stepping:
    """Writes a step's inputs into a copy of the state, so that one call takes it."""

    def __init__(self, equations: Equations, machine: Machine) -> None:
        self.machine, count = machine, machine.controls
        self._controls = [(name, at, at + count) for at, name in enumerate(equations.controls, INPUTS)]
        self._places = {name: at for at, name in enumerate(equations.sensors, INPUTS + 2 * count)}
        self._room = machine.begin + machine.room * machine.length if machine.room > 1 else 0

    def step(self, state: Floats, step: Step) -> tuple[Floats, float]:
        """As `Estimator.step`."""
        machine, elapsed, total, last = self.machine, float(step.elapsed), 0.0, None
        if self._room:
            following = np.empty(self._room)
            following[: len(state)] = state
        else:
            following = state.copy()
        for name, during, after in self._controls:
            following[during] = step.during.get(name, math.nan)
            following[after] = step.after.get(name, math.nan)
        for name, value in step.fresh:
            if name == last:
                total, elapsed = total + advance(machine, following, elapsed), 0.0
            following[self._places[last := name]] = value
        total += advance(machine, following, elapsed)
        if total != total:
            raise Conflict(_UNDEFINED)
        if self._room:
            following = following[: machine.begin + int(following.item(COUNT)) * machine.length].copy()
        return following, total
