"""Several models of one entity, averaged by how well each has lately predicted its readings."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import itemgetter
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainSerializer, PlainValidator

from tracker.base.documents import PositiveDuration
from tracker.config.model import InputConfig, ModelConfig
from tracker.errors import Conflict, Invalid
from tracker.estimators.capabilities import Capability
from tracker.estimators.fitting import Fitter
from tracker.estimators.lazy import Mapped
from tracker.estimators.protocol import QUANTILES, Beliefs, Condition, Estimator, Gauge, Input, Smoothed, Step
from tracker.estimators.registry import build_estimator
from tracker.estimators.wrapper import State, Wrapper
from tracker.models.axes import Axis
from tracker.models.scale import Scale
from tracker.numerics.gaussian import quantile_within
from tracker.numerics.logspace import normalise
from tracker.numerics.types import Floats

Member = Annotated[
    Estimator[Any], PlainValidator(build_estimator), PlainSerializer(lambda member: member.version)
]

_LEAST_LOG_WEIGHT = -30.0
"""However long a member has been wrong, it can take over again soon after it is right."""
_NEGLIGIBLE = 1e-9
_WEIGHT = itemgetter(0)


class EnsembleConfig(ModelConfig):
    """Temporal models of the same variables and inputs, averaged by how well each predicts."""

    members: dict[str, Member] = Field(min_length=2, max_length=16)
    """Name → a temporal model. All need the same variables and scales, and inputs of the same form."""
    memory: PositiveDuration | None = None
    """The time in which old readings lose all but 1/e of their say in the weights; by default they keep
    it."""


class Ensemble(Wrapper):
    """Bayesian model averaging from equal weights, with forgetting (Raftery, Kárný and Ettler 2010).

    A state is the members' log-weights, and then their states.
    """

    Config = EnsembleConfig
    fitter = Fitter("tracker.learning.ensemble:fit_ensemble", ("start", "label", "fixed", "horizon"))
    first_member = 1
    config: EnsembleConfig

    def __init__(self, config: EnsembleConfig) -> None:
        super().__init__(config, list(config.members.values()))
        first = self.members[0]
        self.renewable = frozenset(
            f"{name}'s {key}" for name, member in config.members.items() for key in member.renewable
        )
        for name, member in config.members.items():
            if not member.temporal:
                raise Invalid("a member must change with time", "members", name)
            if member.variables != first.variables or _reading_rules(member) != _reading_rules(first):
                raise Invalid(
                    "members need the same variables and scales, and inputs of the same kind and form",
                    "members",
                    name,
                )
            for key in sorted(
                member.config.model_fields_set & (set(ModelConfig.model_fields) - {"family", "table"})
            ):
                raise Invalid("this key belongs to the ensemble, not to a member", "members", name, key)
        self.inputs = {name: self._joined(name, each) for name, each in first.inputs.items()}

    def _joined(self, name: str, first: Input) -> Input:
        each = [member.inputs[name] for member in self.members]
        scales = [source.scale for source in each if source.scale]
        scale = reduce(Scale.union, scales) if len(scales) == len(each) else None
        return replace(first, scale=scale, inert=all(source.inert for source in each))

    def start(self, key: int = 0, beliefs: Beliefs | None = None) -> State:
        count = len(self.members)
        return [[-math.log(count)] * count, *(member.start(key, beliefs) for member in self.members)]

    def step(self, state: State, step: Step) -> tuple[State, float]:
        states, scores = self._step_members(state, step)
        logs, total = _reweighed(self._faded(state[0], step), scores)
        return [logs, *states], total

    def _step_members(self, state: State, step: Step) -> tuple[list[Any], list[float]]:
        """Their states and log-likelihoods. For one that cannot explain the readings, only time passes."""
        states, scores = [], []
        for member, own in zip(self.members, state[1:], strict=True):
            try:
                own, log_likelihood = member.step(own, step)
            except Conflict:
                own, log_likelihood = member.step(own, _without_evidence(step))[0], -math.inf
            states.append(own)
            scores.append(log_likelihood)
        return states, scores

    def _faded(self, logs: list[float], step: Step) -> list[float]:
        kept = math.exp(-step.elapsed / self.config.memory) if self.config.memory else 1.0
        return _normalised([kept * log for log in logs])[0]

    def smooth(self, steps: Sequence[Step], start: State | None = None) -> Sequence[Beliefs]:
        """Mixes the members' smoothed beliefs. Later readings weigh them, and fade, as earlier ones do."""
        start = start or self.start()
        weights, taken = self._hindsight(steps, start)
        each = zip(self.members, taken, start[1:], strict=True)
        smoothed = [member.smooth(own, first) for member, own, first in each]
        return Mapped(self._mixed_by, weights, *smoothed)

    def smooth_between(
        self, steps: Sequence[Step], start: State, spans: Sequence[Condition]
    ) -> Iterator[Smoothed]:
        weights, taken = self._hindsight(steps, start)
        each = zip(self.members, taken, start[1:], strict=True)
        smoothed = [member.smooth_between(own, first, spans) for member, own, first in each]
        for shares, parts in zip(weights, zip(*smoothed, strict=True), strict=True):
            beliefs, chances = zip(*parts, strict=True)
            yield self._mixed_by(shares, *beliefs), (shares @ np.array(chances)).tolist()

    def _hindsight(self, steps: Sequence[Step], state: State) -> tuple[Floats, list[Sequence[Step]]]:
        """The weights (steps, members) given all readings, and the steps as each member took them."""
        self.require("smooth")
        scores, logs = np.empty((2, len(steps), len(self.members)))
        for row, step in enumerate(steps):
            states, scores[row] = self._step_members(state, step)
            state = [_reweighed(self._faded(state[0], step), scores[row].tolist())[0], *states]
            logs[row] = state[0]
        later = [0.0] * len(self.members)
        for row in reversed(range(len(steps))):
            logs[row] = _normalised((logs[row] + later).tolist())[0]
            later = self._faded(_reweighed(later, scores[row].tolist())[0], steps[row])
        return np.exp(logs), [
            Mapped(lambda step, out: _without_evidence(step) if out else step, steps, refused)
            for refused in np.isneginf(scores).T
        ]

    def _mixed_by(self, weights: Floats, *beliefs: Beliefs) -> Beliefs:
        return self._mixed(list(zip(weights.tolist(), beliefs, strict=True)))

    def _mixed(self, parts: list[tuple[float, Beliefs]]) -> Beliefs:
        return {
            name: _mix([(w, beliefs[name]) for w, beliefs in parts], each.axis)
            for name, each in self.variables.items()
        }

    def weights(self, state: State) -> list[float]:
        weights = list(map(math.exp, state[0]))
        total = sum(weights)
        return [weight / total for weight in weights]

    def summarise(self, state: State) -> dict[str, Any]:
        """The heaviest member's extras, such as `health`, with the mixture's beliefs and the weights."""
        parts = [(w, member.summarise(own)) for w, member, own in self.parts(state)]
        summary = max(parts, key=_WEIGHT)[1]
        beliefs = self._mixed([(w, part["beliefs"]) for w, part in parts])
        weights = dict(zip(self.config.members, map(math.exp, state[0]), strict=True))
        return {**summary, "beliefs": beliefs, "members": weights}

    def gauges(self) -> dict[str, Gauge]:
        """Those on whose variable the members agree, with their mean noise variance."""
        each, gauges = [member.gauges() for member in self.members], {}
        for name, first in each[0].items():
            if all(name in own and own[name].variable == first.variable for own in each):
                sd = math.hypot(*(own[name].sd for own in each)) / math.sqrt(len(each))
                gauges[name] = Gauge(first.variable, sd, first.low, first.high)
        return gauges

    def lacks(self) -> dict[Capability, str]:
        if all(member.fitter and "start" in member.fitter.options for member in self.members):
            return super().lacks()
        return super().lacks() | {"fit": "unless each member's fit can start from its config"}

    def warm_up(self) -> None:
        super().warm_up()
        quantile_within(np.ones((1, 3)), 0.5, 0.0, 1.0)

    def warnings(self) -> Iterable[Invalid]:
        for name, member in self.config.members.items():
            for warning in member.warnings():
                yield Invalid(str(warning), "members", name, *warning.path)

    def layout(self) -> dict[str, str]:
        return {"family": "ensemble", "members": ", ".join(self.config.members), **super().layout()}

    def _prefixes(self) -> list[str]:
        return [f"{name}'s " for name in self.config.members]

    def _believed(self, parameters: dict[str, Any]) -> dict[str, Any]:
        return parameters | {
            "members": {name: each.fingerprint for name, each in self.config.members.items()}
        }


