"""First passages of a system of equations.

The mode is a Markov chain of its own, so its passages are exact. A variable that is linear in states which
move linearly is a Gaussian process, while it stays clear of its bounds.
Any other is followed along sampled paths.
"""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache, partial

import numpy as np
from scipy.special import ndtr

from tracker.base.times import format_duration
from tracker.config.model import EventConfig
from tracker.errors import Invalid
from tracker.estimators.hmm.passage import absorbed, absorbed_bytes
from tracker.estimators.protocol import Step
from tracker.estimators.state_space.config import StateSpaceConfig
from tracker.estimators.state_space.equations import GRADIENT, Equations
from tracker.estimators.state_space.machine import generator
from tracker.estimators.state_space.transition import EquationsTransition
from tracker.models.continuous import Readout, element, stacked
from tracker.models.linear import exact_step
from tracker.models.passage.course import cut, evenly
from tracker.models.passage.curve import Passage, mixture, never, require_reach
from tracker.models.passage.linear import LinearPassages
from tracker.models.passage.paths import PATHS, Trace, sampled_bytes, sampled_passage, trace_of
from tracker.models.zones.positions import Pair
from tracker.models.zones.zone import usual_pair
from tracker.numerics.log_tables import log
from tracker.numerics.types import Floats

_LONGEST_GROWTH = 10.0
"""In e-foldings. The covariance of a process that grows for longer loses its early part to rounding."""
_UNMET = 1e-4
"""A bound is ignored if the variable never has more than this chance of being past it."""

Gaussians = Sequence[tuple[float, Floats, Floats]]
"""Each one's weight, mean (states,) and root (states, states)."""


class _LinearVariable:
    """A variable and the states that drive it, all of which have constant gradients and noise."""

    def __init__(
        self, equations: Equations, name: str, node: int, drivers: list[int], weights: Floats
    ) -> None:
        self._equations, self._drivers, n = equations, drivers, len(drivers)
        self._node, self._weights = node, weights
        drift = equations.constants[equations.table[drivers, GRADIENT:]][:, drivers]
        diffusion = np.square(equations.constants[[equations.rates[i].spread for i in drivers]])
        self._over = lru_cache(512)(partial(exact_step, drift, diffusion))
        self.growth = float(np.linalg.eigvals(drift).real.max())

        def move(elapsed: float) -> Floats:
            transition, _, root = exact_step(drift, diffusion, elapsed)
            return np.array([transition, np.zeros((n, n)), root])

        sds = np.array([state.sd for state in equations.config.states.values()])
        self.plan = LinearPassages(move, {name: self._weights}, np.diag(sds[drivers])).plan

    def passage(
        self, gaussians: Gaussians, event: EventConfig, steps: Sequence[Step], bounds: tuple[float, float]
    ) -> Passage | None:
        """None if the variable may meet one of its bounds on the way."""
        plan, (low, high), (least, most) = self.plan(event, steps), event.interval, bounds
        forced, weights = self._forced(steps, plan.steps), [weight for weight, _, _ in gaussians]
        parts = [(mean[self._drivers], root[self._drivers]) for _, mean, root in gaussians]
        if low < least:
            low, least = -math.inf, -math.inf
        if high > most:
            high, most = math.inf, math.inf
        if least > -math.inf or most < math.inf:
            means, sds = np.array([plan.moments(*part) for part in parts]).swapaxes(0, 1)
            margins = np.minimum(means + forced - least, most - means - forced) / np.maximum(sds, 1e-100)
            if np.dot(weights, ndtr(-margins.min(axis=1))) > _UNMET:
                return None
        return mixture(weights, [plan(*part, 1.0, (low, high), forced) for part in parts])

    def _forced(self, steps: Sequence[Step], count: int) -> Floats:
        """(count + 1,): the variable's course under the controls, from states of 0 and with no noise."""
        equations, terms = self._equations, {}
        nodes = [self._node, *(equations.rates[i].value for i in self._drivers)]
        for step in steps:
            zero = np.zeros((equations.size + 1, 1))
            terms[id(step.during)] = np.concatenate(
                [equations.evaluate(it, zero, step.during) for it in nodes]
            )
        states, values = np.zeros(len(self._drivers)), [terms[id(steps[0].during)][0]]
        for piece in cut(steps, evenly(steps, count)):
            for step in piece:
                (transition, integral, _), own = (
                    self._over(float(f"{step.elapsed:.9g}")),
                    terms[id(step.during)],
                )
                states = transition @ states + integral @ own[1:]
            values.append(own[0] + self._weights @ states)
        return np.array(values)


