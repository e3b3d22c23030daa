"""Gives any estimator inputs that are computed from readings."""

import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import tee
from typing import Any

import numpy as np

from tracker.config.derived import DerivedConfig
from tracker.config.model import InputConfig
from tracker.errors import Invalid, suggest
from tracker.estimators.capabilities import Capability, Sample
from tracker.estimators.derived.derivation import Derivation
from tracker.estimators.derived.preprocessor import Preprocessor, state_problem, states_of
from tracker.estimators.protocol import (
    Beliefs,
    Conversions,
    Estimator,
    Input,
    Step,
    Value,
    digest,
)
from tracker.estimators.regression.estimates import EstimateParser
from tracker.estimators.sampling import paired
from tracker.estimators.wrapper import State
from tracker.models.scale import Scale
from tracker.numerics.types import Floats
from tracker.values import Number

_NUMERIC = (Number.form, "count")
_SAME_UNIT = ("latest", "mean", "min", "max", "time_mean")
_UNITLESS = ("since", "count")
_DEFINITIONS = "derived inputs"
_FORGOTTEN = 21
"""The times of `fade` after which a reading is gone."""
_ROUNDING = 5e-7
"""Seconds by which a stamp may be off."""


class WithDerived(Preprocessor):
    """A state is the inner model's, the derivation's memory, and the derived values."""

    def __init__(self, inner: Estimator[Any]) -> None:
        derived = inner.config.derived
        super().__init__(inner, {name: item.sources for name, item in derived.items()})
        for name, item in derived.items():
            if problem := state_problem(item, states_of(self.inputs[item.sources[0]])):
                raise Invalid(problem, "derived", name, "is")
        self._derivation = Derivation(derived, {name: states_of(each) for name, each in self.inputs.items()})
        for name, item in derived.items():
            self._check(name, item)
            scale, source = inner.inputs[name].scale, item.sources[0]
            if scale and source in self._hidden and item.operation in _SAME_UNIT:
                # Single readings spread further than what is derived from them, so only its size applies.
                size = replace(Scale.of_thresholds([scale.low, scale.high]), normals=scale.normals)
                if scale.drift:  # Its ends are then no points that readings are compared with.
                    size = replace(size, thresholds=scale.thresholds)
                self.inputs[source] = Input(self.inputs[source].config, Number(), size)
            if source in self._hidden and item.operation in _SAME_UNIT and item.state is None:
                own = inner.units.inputs[name]
                if own.unit:
                    settings = InputConfig(unit=own.unit, molar_mass=own.molar_mass)
                    self.inputs[source] = replace(self.inputs[source], config=settings)
            for source in item.sources:
                inert = self.inputs[source].inert and inner.inputs[name].inert
                self.inputs[source] = replace(self.inputs[source], inert=inert)
        self.temporal |= any(item.timed for item in derived.values())

        targets = [(place, name, inner.inputs[name]) for place, name in enumerate(derived)]
        self._lasting = [(p, name, t.parse) for p, name, t in targets if t.config.kind != "sample"]
        self._samples = [(p, name, t.parse) for p, name, t in targets if t.config.kind == "sample"]

    def _check(self, name: str, item: DerivedConfig) -> None:
        if name not in self.inner.inputs:
            raise Invalid(f"the model has no such input; {suggest(name, self.inner.inputs)}", "derived", name)
        target = self.inner.inputs[name]
        if target.parse.form not in (*_NUMERIC, EstimateParser.form):
            raise Invalid(f"this is a number, but the input takes {target.parse.form}", "derived", name)
        if target.config.kind == "event" or target.config.source:
            raise Invalid("a derived input cannot be an event, or come `from` a model", "derived", name)
        for source in item.sources:
            if source in self.config.derived or source in self.config.learned:
                raise Invalid(f"{source!r} is itself derived; name a reading", "derived", name)
            given = self.inputs[source]
            if given.config.kind in ("held", "control"):
                raise Invalid(
                    f"{source!r} is {given.config.kind}, so its repeated readings are not seen; give that "
                    f"input another name, and derive it too, as {{latest: {source}}}",
                    "derived",
                    name,
                )
            if item.operation not in _UNITLESS and item.state is None and given.parse.form not in _NUMERIC:
                raise Invalid(
                    f"{item.operation} needs numbers, and {source!r} has none; name a state with `is`",
                    "derived",
                    name,
                )

    def _unread(self) -> State:
        return [self._derivation.start(), np.full(len(self._derivation.names), np.nan)]

    def _derive(self, state: State, step: Step) -> tuple[State, Step]:
        memory, values = self._derivation.step(state[1], step.elapsed, step.fresh)
        fresh = [atom for atom in step.fresh if atom[0] not in self._hidden]
        if self._samples and step.fresh:
            read, derived = {name for name, _ in step.fresh}, self.config.derived
            due = [
                target
                for target in self._samples
                if derived[target[1]].since or not read.isdisjoint(derived[target[1]].sources)
            ]
            fresh = sorted([*fresh, *_parsed(due, values).items()])
        during, after = step.during, step.after
        if self._lasting:
            during = {**during, **_parsed(self._lasting, state[2])}
            after = {**after, **_parsed(self._lasting, values)}
        return [memory, values], Step(step.elapsed, fresh, during, after, step.ts, step.key)

    def rebase(self, state: State, stored: Mapping[str, str], beliefs: Beliefs | None) -> State:
        """A model that had no derived inputs stored only the inner state."""
        return super().rebase(state if _DEFINITIONS in stored else [state, *self._unread()], stored, beliefs)

    def convert(self, state: State, conversions: Conversions) -> State:
        memory = self._derivation.convert(state[1], conversions)
        memory, values = self._derivation.step(memory, 0.0)
        inner = {name: by for name, by in conversions.items() if name not in self._hidden}
        for name, item in self.config.derived.items():
            if item.operation not in _UNITLESS and not conversions.keys().isdisjoint(item.sources):
                inner[name] = conversions[item.sources[0]] if item.operation in _SAME_UNIT else None
        return [self.inner.convert(state[0], inner), memory, values]

    def sample(self, steps: Iterable[Step], random: np.random.Generator) -> Iterator[Sample]:
        """A source reads the value that was drawn for its input, whenever it would be alone in its window."""
        self.require("sample")
        derived, copied = self.config.derived, self._copied()
        due = dict.fromkeys(copied, -math.inf)
        timed, inner = tee(self.inner_steps([None, *self._unread()], steps))
        samples = self.inner.sample(inner, random)
        for step, (truth, drawn, before) in paired(timed, samples):
            readings = {name: value for name, value in drawn.items() if name not in derived}
            for source, name in copied.items():
                if name in drawn and (now := step.ts - before) >= due[source]:
                    item = derived[name]
                    window = 0.0 if item.latest else item.over or _FORGOTTEN * (item.fade or math.inf)
                    readings[source], due[source] = drawn[name], now + window - _ROUNDING
            yield Sample(truth, readings, before)

    def _copied(self) -> dict[str, str]:
        """Each source that is not given → the first input that one reading of it would equal."""
        free = self._hidden - set(self.given_inputs())
        return {
            item.sources[0]: name
            for name, item in reversed(self.config.derived.items())
            if item.sources[0] in free and item.operation in _SAME_UNIT and not item.time_mean
        }

    def lacks(self) -> dict[Capability, str]:
        if self._copied() or self.given_inputs() or self.inputs.keys() - self._hidden:
            return super().lacks()
        return {
            "sample": f"where no derived input says what {min(self._hidden)} would read",
            **super().lacks(),
        }

    def features(self, state: State) -> dict[str, float]:
        return super().features(state) | dict(zip(self._derivation.names, state[2].tolist(), strict=True))

    def warnings(self) -> Iterable[Invalid]:
        yield from super().warnings()
        for _, name, _ in self._lasting:
            if "expires" in self.inner.inputs[name].config.model_fields_set:
                yield Invalid(f"`expires` has no effect on {name!r}; limit it with `over`", "derived", name)

    def layout(self) -> dict[str, str]:
        return super().layout() | {_DEFINITIONS: self._definitions()}

    @cached_property
    def version(self) -> str:
        return hashlib.sha256((self.inner.version + self._definitions()).encode()).hexdigest()[:6]

    @cached_property
    def fingerprint(self) -> str:
        return digest([self.inner.fingerprint, self._definitions()])

    def _definitions(self) -> str:
        return "; ".join(f"{name} = {item.formula}" for name, item in self.config.derived.items())


def _parsed(targets: list[tuple[int, str, Any]], values: Floats) -> dict[str, Value]:
    """A value outside its input's valid range is missing: the readings behind it were sound."""
    numbers, parsed = values.tolist(), {}
    for place, name, parse in targets:
        if not math.isnan(number := numbers[place]):
            try:
                if (value := parse(number)) is not None:
                    parsed[name] = value
            except ValueError:
                continue
    return parsed