def _reading_rules(member: Estimator[Any]) -> dict[str, object]:
    """The engine reads each value once for all members, by the first one's rules."""
    return {
        name: (source.parse.form, [getattr(source.config, key) for key in InputConfig.model_fields])
        for name, source in member.inputs.items()
    }


def _without_evidence(step: Step) -> Step:
    return Step(step.elapsed, (), step.during, step.during, step.ts, step.key)


def _reweighed(logs: list[float], scores: list[float]) -> tuple[list[float], float]:
    """The log-weights after the members' log-likelihoods, and the ensemble's own."""
    if max(scores) == -math.inf:
        raise Conflict("no member of the ensemble can explain the readings")
    logs, total = _normalised([log + score for log, score in zip(logs, scores, strict=True)])
    return [max(log, _LEAST_LOG_WEIGHT) for log in logs], total


def _normalised(logs: list[float]) -> tuple[list[float], float]:
    total = normalise(shifted := np.array(logs, float), len(logs))
    return shifted.tolist(), total


def _mix(parts: list[tuple[float, dict[str, Any]]], axis: Axis) -> dict[str, Any]:
    weight, heaviest = max(parts, key=_WEIGHT)
    if "probs" in heaviest:
        return {
            "probs": {
                s: min(1.0, sum(w * belief["probs"][s] for w, belief in parts)) for s in heaviest["probs"]
            }
        }
    if weight > 1 - _NEGLIGIBLE:
        return heaviest
    if axis.turn:
        parts = [(w, _turned(belief, axis.near(belief["mean"], heaviest["mean"]))) for w, belief in parts]
    mean = variance = 0.0
    for w, belief in parts:
        mean += w * belief["mean"]
    for w, belief in parts:
        variance += w * (belief["sd"] ** 2 + (belief["mean"] - mean) ** 2)
    points = [(w, axis.to_points(belief)) for w, belief in parts]
    normals, quantiles = np.array([(w, belief["mean"], belief["sd"]) for w, belief in points]), {}
    for level in QUANTILES:
        # Each member is taken as normal. The answer lies among their own quantiles, so it keeps their bounds.
        ends = sorted([belief["quantiles"][level] for _, belief in points])
        quantiles[level] = quantile_within(normals, float(level), float(ends[0]), float(ends[-1]))
    mixed = {"mean": mean, "sd": math.sqrt(variance), "quantiles": quantiles}
    if axis.turn:
        return axis.to_values(mixed)
    return mixed | {"quantiles": {level: float(axis.value(point)) for level, point in quantiles.items()}}


def _turned(belief: dict[str, Any], mean: float) -> dict[str, Any]:
    quantiles = {level: value + mean - belief["mean"] for level, value in belief["quantiles"].items()}
    return belief | {"mean": mean, "quantiles": quantiles}
