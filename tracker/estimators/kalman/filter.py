"""The `kalman` family: a linear model's exact belief, one step at a time."""

import json
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from tracker.config.model import EventConfig
from tracker.errors import Conflict, Invalid
from tracker.estimators import health
from tracker.estimators.capabilities import Sample
from tracker.estimators.columns import as_columns, checked_times
from tracker.estimators.fitting import CONTINUOUS_OPTIONS, Fitter
from tracker.estimators.kalman import steps
from tracker.estimators.kalman.config import KalmanConfig
from tracker.estimators.kalman.continuous import linear_model
from tracker.estimators.kalman.sequences import Track, smooth_parsed
from tracker.estimators.kalman.steps import advance
from tracker.estimators.kalman.system import System
from tracker.estimators.lazy import Mapped
from tracker.estimators.protocol import (
    Beliefs,
    Condition,
    Estimator,
    Gauge,
    Input,
    Prediction,
    Smoothed,
    Step,
    Variable,
    connected,
)
from tracker.estimators.sampling import sample_continuous
from tracker.models.axes import LINE, LOGARITHM
from tracker.models.censoring import CensoredNumber
from tracker.models.continuous import ContinuousModel
from tracker.models.linear import LinearTransition
from tracker.models.marginals import with_marginals
from tracker.models.passage.curve import Passage, never, require_reach
from tracker.models.passage.linear import LinearPassages
from tracker.models.passage.paths import PATHS, Trace, trace_of
from tracker.models.scale import Scale
from tracker.models.zones.positions import Pair, Positions
from tracker.models.zones.zone import Zone
from tracker.numerics.types import Floats

_ABOUT = re.compile(r"(?<=\w) about ([^ ()]+)(?=\)(?:; |$))")


