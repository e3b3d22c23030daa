"""What a sum of Gaussians says about each variable."""

import math
from functools import cache
from typing import Any

import numpy as np
from scipy.special import ndtri

from tracker.estimators.protocol import QUANTILES, Beliefs, share_between
from tracker.estimators.state_space.equations import Equations
from tracker.estimators.state_space.gaussians import gaussian, variance_of
from tracker.estimators.state_space.machine import (
    COUNT,
    HIGH,
    INPUTS,
    LOG_WEIGHT,
    LOW,
    MEAN,
    MODE,
    STATE,
    TURN,
    Machine,
)
from tracker.estimators.state_space.update import columns, measure, take_controls
from tracker.models.axes import Axis, Belief, Circle
from tracker.models.conditioning import shortest
from tracker.models.zones.positions import Pair, Positions, evenly_weighted
from tracker.numerics.gaussian import cdf, log_density, mixture_quantile
from tracker.numerics.kernels import in_place, jitable
from tracker.numerics.simd import dot
from tracker.numerics.types import Floats

_POINTS, _FEW = 1024, 10
_CLEAR = 4.0
"""A Gaussian this many standard deviations from a bound has less beyond it than points could show."""
_LEVELS = [float(level) for level in QUANTILES]


@jitable
def _clipped(mean: float, sd: float, low: float, high: float) -> tuple[float, float]:
    """The mean and variance of a normal whose tails sit at the bounds."""
    first, second = 0.0, 1.0
    for side in (-1.0, 1.0):
        z = (high - mean if side > 0 else mean - low) / sd
        if z < 8:
            density, tail = math.exp(log_density(z, 1.0)), cdf(-z)
            first, second = first - side * (density - z * tail), second - z * density - tail * (1 - z * z)
    return mean + first * sd, max(second - first * first, 0.0) * sd * sd


@in_place()
def describe(m: Machine, state: Floats, parts: Floats, moments: Floats) -> None:
    """Fills `parts` (variables, Gaussians, 3) with weights, means and sds, and `moments` (variables, 2).

    The means of an angle are within half a turn of its mean direction.
    """
    count, f = int(state[COUNT]), m.wide[m.size, : columns(m)]
    take_controls(m, state, INPUTS + m.controls)
    for v in range(len(moments)):
        own, i, turn = parts[v], int(m.sensors[m.readings + v, STATE]), m.sensors[m.readings + v, TURN]
        low, high = (m.states[LOW, i], m.states[HIGH, i]) if i >= 0 else (-math.inf, math.inf)
        east = north = first = second = 0.0
        for k in range(count):
            g = gaussian(m, state, k)
            own[k, 0], own[k, 1] = (
                math.exp(g[LOG_WEIGHT]),
                g[MEAN + i] if i >= 0 else measure(m, g, m.readings + v, f)[0],
            )
            own[k, 2] = math.sqrt(variance_of(m, g, i) if i >= 0 else dot(f, 0, f, 0, len(f)))
            if turn and count > 1:
                east += own[k, 0] * math.cos(own[k, 1] * math.tau / turn)
                north += own[k, 0] * math.sin(own[k, 1] * math.tau / turn)
        centre = math.atan2(north, east) * turn / math.tau if turn and count > 1 else own[0, 1]
        for k in range(count):
            own[k, 1] = centre + shortest(own[k, 1] - centre, turn) if turn else own[k, 1]
            mean, variance = _clipped(own[k, 1], own[k, 2], low, high)
            first, second = (
                first + own[k, 0] * (mean - centre),
                second + own[k, 0] * ((mean - centre) ** 2 + variance),
            )
        moments[v, 0], moments[v, 1] = centre + first, math.sqrt(max(second - first * first, 0.0))