class EquationPassages:
    """For any filter of the equations."""

    def __init__(self, equations: Equations) -> None:
        self._equations = equations
        self._linear, self._transition = cache(self._linearise), cache(self._without_bound)

    def of_modes(self, shares: Floats, event: EventConfig, steps: Sequence[Step]) -> Passage:
        """From each mode's probability."""
        inside = [place for place, mode in enumerate(self._equations.modes) if mode in event.states]
        rates = generator(self._equations)
        rates[inside] = 0.0
        over = cache(lambda elapsed: exact_step(rates, np.zeros(len(rates)), elapsed)[0].clip(0))

        def move(logs: Floats, step: Step) -> None:
            logs[:] = log(np.exp(logs) @ over(float(f"{step.elapsed:.9g}")))

        return absorbed(log(shares), inside, move, steps, None, event.time_until)

    def of_gaussians(self, gaussians: Gaussians, event: EventConfig, steps: Sequence[Step]) -> Passage | None:
        """None unless the variable is a Gaussian process until the event comes."""
        linear = self._linear_for(event)
        return linear.passage(gaussians, event, steps, self._bounds(event)) if linear else None

    def of_points(self, points: Floats, now: float, event: EventConfig, steps: Sequence[Step]) -> Passage:
        """From `PATHS` points of a belief, by which the condition holds `now` with this chance."""
        (low, high), (least, most) = event.interval, self._bounds(event)
        if high < least or low > most:
            return never(steps)
        # What sits at a bound counts as beyond it.
        low = math.nextafter(low, -math.inf) if low == most else low
        high = math.nextafter(high, math.inf) if high == least else high
        return sampled_passage(self._trace(points, event, steps), steps, now, (low, high))

    def paths(self, points: Floats, pair: Pair, steps: Sequence[Step]) -> Trace:
        """As `Estimator.position_paths`, from `PATHS` points of a belief."""
        return trace_of(self._transition(-1, ""), stacked(list(map(self._readout, pair))), points, steps)

    def work_bytes(self, event: EventConfig, gaussians: int) -> int:
        """As `Estimator.passage_bytes`, for a belief of up to so many Gaussians, or with 0 for points."""
        equations, steps = self._equations, [Step(event.horizon, ts=event.horizon)]
        if event.states:
            return absorbed_bytes(len(equations.modes), event.time_until)
        linear = self._linear_for(event) if gaussians else None
        work = gaussians * linear.plan(event).work_bytes() if linear else 0
        if linear and self._bounds(event) == (-math.inf, math.inf):
            return work
        points = self._transition(-1, "").start(PATHS, np.random.default_rng(0))
        self._require_reach(event, points)
        elements = len(points) + len(equations.code) // 8
        return max(work, sampled_bytes(self._trace(points, event, steps), steps, elements))

    def warnings(self) -> Iterator[Invalid]:
        """Of each event whose chance rests on the 0 that stands in for a control that has expired."""
        equations, config = self._equations, self._equations.config
        for name, event in config.events.items():
            if not event.within or event.states:
                continue
            names = (
                (event.position or usual_pair(equations.variables) or ()) if event.side else [event.variable]
            )
            nodes = [equations.variables[each].value for each in names]
            rates = (equations.rates[i].value for node in nodes for i in equations.drivers(node))
            for symbol in equations.controls_in(*nodes, *rates):
                source = config.inputs[control := equations.controls[symbol - equations.size]]
                if source.default is None and source.expires and source.expires < event.within:
                    problem = (
                        f"{control} expires after {format_duration(source.expires)}, so this takes it as 0 "
                        "from then on; delete its 'expires' to look ahead at its present value, "
                        "or give it a 'default'"
                    )
                    yield Invalid(problem, "events", name, "within")

    def _linear_for(self, event: EventConfig) -> _LinearVariable | None:
        linear = self._linear(event.variable)
        return linear if linear and linear.growth * event.horizon < _LONGEST_GROWTH else None

    def _linearise(self, name: str) -> _LinearVariable | None:
        """A variable that is a state may have bounds, if no rate reads it."""
        equations, formula = self._equations, self._equations.variables[name]
        drivers, states = sorted(equations.drivers(formula.value)), list(equations.config.states.values())
        formulas, reads = [equations.rates[i] for i in drivers], equations.graph.reads
        fixed = [*equations.table[drivers, GRADIENT:].ravel(), *(it.spread for it in formulas)]
        if (node := equations.state_of(formula.value)) >= 0:
            weights = np.eye(equations.size)[node]
        else:
            row = equations.size + len(equations.sensors) + list(equations.variables).index(name)
            node, gradient = formula.value, equations.table[row, GRADIENT:]
            formulas, fixed, weights = (
                [*formulas, formula],
                [*fixed, *gradient],
                equations.constants[gradient],
            )
        if (
            not drivers
            or equations.bent(formulas)
            or any(reads[each] for each in fixed)
            or any(reads[it.value] >> (equations.size + len(equations.controls)) for it in formulas)
            or any(states[i].angle or (i != node and equations.bounded[i] != i) for i in drivers)
        ):
            return None
        return _LinearVariable(equations, name, node, drivers, weights[drivers])

    def _state(self, event: EventConfig) -> int:
        return self._equations.state_of(self._equations.variables[event.variable].value)

    def _bounds(self, event: EventConfig) -> tuple[float, float]:
        return self._equations.stops(event.variable)

    def _without_bound(self, state: int, key: str, stop: float | None = None) -> EquationsTransition:
        """The state passes its `min` or `max`, though expressions still see it stop there, or at `stop`."""
        config = self._equations.config

        def bounded(bound: float | None) -> StateSpaceConfig:
            states = {
                name: own.model_copy(update={key: bound}) if place == state else own
                for place, (name, own) in enumerate(config.states.items())
            }
            return config.model_copy(update={"states": states})

        equations = copy.copy(self._equations) if stop is None else Equations(bounded(stop))
        equations.config = bounded(None)
        return EquationsTransition(equations, restarts=False)

    def _may_run_away(self, event: EventConfig) -> bool:
        """Whether the variable is a state that drives itself, and is not known to settle."""
        equations, state, linear = self._equations, self._state(event), self._linear(event.variable)
        feeds_back = state >= 0 and state in equations.states_in(equations.rates[state].value)
        return feeds_back and (linear is None or linear.growth > 0)

    def _readout(self, variable: str) -> Readout:
        return partial(self._equations.evaluate, self._equations.variables[variable].value)

    def _trace(self, points: Floats, event: EventConfig, steps: Sequence[Step]) -> Trace:
        """What lies behind the event changes no path until that comes.

        But a bound there would hide how far a step passed it, and a path that ran away there would be lost.
        """
        state, (low, high), (least, most) = self._state(event), event.interval, self._bounds(event)
        key = "min" if low < least else "max" if high > most else ""
        side, stop = ("min", high) if low == -math.inf else ("max", low)
        if math.inf in (-low, high) and least < stop < most and self._may_run_away(event):
            return trace_of(self._transition(state, side, stop), element(state), points, steps)
        if key:
            return trace_of(self._transition(state, key), element(state), points, steps)
        return trace_of(self._transition(-1, ""), self._readout(event.variable), points, steps)

    def _require_reach(self, event: EventConfig, points: Floats) -> None:
        """Only a state counts as beyond a bound that it sits at. An expression of it is never `below: 0`."""
        equations, (least, most) = self._equations, self._bounds(event)
        if self._state(event) >= 0:
            if event.interval[1] < least or event.interval[0] > most:
                require_reach(event.variable, event.interval, (least, most))
        elif not equations.controls_in(equations.variables[event.variable].value):
            far, random = points.copy(), np.random.default_rng(0)
            far[: equations.size] += random.standard_normal((equations.size, PATHS)) * np.logspace(
                0, 12, PATHS
            )
            with np.errstate(all="ignore"):
                values = self._readout(event.variable)(far, {})
            least, most = np.fmin.reduce(values), np.fmax.reduce(values)
            if least < most and (event.interval[1] == least or event.interval[0] == most):
                require_reach(event.variable, event.interval, (least, most))
