"""Gives any estimator inputs that a trained model works out from readings."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from msgspec.structs import replace as replace_fields

from tracker.errors import Invalid, require_known, suggest
from tracker.estimators.capabilities import Capability, Sample
from tracker.estimators.derived.preprocessor import Preprocessor
from tracker.estimators.learned.sensor import LearnedSensor, source_input
from tracker.estimators.protocol import Beliefs, Conversions, Estimator, Input, Step, Value, converted, digest
from tracker.estimators.wrapper import State
from tracker.models.soft_evidence import SoftEvidenceConfig, SoftEvidenceParser

_SURE, _DOUBTFUL = 0.99, 0.9
_UNFAMILIAR = "unfamiliar"
_FEATURES = "features of learned sensors"


class WithLearned(Preprocessor):
    """A state is the inner model's; each sensor's memory; their values that are in force; the sources that
    are in doubt, and why; and the held sources' values, as the memories have them."""

    def __init__(self, inner: Estimator[Any]) -> None:
        learned = inner.config.learned
        known = {name: source for name, source in inner.inputs.items() if name not in learned}
        self.sensors: dict[str, LearnedSensor] = {}
        for name, config in sorted(learned.items()):
            try:
                target = _target(inner, name)
                if twice := sorted(config.inputs.keys() & inner.inputs.keys()):
                    raise Invalid("the model reads this too, so its settings there hold", "inputs", twice[0])
                if config.trees or config.onnx:
                    self.sensors[name] = sensor = LearnedSensor(config, target, known)
                    if made := sorted(sensor.sources.keys() & {*learned, *inner.config.derived}):
                        raise Invalid(f"{made[0]!r} is itself worked out; give its formula as the feature")
                    known |= sensor.sources
            except Invalid as error:
                raise Invalid(str(error), "learned", name, *error.path) from None
        made_of = {name: list(self.sensors[name].sources) if name in self.sensors else [] for name in learned}
        self._checks = {name: config.checks for name, config in learned.items() if config.checks}
        super().__init__(inner, {name: its for name, its in made_of.items() if name not in self._checks})
        self._hidden |= known.keys() - inner.inputs.keys()
        idle = {
            n: replace(source_input(own), inert=True) for c in learned.values() for n, own in c.inputs.items()
        }
        self._hidden |= idle.keys()
        self.inputs = self.inputs | idle
        for sensor in self.sensors.values():
            for name, source in sensor.sources.items():
                inert = sensor.target.inert and (source.inert or name not in inner.inputs)
                self.inputs[name] = replace(source, inert=inert)
            self.temporal |= sensor.features.timed or bool(sensor.target.config.expires)
        sources = {name for sensor in self.sensors.values() for name in sensor.sources}
        self._lasting = sorted(
            name for name in sources if self.inputs[name].config.kind in ("held", "control")
        )
        trusted = [each.predictor for name, each in self.sensors.items() if name not in self._checks]
        self._familiar = {name: ends for each in trusted for name, ends in each.familiar.items()}
        self.renewable = inner.renewable | {_FEATURES}

    def _unread(self) -> State:
        return [[None] * len(self.sensors), {}, {}, {}]

    def _derive(self, state: State, step: Step) -> tuple[State, Step]:
        """A held source is read when it changes. A held target lapses when all have been silent too long."""
        before, held = state[2], state[4]
        doubts = {name: doubt for name, doubt in state[3].items() if doubt.startswith(_UNFAMILIAR)}
        changes = [(n, step.after.get(n)) for n in self._lasting if step.after.get(n) != held.get(n)]
        read = [*step.fresh, *changes] if changes else step.fresh
        fresh = [atom for atom in step.fresh if atom[0] not in self._hidden]
        memories, during, after = [], {}, {}
        for (name, sensor), memory in zip(self.sensors.items(), state[1], strict=True):
            memory, row, silence = sensor.step(memory, step.elapsed, read, step.ts)
            memories.append(memory)
            config = sensor.target.config
            awaited = sensor.awaited(row) if silence >= 0 and sensor.predictor.waits else []
            if awaited:
                doubts |= dict.fromkeys(awaited, f"awaited: {name!r} has no answer without it")
            lasts = math.inf if config.expires is None or self._lasting else config.expires
            if name in before and max(silence, step.elapsed) <= lasts:
                during[name] = before[name]
            is_sample = config.kind == "sample"
            due = not is_sample or any(source in sensor.sources for source, _ in read)
            if awaited or not (due and silence <= lasts):
                continue
            if (value := sensor.reading(row)) is None:
                doubts["filter"] = f"unanswered: {name!r} gives no valid number for these readings"
            elif is_sample:
                fresh = sorted([*fresh, (name, value)])
            else:
                after[name] = value
        for name, value in read if self._familiar else ():
            if (
                (ends := self._familiar.get(name))
                and type(value) is float
                and not ends[0] <= value <= ends[1]
            ):
                doubts[name] = f"{_UNFAMILIAR}: {value:.4g} is beyond all that the model was trained on"
            elif doubts.get(name, "").startswith(_UNFAMILIAR):
                del doubts[name]
        own = Step(
            step.elapsed,
            fresh,
            self._inner(step.during, during),
            self._inner(step.after, after),
            step.ts,
            step.key,
        )
        return [memories, after, doubts, self._held(step) if changes else held], own

    def _held(self, step: Step) -> dict[str, Value]:
        return {name: step.after[name] for name in self._lasting if name in step.after}

    def _inner(self, findings: Mapping[str, Value], learned: dict[str, Value]) -> dict[str, Value]:
        both = {**findings, **learned}.items()
        return {name: value for name, value in both if name not in self._hidden and name not in self._checks}

    def forecast(self, state: State, step: Step) -> State:
        """Held sources go on as they are."""
        return super().forecast(state, replace_fields(step, after={**step.after, **state[4]}))

    def features(self, state: State) -> dict[str, float]:
        found = super().features(state)
        for (name, sensor), memory in zip(self.sensors.items(), state[1], strict=True):
            row = sensor.features.step(memory, 0.0, (), math.nan)[1][0]
            found |= {f"{name} feature {place}": row.item(place) for place in sensor.predictor.telling}
        return found

    def summarise(self, state: State) -> dict[str, Any]:
        summary, doubts = super().summarise(state), state[3]
        for name, variable in self._checks.items():
            probs = summary["beliefs"][variable]["probs"]
            for sure, second in zip(self.variables[variable].states, state[2].get(name, ()), strict=False):
                if probs[sure] > _SURE and second < _DOUBTFUL:
                    doubts = doubts | {"filter": f"disputed: {name!r} is far less sure of {sure!r}"}
        if not doubts:
            return summary
        health = summary.get("health", {})
        return summary | {"health": health | {"suspect": doubts | health.get("suspect", {})}}

    def rebase(self, state: State, stored: Mapping[str, str], beliefs: Beliefs | None) -> State:
        """Windows start empty where the sensors are new, or take other features."""
        if stored.get(_FEATURES) != self._formulas:
            state = [state[0] if _FEATURES in stored else state, *self._unread()]
        return super().rebase(state, stored, beliefs)

    def convert(self, state: State, conversions: Conversions) -> State:
        pairs = zip(self.sensors.values(), state[1], strict=True)
        memories = [sensor.features.convert(memory, conversions) for sensor, memory in pairs]
        inner = {name: by for name, by in conversions.items() if name not in self._hidden}
        return [self.inner.convert(state[0], inner), memories, state[2], {}, converted(state[4], conversions)]

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        self.require("sample")
        for sample in self.inner.sample(self.inner_steps([None, *self._unread()], steps), random):
            yield sample._replace(
                readings={k: v for k, v in sample.readings.items() if k not in self._made_of}
            )

    def lacks(self) -> dict[Capability, str]:
        if self._made_of.keys() <= set(self.inner.given_inputs()):
            return super().lacks()
        return super().lacks() | {"sample": "with a learned sensor, which has no model of its readings"}

    def stepping_error(self) -> float:
        """A value is worked out at each step, and stands until the next."""
        return max(super().stepping_error(), 0.1 * bool(self._made_of))

    def scratch_bytes(self) -> int:
        return super().scratch_bytes() + sum(sensor.predictor.nbytes // 8 for sensor in self.sensors.values())

    def warnings(self) -> Iterable[Invalid]:
        yield from super().warnings()
        for name in self.config.learned.keys() - self.sensors.keys():
            yield Invalid(
                "this has no trees, so it says nothing; `tracker fit --from` grows them", "learned", name
            )

    def layout(self) -> dict[str, str]:
        forms = {f"input {name}": self.inputs[name].parse.form for name in sorted(self._hidden)}
        return super().layout() | forms | {_FEATURES: self._formulas}

    @cached_property
    def _formulas(self) -> str:
        return digest({name: [each.features.formulas, each.states] for name, each in self.sensors.items()})

    @cached_property
    def version(self) -> str:
        return digest([self.inner.version, self._definitions()])[:6]

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.inner.fingerprint, self._definitions(admission=False)])

    def _definitions(self, admission: bool = True) -> dict[str, Any]:
        described: dict[str, Any] = {}
        for name, config in self.config.learned.items():
            own = config.model_dump(mode="json", exclude={"trees", "onnx"})
            content = self.sensors[name].predictor.digest if name in self.sensors else ""
            described[name] = [content, own if admission else self._believed(own)]
        return described


def _target(inner: Estimator[Any], name: str) -> Input:
    if variable := inner.config.learned[name].checks:
        named = {each: own.states for each, own in inner.variables.items() if own.states}
        require_known("variable with states", variable, named, "checks")
        if name in inner.inputs:
            raise Invalid("a second opinion is no input, so give it another name", "checks")
        config = SoftEvidenceConfig(evidence="classifier")
        return Input(config, SoftEvidenceParser(name, config, named[variable]), inert=True)
    if name not in inner.inputs or name in inner.config.derived:
        raise Invalid(f"the model has no such input; {suggest(name, inner.inputs)}")
    target = inner.inputs[name]
    if target.config.kind == "event" or target.config.source:
        raise Invalid("a learned input cannot be an event, or come `from` a model")
    return target