@cache
def _even_normals(size: int) -> Floats:
    """(size, `_POINTS`) that stand for a standard normal, and do so evenly in any stretch of them."""
    from scipy.stats import qmc

    return np.asarray(ndtri(qmc.Sobol(size, scramble=False).random(_POINTS).T + 0.5 / _POINTS))


class Summariser:
    """A state, or a sum of states, has the sum's own quantiles. Other variables take theirs from points."""

    def __init__(self, equations: Equations, machine: Machine) -> None:
        self._equations, self._machine = equations, machine
        bounds = [state.bounds for state in equations.config.states.values()]
        self._exact: dict[str, tuple[int, tuple[float, float]]] = {}
        """Each such variable's place and bounds."""
        for place, (name, formula) in enumerate(equations.variables.items()):
            if (i := equations.state_of(formula.value)) >= 0 or not equations.bent([formula]):
                self._exact[name] = place, bounds[i] if i >= 0 else (-math.inf, math.inf)

    def gaussians(self, state: Floats) -> Floats:
        """A view, with a row for each."""
        return state[self._machine.begin :].reshape(-1, self._machine.length)

    def controls(self, state: Floats) -> dict[str, float]:
        """Those in force."""
        values = state[INPUTS + self._machine.controls : INPUTS + 2 * self._machine.controls].tolist()
        return {
            name: v for name, v in zip(self._equations.controls, values, strict=True) if not math.isnan(v)
        }

    def points(self, state: Floats, uniforms: Floats, normals: Floats) -> Floats:
        """Of the `ContinuousModel`. `uniforms` choose each one's Gaussian, and `normals` its place there."""
        n, gaussians = self._machine.own, self.gaussians(state)
        which = np.searchsorted(np.exp(gaussians[:-1, LOG_WEIGHT]).cumsum(), uniforms, side="right")
        points = np.empty((n + bool(self._machine.modes), len(uniforms)))
        for index, g in enumerate(gaussians):
            own = which == index if len(gaussians) > 1 else slice(None)
            points[:n, own] = g[MEAN : MEAN + n, None] + g[MEAN + n :].reshape(n, n) @ normals[:, own]
            points[n:, own] = g[MODE]
        np.clip(points[:n], *self._machine.states[LOW : HIGH + 1, :, None], out=points[:n])
        return points

    def beliefs(self, state: Floats) -> Beliefs:
        equations, beliefs, points = self._equations, {}, None
        parts, moments = self._described(state)
        for name, axis in equations.axes.items():
            if name in self._exact and math.isfinite(sum(moments[self._exact[name][0]])):
                place, (low, high) = self._exact[name]
                beliefs[name] = _of_parts(parts[place], moments[place][0], moments[place][1], axis, low, high)
            else:
                points = self.even_points(state) if points is None else points
                beliefs[name] = _of_values(self._values(state, name, points), axis)
        if modes := equations.config.modes:
            gaussians = self.gaussians(state)
            shares = np.bincount(
                gaussians[:, MODE].astype(int), np.exp(gaussians[:, LOG_WEIGHT]), len(modes.states)
            )
            beliefs[modes.variable] = {
                "probs": dict(zip(modes.states, (shares / shares.sum()).tolist(), strict=True))
            }
        return beliefs

    def probability(self, state: Floats, name: str, low: float, high: float) -> float:
        """What sits at a bound counts as beyond it, so that an empty tank is `below: 0`."""
        axis, (described, moments) = self._equations.axes[name], self._described(state)
        if name in self._exact and math.isfinite(sum(moments[self._exact[name][0]])):
            place, (least, most) = self._exact[name]
            if high < least or low > most:
                return 0.0
            low, high = -math.inf if low < least else low, math.inf if high > most else high
            parts = described[place].tolist()
            return min(sum(weight * axis.between(mean, sd, low, high) for weight, mean, sd in parts), 1.0)
        values = self._values(state, name, self.even_points(state))
        inside = int(np.count_nonzero((low < values) & (values < high)))
        if _FEW <= inside <= _POINTS - _FEW or axis.turn:
            return (inside + 0.5) / (_POINTS + 1)
        # Too few points lie out there to count, but they bound what the quantiles suggest.
        guess = share_between(_of_values(values, axis), low, high)
        if inside < _FEW:
            return min(max(guess, (inside - 0.5) / _POINTS), (inside + 0.5) / _POINTS)
        return max(min(guess, (inside + 0.5) / _POINTS), (inside - 0.5) / _POINTS)

    def positions(self, state: Floats, pair: Pair) -> Positions:
        """Gaussians where both variables are linear in the states and clear of their bounds, else points."""
        equations, gaussians, n = self._equations, self.gaussians(state), self._machine.own
        if all(name in self._exact for name in pair):
            means, roots = gaussians[:, MEAN : MEAN + n], gaussians[:, MEAN + n :].reshape(-1, n, n)
            rows = [equations.state_of(equations.variables[name].value) for name in pair]
            if min(rows) >= 0:
                means, roots = means[:, rows], roots[:, rows]
            else:
                # The variables at each mean, and one step up each column of its root.
                points = means[:, :, None] + np.pad(roots, ((0, 0), (0, 0), (1, 0)))
                points = np.vstack([np.hstack(list(points)), gaussians[:, MODE].repeat(n + 1)])
                nodes, controls = (equations.variables[name].value for name in pair), self.controls(state)
                values = np.array([equations.evaluate(node, points, controls) for node in nodes])
                values = values.reshape(2, -1, n + 1).swapaxes(0, 1)
                means, roots = values[..., 0], values[..., 1:] - values[..., :1]
            covariances, bounds = roots @ roots.mT, np.array([self._exact[name][1] for name in pair])
            reach = _CLEAR * np.sqrt(covariances.diagonal(axis1=1, axis2=2))
            if ((means - reach > bounds[:, 0]) & (means + reach < bounds[:, 1])).all():
                return Positions(np.exp(gaussians[:, LOG_WEIGHT]), means.T, covariances)
        points = self.even_points(state)
        return evenly_weighted(np.array([self._values(state, name, points) for name in pair]))

    def _described(self, state: Floats) -> tuple[Floats, list[list[float]]]:
        variables = len(self._equations.variables)
        parts, moments = np.empty((variables, int(state.item(COUNT)), 3)), np.empty((variables, 2))
        describe(self._machine, state, parts, moments)
        return parts, moments.tolist()

    def even_points(self, state: Floats) -> Floats:
        return self.points(state, (np.arange(_POINTS) + 0.5) / _POINTS, _even_normals(self._machine.own))

    def _values(self, state: Floats, name: str, points: Floats) -> Floats:
        return self._equations.read(name, points, self.controls(state))


def _of_parts(parts: Floats, mean: float, sd: float, axis: Axis, low: float, high: float) -> Belief:
    if len(parts) == 1:
        if low == -high == -math.inf:
            return axis.belief(mean, sd)
        points = axis.belief(parts.item(1), parts.item(2))["quantiles"].values()
    else:
        points = sorted(mixture_quantile(parts, level) for level in _LEVELS)
    quantiles = {level: min(max(point, low), high) for level, point in zip(QUANTILES, points, strict=True)}
    return axis.to_values({"mean": mean, "sd": sd, "quantiles": quantiles})


def _of_values(values: Floats, axis: Axis) -> Belief:
    if isinstance(axis, Circle):
        direction: Any = np.angle(np.exp(values * (math.tau / axis.turn * 1j)).sum())
        values = axis.near(values, direction * axis.turn / math.tau)
    places = (np.arange(len(values)) + 0.5) / len(values)
    quantiles = dict(zip(QUANTILES, np.interp(_LEVELS, places, np.sort(values)).tolist(), strict=True))
    return axis.to_values({"mean": float(values.mean()), "sd": float(values.std()), "quantiles": quantiles})