class KalmanFilter(Estimator[Floats]):
    """A square-root Kalman filter that gates outliers and follows jumps. `steps` lays out its state."""

    Config = KalmanConfig
    temporal = True
    fitter = Fitter("tracker.learning.continuous:fit_kalman_model", CONTINUOUS_OPTIONS)
    renewable = frozenset({"sensors"})
    config: KalmanConfig

    def __init__(self, config: KalmanConfig) -> None:
        super().__init__(config)
        system = self.system = System(config.components)
        self.move = lru_cache(maxsize=512)(system.move)
        sums = config.variables or {name: {name: 1.0} for name in config.components}
        self.variables = {
            name: Variable(axis=config.axis_of(terms), unit=config.unit_of(terms))
            for name, terms in sums.items()
        }
        self.weights = np.array([system.row(terms) for terms in sums.values()])
        """(variables, n): each variable's weights on the state."""
        self._gauges = np.hstack([np.zeros((len(sums), steps.WEIGHTS)), self.weights])
        self._gauges[:, steps.OFFSET] = self.weights @ system.means
        self._rows = {name: system.row({name: 1.0}) for name in config.components}
        self._rows |= zip(sums, self.weights, strict=True)

        # In the order in which the engine sorts readings, so that a whole sequence gives the same beliefs.
        self.order = {name: index for index, name in enumerate(sorted(config.inputs))}
        self._names = list(self.order)
        self.parsers = {
            name: CensoredNumber(sensor, config.axis_of(sensor.measures or {name: 1.0}))
            for name, sensor in config.inputs.items()
        }
        self._logged = {name for name, parse in self.parsers.items() if parse.axis is LOGARITHM}
        self.sensors = np.array([self._sensor(name) for name in self.order])
        self.inputs = {
            name: Input(sensor, self.parsers[name], self._scale(name))
            for name, sensor in config.inputs.items()
        }

        n = system.size
        self._work = steps.scratch(n)
        """For the kernels, which hold the GIL throughout."""
        table = health.start([row[steps.WEIGHTS :].tobytes() for row in self.sensors])
        self.health_at = n + n * n + steps.VOLATILITY + steps.PER_INPUT * len(self.order)
        self._prior = np.concatenate([np.zeros(self.health_at), table.ravel()])
        self._prior[n : n + n * n] = system.root.ravel()
        self._prior[n + n * n + steps.SCALE] = 1.0

    def _sensor(self, name: str) -> Floats:
        sensor, system, volatility = self.config.inputs[name], self.system, self.config.volatility
        weights = np.sum([w * self._rows[term] for term, w in (sensor.measures or {name: 1.0}).items()], 0)
        if not weights.any():
            raise Invalid("these weights add up to nothing", "inputs", name, "measures")
        # A jump is shared among the components as their uncertainty at the start is.
        direction = system.root @ (weights @ system.root)
        if weights @ direction <= 0:
            direction = weights
        parse, farthest = self.parsers[name], math.inf
        if parse.axis.turn and (turning := self._turning(weights)):
            direction = np.sum([system.shift(each) * (weights @ system.shift(each)) for each in turning], 0)
            farthest = math.inf if self.config.components[turning[0]].per else parse.axis.turn / 2
        learns = (
            (volatility.memory, volatility.strength) if volatility and volatility.input == name else (0, 0)
        )
        settings = [
            weights @ system.means,
            sensor.sd**2,
            sensor.gate or sensor.jump or math.inf,
            *parse.limits,
        ]
        return np.concatenate(
            [
                settings,
                learns,
                [parse.axis.turn, farthest, bool(sensor.jump)],
                weights,
                direction / (weights @ direction),
            ]
        )

    def _turning(self, weights: Floats) -> list[str]:
        """The components that take an angle's whole turns: its trends, or its levels, or else its widest."""
        parts = self.config.components
        own = [name for name in parts if weights @ self.system.shift(name)]
        for kind in ("trend", "level"):
            if found := [name for name in own if parts[name].type == kind]:
                return found
        return [max(own, key=lambda name: parts[name].sd)] if own else []

    def _scale(self, name: str) -> Scale:
        system, sensor, noise = self.system, self.sensors[self.order[name]], self.config.inputs[name].sd
        weights = sensor[steps.WEIGHTS : steps.WEIGHTS + system.size]

        def drift(seconds: float) -> float:
            move = system.move(seconds)
            roots = np.hstack([(move[0] - np.eye(system.size)) @ system.root, move[1], move[2]])
            return math.hypot(noise, noise, *(weights @ roots))

        sources = self.sources(self.config.inputs[name].measures or [name])
        parts = [part for source, part in self.config.components.items() if source in sources]
        unbounded = any(part.type in ("level", "trend") for part in parts)
        spread = math.hypot(noise, *(weights @ system.root))
        axis, mean = self.parsers[name].axis, float(sensor[steps.OFFSET])
        return Scale.on_axis(axis, mean, spread, drift if unbounded else None, noise)

    def sources(self, names: Iterable[str]) -> set[str]:
        """The components that some variables or components are made of, or follow."""
        components, found = self.config.components, set()
        for name in names:
            if name in components:
                found |= {name, *self.sources(components[name].follows or ())}
            else:
                found |= self.sources((self.config.variables or {})[name])
        return found

    def bears_on(self, name: str, variable: str, findings: Collection[str] = ()) -> bool:
        return name in self._bearing[variable]

    @cached_property
    def _bearing(self) -> dict[str, set[str]]:
        """Each variable's inputs: those that shared components link to it."""
        read = {each: self.sources(sensor.measures or [each]) for each, sensor in self.config.inputs.items()}
        bearing = {}
        for variable in self.variables:
            linked = [connected(source, list(read.values())) for source in self.sources([variable])]
            bearing[variable] = {name for name, own in read.items() if any(own & each for each in linked)}
        return bearing

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> Floats:
        state = self._prior.copy()
        if not beliefs:
            return state
        n = self.system.size
        named = np.array([self._rows[name] for name in beliefs])
        means, sds = np.array([self._normal(name, belief) for name, belief in beliefs.items()]).T
        gain, root = with_marginals(self.system.root, named, sds)
        state[:n], state[n : n + n * n] = gain @ (means - named @ self.system.means), root.ravel()
        return state

    def _normal(self, name: str, belief: Mapping[str, Any]) -> tuple[float, float]:
        """A variable's belief as a mean and sd on its axis."""
        axis = self.variables[name].axis
        mean, sd = axis.normal(belief["mean"], belief["sd"])
        return axis.near(mean, self._rows[name] @ self.system.means), sd

    def step(self, state: Floats, step: Step) -> tuple[Floats, float]:
        state, elapsed, total = state.copy(), float(step.elapsed), 0.0
        move = self.move(elapsed)
        if not step.fresh and elapsed:
            steps.predict(state, move, self.system.size, elapsed, self._work)
        for name, value in step.fresh:
            if name in self._logged:
                value, stretch = map(float, self.parsers[name].points(value))
                total += stretch
            total += advance(state, move, elapsed, self.sensors, self.order[name], value, self._work)
            elapsed = 0.0
        if not math.isfinite(total):
            raise Conflict("the reading is too far from anything that the model allows")
        return state, total

    def moments(self, state: Floats) -> tuple[Floats, Floats]:
        """The mean (n,) and covariance (n, n) of the elements in `system.names`, on their axes."""
        n = self.system.size
        root = state[n : n + n * n].reshape(n, n)
        return state[:n] + self.system.means, root @ root.T

    def summarise(self, state: Floats) -> dict[str, Any]:
        n, beliefs = self.system.size, {}
        for (name, variable), (mean, sd) in zip(self.variables.items(), self._read(state), strict=True):
            beliefs[name] = variable.axis.belief(mean, sd)
        report = health.report_from(state[self.health_at :].tolist(), 0, self._names)
        if self.config.volatility:
            report["volatility"] = math.sqrt(state.item(n + n * n + steps.SCALE))
        return {"beliefs": beliefs, "health": report}

    def probability(self, state: Floats, variable: str, low: float, high: float) -> float:
        mean, sd = self._read(state)[list(self.variables).index(variable)]
        return self.variables[variable].axis.between(mean, sd, low, high)

    def _read(self, state: Floats) -> list[list[float]]:
        """Each variable's mean and sd, on its axis."""
        # Not kept between calls, since several threads may read at once.
        table = np.empty((len(self._gauges), 2))
        steps.read(state, self._gauges, self._work, table)
        found: list[list[float]] = table.tolist()
        return found

    def first_passage(self, state: Floats, event: EventConfig, course: Sequence[Step]) -> Passage:
        if not (span := self.variables[event.variable].axis.span(*event.interval)):
            return never(course)
        n, offset = self.system.size, float(self._rows[event.variable] @ self.system.means)
        root, scale = state[n : n + n * n].reshape(n, n), state.item(n + n * n + steps.SCALE)
        return self._passages.plan(event, course)(
            state[:n], root, scale, (span[0] - offset, span[1] - offset)
        )

    def passage_bytes(self, event: EventConfig) -> int:
        if self.variables[event.variable].axis is LOGARITHM:
            require_reach(event.variable, event.interval, (0.0, math.inf))
        return self._passages.plan(event).work_bytes()

    def positions(self, state: Floats, pair: Pair) -> Positions:
        return self._positions(*self.moments(state), pair)

    def _positions(self, mean: Floats, covariance: Floats, pair: Pair) -> Positions:
        rows = np.array([self._rows[name] for name in pair])
        return Positions(np.ones(1), (rows @ mean)[:, None], (rows @ covariance @ rows.T)[None])

    def position_paths(self, state: Floats, pair: Pair, course: Sequence[Step]) -> Trace:
        system, n, rows = self.system, self.system.size, np.array([self._rows[name] for name in pair])
        root, scale = state[n : n + n * n].reshape(n, n), state.item(n + n * n + steps.SCALE)
        diffusion = system.diffusion * np.where(system.steady, 1.0, scale)
        transition = LinearTransition(system.names, system.means, root, system.drift, diffusion)
        points = state[:n, None] + transition.start(PATHS, np.random.default_rng(1))
        return trace_of(transition, lambda points, controls: rows @ points, points, course)

    @cached_property
    def _passages(self) -> LinearPassages:
        return LinearPassages(self.system.move, self._rows, self.system.root)

    def gauges(self) -> dict[str, Gauge]:
        gauges, volatile = {}, self.config.volatility and self.config.volatility.input
        for name, sensor in self.config.inputs.items():
            (measured, weight), *others = (sensor.measures or {name: 1.0}).items()
            if measured in self.variables and weight == 1 and not others:
                limits = self.parsers[name]
                gauges[name] = Gauge(measured, sensor.sd, limits.below, limits.above, name == volatile)
        return gauges

    def predict_readings(
        self, state: Floats, inputs: Sequence[str], variables: Sequence[str]
    ) -> dict[str, Prediction]:
        gauges = self.gauges()
        return {name: gauges.get(name, "it does not read one variable directly") for name in inputs}

    def smooth(self, steps: Sequence[Step], start: Floats | None = None) -> Sequence[Beliefs]:
        track, rows = self._smoothed(steps, start)
        return Mapped(track.beliefs, rows)

    def smooth_between(
        self, steps: Sequence[Step], start: Floats, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        track, rows = self._smoothed(steps, start)

        def chance(row: int, span: Condition) -> float:
            if isinstance(span, Zone):
                moments = track.state_means[row], track.state_covariances[row]
                return span.chance(self._positions(*moments, span.pair))
            axis, means, sds = track.normals[span[0]]
            return axis.between(means.item(row), sds.item(row), *span[1:])

        return ((track.beliefs(row), [chance(row, span) for span in spans]) for row in rows)

    def _smoothed(self, steps: Sequence[Step], start: Floats | None) -> tuple[Track, Any]:
        """The track, and each step's row in it."""
        times, readings, rows = as_columns(steps)
        values = np.array([readings.get(name, [None] * len(times)) for name in self.order], np.float64)
        return smooth_parsed(self, checked_times(times), values, start), rows

    @cached_property
    def continuous(self) -> ContinuousModel:
        """The model apart from this filter."""
        weights = dict(zip(self.order, self.sensors[:, steps.WEIGHTS :][:, : self.system.size], strict=True))
        sensors = {
            name: (weights[name], each, self.parsers[name]) for name, each in self.config.inputs.items()
        }
        variables = {name: (self._rows[name], each.axis) for name, each in self.variables.items()}
        return linear_model(self.system, sensors, variables)

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        return sample_continuous(self.continuous, self.variables, steps, random)

    def warm_up(self) -> None:
        super().warm_up()
        self.step(self.start(), Step(1.0, [(next(iter(self.order)), 1.0)]))

    def renew(self, state: Floats) -> Floats:
        kept = self.system.size * (self.system.size + 1) + steps.VOLATILITY
        return np.append(state[:kept], self._prior[kept:])

    def layout(self) -> dict[str, str]:
        parts = "; ".join(self._described().values())
        return super().layout() | {"components": parts, "sensors": ", ".join(self.order)}

    def _described(self) -> dict[str, str]:
        return {
            name: f"{name} ({part.type}{'' if part.axis is LINE else f', {part.axis}'})"
            for name, part in self.config.components.items()
        }

    def origin(self) -> dict[str, str]:
        return {"means": json.dumps(self.system.means.tolist())}

    def restate(self, stored: dict[str, str]) -> dict[str, str]:
        """Components may have been added, and their elements then have no stored mean."""
        if "components" not in stored:
            return stored
        stored, present = stored if "means" in stored else self._with_means(stored), self._described()
        kept = [name for name, text in present.items() if f"; {text}; " in f"; {stored['components']}; "]
        if len(kept) == len(present) or "; ".join(present[name] for name in kept) != stored["components"]:
            return stored
        means = iter(json.loads(stored["means"]))
        grown = [next(means) if owner in kept else None for owner in self.system.owners]
        return stored | {"components": "; ".join(present.values()), "means": json.dumps(grown)}

    def _with_means(self, stored: dict[str, str]) -> dict[str, str]:
        """Format 1 has each component's mean beside its type, to six digits."""
        text, components = _ABOUT.sub("", stored["components"]), dict(self.config.components)
        kept = [name for name, own in self._described().items() if f"; {own}; " in f"; {text}; "]
        for name, mean in zip(kept, _ABOUT.findall(stored["components"]), strict=False):
            if mean != f"{components[name].mean:g}":
                components[name] = components[name].model_copy(update={"mean": float(mean)})
        means = System(components).means[np.isin(self.system.owners, kept)]
        return stored | {"components": text, "means": json.dumps(means.tolist())}

    def rebase(self, state: Floats, stored: Mapping[str, str], beliefs: Beliefs | None) -> Floats:
        """The state holds departures from the means.

        The mean of a component that does not wander is its prior at any time. Moving that by d moves the
        posterior by P[:, i] d / sd², exactly so for a constant. So what the readings have settled stays.
        """
        system, n = self.system, self.system.size
        state, moved = self._grown(state, system.means - np.array(json.loads(stored["means"]), float))
        root = state[n : n + n * n].reshape(n, n)
        for name, part in self.config.components.items():
            if part.axis.turn:
                own = moved[system.names.index(name)]
                moved = moved + (part.axis.near(own, 0.0) - own) * system.shift(name)
        state[:n] -= moved
        for name, part in self.config.components.items():
            if moved[i := system.names.index(name)] and beliefs is None and not (part.per or part.follows):
                covariance = root @ root[i] if part.sd else np.eye(n)[i]
                state[:n] += covariance * moved[i] / max(part.sd**2, covariance[i])
        return state

    def _grown(self, state: Floats, moved: Floats) -> tuple[Floats, Floats]:
        """A copy of both with the elements whose `moved` is NaN. They take their prior, given the others."""
        if (old := ~np.isnan(moved)).all():
            return state.copy(), moved
        prior, k = self.system.root, int(old.sum())
        gain = prior @ np.linalg.pinv(prior[old])
        gain[old] = np.eye(k)
        wide = np.hstack([gain @ state[k : k + k * k].reshape(k, k), prior - gain @ prior[old]])
        root = np.linalg.qr(wide.T).R.T.ravel()
        return np.concatenate([gain @ state[:k], root, state[k + k * k :]]), gain @ moved[old]
