"""A model's expressions as one tape, and what their form shows: what is linear, an angle, or linked."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from tracker.errors import Invalid
from tracker.estimators.protocol import connected
from tracker.estimators.state_space.config import MAX_MODES, Expression, Method, StateSpaceConfig
from tracker.models.axes import LINE, RADIANS, Axis, Circle
from tracker.models.continuous import Controls
from tracker.models.expressions import tape
from tracker.models.expressions.graph import Graph
from tracker.models.expressions.parser import ExpressionParser
from tracker.models.undefined import finite
from tracker.numerics.types import Floats, Ints

FIRST, MIDDLE, LAST, VALUE, SPREAD, BENT, GRADIENT = range(7)
"""The columns of `Equations.table`. The tape's rows up to `MIDDLE` give the registers `VALUE` and `SPREAD`,
and the rest those of the gradient. `BENT` is 1 past the last state in which the function is not linear."""

_BLOCK = 512
_GAUSSIANS = 24


@dataclass(frozen=True, slots=True)
class Formula:
    """A rate, a sensor or a variable, as nodes."""

    path: tuple[str, ...]
    """Where the config has it."""
    value: int
    spread: int
    """The standard deviation of its noise."""


class Equations:
    """Symbols are the states, then the controls, then the modes. Rates and wanders are for one second."""

    def __init__(self, config: StateSpaceConfig) -> None:
        self.config, self.size, self.controls = config, len(config.states), config.controls
        self.modes = config.modes.states if config.modes else []
        self.defaults = [config.inputs[name].default or 0.0 for name in self.controls]
        graph = self.graph = Graph(self.size + len(self.controls) + len(self.modes))
        self._states = (1 << self.size) - 1
        self.bounded = [self._clipped(i, *state.bounds) for i, state in enumerate(config.states.values())]
        """The node of each state, kept within its bounds."""
        self._open: list[str] = []
        self._shown: dict[str, int] = {}
        self._parser = self._make_parser()

        self.variables = {
            name: Formula(("variables", name), self._variable(name), graph.zero)
            for name in config.variables or config.states
        }
        self.rates = [self._rate(name) for name in config.states]
        self.sensors = {name: self._sensor(name) for name in config.sensors}
        self.switches = self._switches()
        """Nodes that move by about 1 wherever the rates may change their course."""
        self.code, self.table = self._lay_out()
        """`table` has a row for each rate, then each sensor, then each variable."""
        self.constants = graph.constants()
        self.axes = {name: self._axis(each.value) for name, each in self.variables.items()}
        self.sensor_axes = {name: self._sensor_axis(name) for name in self.sensors}
        self._require_numbers()

    def _clipped(self, node: int, low: float, high: float) -> int:
        for operation, bound in ((tape.MAX, low), (tape.MIN, high)):
            node = (
                self.graph.apply(operation, node, self.graph.number(bound)) if abs(bound) < math.inf else node
            )
        return node

    def _make_parser(self) -> ExpressionParser:
        config, graph = self.config, self.graph
        names: dict[str, Callable[[], int]] = {n: partial(self._variable, n) for n in config.variables or ()}
        nodes = dict(zip(config.states, self.bounded, strict=True))
        nodes |= {name: node for node, name in enumerate([*self.controls, *self.modes], self.size)}
        nodes |= {name: graph.number(value) for name, value in config.parameters.items()}
        curves = {name: graph.curve(curve.at, curve.values) for name, curve in config.curves.items()}
        return ExpressionParser(
            graph, names | {name: partial(int, node) for name, node in nodes.items()}, curves
        )

    def _parse(self, expression: Expression, *path: str) -> int:
        with _blamed(*path):
            return (
                self._parser.parse(expression)
                if isinstance(expression, str)
                else self.graph.number(expression)
            )

    def _variable(self, name: str) -> int:
        if name in self.config.states:
            return self.bounded[list(self.config.states).index(name)]
        if name in self._open:
            raise Invalid(f"{name!r} is defined by itself: {' → '.join([*self._open, name])}")
        if name not in self._shown:
            self._open.append(name)
            self._shown[name] = self._parse((self.config.variables or {})[name], "variables", name)
            self._open.pop()
        return self._shown[name]

    def _rate(self, name: str) -> Formula:
        state, graph = self.config.states[name], self.graph
        per = state.per or self.config.per
        rate, wander = (self._parse(getattr(state, key), "states", name, key) for key in ("rate", "wander"))
        rate = graph.apply(tape.DIVIDE, rate, graph.number(per))
        return Formula(
            ("states", name, "rate"), rate, graph.apply(tape.DIVIDE, wander, graph.number(per**0.5))
        )

    def _sensor(self, name: str) -> Formula:
        sensor, path = self.config.inputs[name], ("inputs", name, "measures")
        if sensor.measures is not None:
            value = self._parse(sensor.measures, *path)
        elif name in self.config.states or name in self.variables:
            value = self._variable(name)
        else:
            raise Invalid("'measures' is missing, and no state or variable has this input's name", *path[:2])
        return Formula(path, value, self._parse(sensor.sd or 0.0, "inputs", name, "sd"))

    def _switches(self) -> list[int]:
        graph, do, found = self.graph, self.graph.apply, set()
        moving = sum(1 << i for i, rate in enumerate(self.rates) if {rate.value, rate.spread} != {graph.zero})
        clips = graph.parts(self.bounded)
        for node in graph.parts(node for rate in self.rates for node in (rate.value, rate.spread)):
            operation, a, b, c = graph.nodes[node]
            if node in clips or not graph.reads[node] & moving:
                continue
            if operation in (tape.LESS, tape.AT_MOST, tape.FLOOR, tape.TANH):
                found.add(node)
                if operation == tape.FLOOR:
                    found.add(do(tape.MULTIPLY, a, graph.number(4.0)))
            elif operation in (tape.SIN, tape.COS):
                found.add(a)
            elif operation in (tape.MIN, tape.MAX):
                found.add(do(tape.LESS, a, b))
            elif operation == tape.EXP:
                found.add(do(tape.LOG, do(tape.ADD, graph.one, do(tape.MULTIPLY, a, a))))
            elif operation == tape.CURVE:
                found.add(
                    do(tape.CURVE, a, *graph.curve(graph.curves[0, b : c + 1].tolist(), range(c + 1 - b)))
                )
        return sorted(found)

    def _lay_out(self) -> tuple[tape.Code, Ints]:
        """All the rates share one stretch of the tape, and each sensor and variable has its own."""
        graph, rows = self.graph, []
        order: list[int] = []
        for group in (self.rates, *[[each] for each in (*self.sensors.values(), *self.variables.values())]):
            values = [each.value for each in group]
            gradients = [graph.derivatives(values, state) for state in range(self.size)]
            needed = graph.parts(
                [*values, *[each.spread for each in group], *self.switches * (group is self.rates)]
            )
            further = sorted({*graph.parts(node for nodes in gradients for node in nodes)} - {*needed})
            ends = [len(order)]
            for operations in (needed, further):
                order += [node for node in operations if graph.reads[node]]
                ends.append(len(order))
            bent = self.bent(group).bit_length()
            for each, *gradient in zip(group, *gradients, strict=True):
                rows.append([*ends, each.value, each.spread, bent, *gradient])
        return graph.code(order), np.array(rows, np.int64)

    def bent(self, formulas: Sequence[Formula]) -> int:
        """The states, as bits, that keep these from being linear with constant noise."""
        bent = self.graph.bends([each.value for each in formulas], self._states)
        for each in formulas:
            bent |= self.graph.reads[each.spread] & self._states
        return bent

    def states_in(self, *nodes: int) -> list[int]:
        """The states that some nodes depend on."""
        return [i for i in range(self.size) if any(self.graph.reads[node] >> i & 1 for node in nodes)]

    def controls_in(self, *nodes: int) -> list[int]:
        """The symbols of the controls that some nodes depend on."""
        symbols = range(self.size, self.size + len(self.controls))
        return [i for i in symbols if any(self.graph.reads[node] >> i & 1 for node in nodes)]

    def drivers(self, node: int) -> list[int]:
        """The states that a node depends on, now or through their rates."""
        found = self.states_in(node)
        for state in found:
            found += [i for i in self.states_in(self.rates[state].value) if i not in found]
        return found

    def bears_on(self, name: str, variable: str) -> bool:
        """Whether an input and a variable are linked by the symbols that equations share."""
        modes = self.size + len(self.controls)

        def read(*nodes: int) -> set[int]:
            symbols = range(modes + len(self.modes))
            return {min(i, modes) for i in symbols for node in nodes if self.graph.reads[node] >> i & 1}

        if name in self.controls:
            return True
        own = read(self.sensors[name].value, self.sensors[name].spread)
        groups = [{state, *read(rate.value, rate.spread)} for state, rate in enumerate(self.rates)]
        groups += [read(each.value, each.spread) for each in self.sensors.values()]
        groups = [group.difference(range(self.size, modes)) for group in groups]
        wanted = read(self.variables[variable].value) if variable in self.variables else {modes}
        return any(own & connected(symbol, groups) for symbol in wanted)

    def state_of(self, node: int) -> int:
        """The state that a node is, or -1."""
        return self.bounded.index(node) if node in self.bounded else -1

    def stops(self, variable: str) -> tuple[float, float]:
        """The bounds of the state that a variable is, if it is one."""
        state = self.state_of(self.variables[variable].value)
        return list(self.config.states.values())[state].bounds if state >= 0 else (-math.inf, math.inf)

    def unit(self, variable: str) -> str | None:
        """That of the state that a variable is, or else of a sensor that reads just the variable."""
        node = self.variables[variable].value
        own = list(self.config.states.values())[state].unit if (state := self.state_of(node)) >= 0 else None
        read = (self.config.inputs[name].unit for name, it in self.sensors.items() if it.value == node)
        return own or next(filter(None, read), None)

    def _axis(self, node: int) -> Axis:
        """A circle for an angle in radians or degrees. It starts at 0 if the expression takes a remainder."""
        periods = {i: math.tau for i, state in enumerate(self.config.states.values()) if state.angle}
        centred, numbers = True, self.constants.tolist()
        for part in self.graph.parts([node]):
            operation, a, b, _ = self.graph.nodes[part]
            centred &= operation != tape.FLOOR
            if operation == tape.ATAN2:
                # With a fixed second argument it is atan, which does not go round.
                periods[part] = math.tau if self.graph.reads[b] else 0.0
            elif operation in (tape.ADD, tape.SUBTRACT):
                periods[part] = periods.get(a) or periods.get(b, 0.0)
            elif operation == tape.MULTIPLY:
                periods[part] = abs(periods.get(a, 0) * numbers[b] + periods.get(b, 0) * numbers[a])
            elif operation == tape.DIVIDE and numbers[b]:
                periods[part] = abs(periods.get(a, 0) / numbers[b])
        for turn in (math.tau, 360.0):
            if math.isclose(periods.get(node, 0), turn, rel_tol=1e-3):
                return Circle(-turn / 2, turn / 2) if centred else Circle(0.0, turn)
        return LINE

    def _sensor_axis(self, name: str) -> Axis:
        sensor, axis = self.config.inputs[name], self._axis(self.sensors[name].value)
        axis = LINE if sensor.angle is False else RADIANS if sensor.angle and not axis.turn else axis
        sensor.require_axis(axis, "inputs", name)
        return axis

    def choose(self) -> tuple[Method, int, str]:
        """The method, the most Gaussians that it keeps, and the reason in words."""
        config, names = self.config, list(self.config.states)
        bounded = [i for i, node in enumerate(self.bounded) if node >= self.size]
        causes = [f"{names[i]} has bounds" for i in bounded]
        for each in (*self.rates, *self.sensors.values()):
            bent, subject = self.bent([each]), "the rate of " * (each.path[0] == "states") + each.path[1]
            if free := [name for i, name in enumerate(names) if bent >> i & 1 and i not in bounded]:
                causes.append(f"{subject} is not linear in {', '.join(free)}")
        cause = causes[-1] if causes else "the equations are linear"
        if config.method == "kalman" and causes:
            raise Invalid(f"the Kalman filter needs a linear model, and {cause}; use 'auto'", "method")
        if config.method != "auto":
            return config.method, config.gaussians or 1, "it is set so"
        return ("ukf", config.gaussians or _GAUSSIANS, cause) if causes else ("kalman", 1, cause)

    def evaluate(self, node: int, points: Floats, controls: Controls) -> Floats:
        """A node's value (count,) at some points. With modes, their last row is the mode's index."""
        if node < self.size:
            return np.array(points[node])
        count, given = points.shape[1], self.size + len(self.controls)
        code, values = self._code(node), np.empty(count)
        registers = np.repeat(self.constants[:, None], min(count, _BLOCK), axis=1)
        registers[self.size : given] = np.reshape(self.given(controls), (-1, 1))
        for start in range(0, count, _BLOCK):
            block = points[:, start : start + _BLOCK]
            lanes = block.shape[1]
            registers[: self.size, :lanes] = block[: self.size]
            for mode in range(len(self.modes)):
                registers[given + mode, :lanes] = block[-1] == mode
            tape.run(code, 0, len(code), self.graph.curves, registers, lanes)
            values[start : start + lanes] = registers[node, :lanes]
        return values

    def read(self, variable: str, points: Floats, controls: Controls) -> Floats:
        """A variable at some points, finite and on its axis."""
        values = finite(self.evaluate(self.variables[variable].value, points, controls))
        return np.asarray(self.axes[variable].value(values))

    def tangent(self, variable: str, states: Floats, mode: int) -> tuple[float, Floats]:
        """A variable's value and gradient at one point, with each control at its default."""
        row = self.table[self.size + len(self.sensors) + list(self.variables).index(variable)]
        registers, symbols = self.constants[:, None].copy(), [*states, *self.defaults]
        registers[: len(symbols) + len(self.modes), 0] = *symbols, *(np.arange(len(self.modes)) == mode)
        tape.run(self.code, int(row[FIRST]), int(row[LAST]), self.graph.curves, registers, 1)
        return registers.item(row[VALUE]), registers[row[GRADIENT:], 0]

    def _code(self, node: int) -> tape.Code:
        """The stretch of the tape that gives a function's value or spread."""
        first, middle = self._stretches[node]
        return self.code[first:middle]

    @cached_property
    def _stretches(self) -> Mapping[int, tuple[int, int]]:
        return {row[key]: (row[FIRST], row[MIDDLE]) for row in self.table.tolist() for key in (VALUE, SPREAD)}

    def given(self, controls: Controls) -> list[float]:
        """The value of each control."""
        return list(map(controls.get, self.controls, self.defaults))

    def _require_numbers(self) -> None:
        """Refuses what is undefined wherever it is tried, and a sensor with no noise or nothing to read."""
        states = np.array([(state.mean, state.sd) for state in self.config.states.values()])
        points = states[:, :1] + states[:, 1:] * np.random.default_rng(0).standard_normal(
            (self.size, MAX_MODES)
        )
        points = np.vstack([points, np.arange(MAX_MODES) % max(len(self.modes), 1)])
        trials = [{}, dict.fromkeys(self.controls, 0.7)]
        for each in (*self.rates, *self.sensors.values(), *self.variables.values()):
            noise = (*each.path[:2], "wander" if each.path[0] == "states" else "sd")
            for node, path in ((each.value, each.path), (each.spread, noise)):
                if not self.graph.reads[node]:
                    values = self.constants[node : node + 1]
                else:
                    values = np.concatenate([self.evaluate(node, points, controls) for controls in trials])
                if not np.isfinite(values).any():
                    raise Invalid("this is not a finite number; look for a division by 0", *path)
                if path[::2] == ("inputs", "sd") and not (values > 0).any():
                    raise Invalid("a sensor's noise must be above 0", *path)


@contextmanager
def _blamed(*path: str) -> Iterator[None]:
    """Points an error at an expression, unless it is already known to be in one that this uses."""
    try:
        yield
    except Invalid as error:
        raise Invalid(str(error), *(error.path or path)) from None
