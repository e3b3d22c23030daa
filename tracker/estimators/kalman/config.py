"""The settings of a `kalman` model: components, the variables that sum them, and sensors."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from tracker.base.documents import PositiveDuration, Section
from tracker.base.times import DAY
from tracker.base.units import Unit
from tracker.config.model import ModelConfig
from tracker.errors import Invalid, require_known, suggest
from tracker.models.axes import LINE, Axis, OnAxis
from tracker.models.censoring import Bounded, NumericInput
from tracker.values import LARGEST

MAX_COMPONENTS = 32

KEYS = {
    "level": (("sd", "wander", "per"), ("mean",)),
    "trend": (("sd", "slope_sd", "slope_wander", "per"), ("mean", "wander")),
    "reverting": (("sd", "timescale"), ("mean", "steady")),
    "oscillation": (("sd", "period", "timescale"), ("mean", "steady")),
    "bias": (("sd",), ("mean", "timescale")),
    "follower": (("follows", "timescale"), ()),
}
"""Each type of component's required and optional keys."""


def _weighted(raw: Any) -> Any:
    if isinstance(raw, str):
        return {raw: 1.0}
    if isinstance(raw, list) and all(isinstance(name, str) for name in raw):
        if len(set(raw)) < len(raw):
            raise ValueError("a name is repeated; give it a weight instead")
        return dict.fromkeys(raw, 1.0)
    return raw


Sum = Annotated[
    dict[str, Bounded],
    BeforeValidator(_weighted, json_schema_input_type=str | list[str] | dict[str, Bounded]),
    Field(min_length=1),
]
"""A name, a list of names to add up, or names with their weights."""
Spread = Annotated[float, Field(ge=0, le=LARGEST)]
Timescale = Annotated[PositiveDuration, Field(ge=1e-6, le=LARGEST)]


class Component(OnAxis):
    """One hidden process. Each type needs some of these settings, and refuses those that it cannot use."""

    type: Literal["level", "trend", "reverting", "oscillation", "bias", "follower"]
    """A `level` is a random walk, and a `trend` a level whose slope is one. `reverting` returns towards
    `mean`, and `oscillation` is a damped spring. A `bias` is a sensor's offset, constant unless it has a
    `timescale`. A `follower` lags other components."""
    mean: Bounded = 0.0
    """The mean at the start, and the value that a reverting process returns to."""
    sd: Spread = 0.0
    """The standard deviation at the start; also in the long run, except for a level or a trend."""
    wander: Spread = 0.0
    """The standard deviation of a level's random change in the time `per`."""
    slope_sd: Spread = 0.0
    """The standard deviation of a trend's slope at the start, in units per `per`."""
    slope_wander: Spread = 0.0
    """The standard deviation of that slope's random change in the time `per`."""
    per: Timescale | None = None
    """The unit of time of `wander` and of slopes."""
    timescale: Timescale | None = None
    """The time in which a departure shrinks by a factor of e."""
    period: Timescale | None = None
    """The period of an oscillation."""
    follows: Sum | None = None
    """What a follower lags: a sum of components listed above it, other than steady ones and biases."""
    steady: bool = False
    """Whether it is the same for every entity, whatever its volatility. A bias always is."""
    unit: Unit | None = Field(default=None, exclude=True)
    """Its unit, and that of a variable that adds up components which all have this one."""

    @model_validator(mode="after")
    def _has_the_keys_of_its_type(self) -> Self:
        required, optional = KEYS[self.type]
        for key in required:
            if key not in self.model_fields_set or getattr(self, key) is None:
                raise Invalid(f"a component of type {self.type} needs {key!r}")
        for key in sorted(
            self.model_fields_set - {"type", "unit", *OnAxis.model_fields, *required, *optional}
        ):
            raise Invalid(f"a component of type {self.type} takes only {', '.join(required + optional)}", key)
        if self.log and abs(self.mean) > math.log(LARGEST):
            raise Invalid("on a log scale, give the natural logarithm of the usual value", "mean")
        return self


class KalmanInput(OnAxis, NumericInput):
    """A sensor that reads a weighted sum of components, with normal noise on their scale."""

    measures: Sum | None = None
    """A sum of variables or components; by default, the one named as this input."""
    sd: float = Field(ge=1e-15, le=LARGEST)
    """The standard deviation of the sensor's noise."""
    gate: float | None = Field(default=None, ge=2, le=1000)
    """A reading this many standard deviations from its prediction is set aside. Two in a row that agree, or
    three on one side, are a jump, which the belief follows."""
    jump: float | None = Field(default=None, ge=2, le=1000)
    """In place of `gate`: one reading this many standard deviations off is a jump, as when a load starts."""

    @model_validator(mode="after")
    def _is_evidence_once(self) -> Self:
        if self.gate and self.jump:
            raise Invalid("a reading far off is either set aside by 'gate' or followed by 'jump'", "jump")
        if self.kind not in ("sample", "event"):
            raise Invalid("a Kalman filter's input must be a sample or an event", "kind")
        return self


class Volatility(Section):
    """Learns, for each entity, a factor on the variance of the process and of one input's noise."""

    input: str
    """The input whose errors the factor is learnt from."""
    memory: Timescale = DAY
    """The time over which old errors are forgotten."""
    strength: float = Field(default=5.0, ge=1e-3, le=LARGEST)
    """How many readings the configured noise is worth."""


class KalmanConfig(ModelConfig):
    """A linear Gaussian state-space model in continuous time, built from components."""

    components: dict[str, Component] = Field(min_length=1, max_length=MAX_COMPONENTS)
    """Name → a hidden linear process."""
    variables: dict[str, Sum] | None = Field(default=None, min_length=1)
    """Belief → a sum of components, as a name, a list or `{name: weight}`; by default, each component."""
    inputs: dict[str, KalmanInput] = Field(min_length=1)
    """Name → sensor."""
    volatility: Volatility | None = None
    """Learns a noise scale for each entity, which is published as `health.volatility`."""

    def unit_of(self, terms: dict[str, float]) -> str | None:
        """The unit of a sum of components."""
        units = {self.components[name].unit if abs(weight) == 1 else None for name, weight in terms.items()}
        return units.pop() if len(units) == 1 else None

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        earlier: list[str] = []
        for name, component in self.components.items():
            for source in component.follows or ():
                if source not in earlier:
                    cause = f"{source!r} is not a component listed above this one, or is steady or a bias"
                    raise Invalid(cause, "components", name, "follows")
            if component.type != "bias" and not component.steady:
                earlier.append(name)
        for name, terms in (self.variables or {}).items():
            if name in self.components and terms != {name: 1}:
                raise Invalid("a component has this name, and means something else", "variables", name)
            for term in terms:
                require_known("component", term, self.components, "variables", name)
        known = [*(self.variables or ()), *self.components]
        for name, sensor in self.inputs.items():
            for term in sensor.measures or (name,):
                if term not in known:
                    cause = f"'measures' must name variables or components; {suggest(term, known)}"
                    raise Invalid(cause, "inputs", name, "measures")
        if self.volatility and self.volatility.input not in self.inputs:
            cause = f"unknown input; {suggest(self.volatility.input, self.inputs)}"
            raise Invalid(cause, "volatility", "input")
        return self

    @model_validator(mode="after")
    def _axes_agree(self) -> Self:
        for name in self.components:
            self.axis_of({name: 1.0}, "components", name, "follows")
        for name, terms in (self.variables or {}).items():
            self.axis_of(terms, "variables", name)
        for name, sensor in self.inputs.items():
            axis = self.axis_of(sensor.measures or {name: 1.0}, "inputs", name, "measures")
            if sensor.axis is not LINE and str(sensor.axis) != str(axis):
                cause = f"what this input measures is {axis}; set this on a component, which passes it on"
                raise Invalid(cause, "inputs", name, "log" if sensor.log else "angle")
            sensor.require_axis(axis, "inputs", name)
        return self

    def axis_of(self, terms: Mapping[str, float], *path: str) -> Axis:
        """A sum is an angle, or on a log scale, if any of its terms is. Raises `Invalid` at `path`."""
        found: list[Axis] = []
        for name, weight in terms.items():
            if part := self.components.get(name):
                own = [part.axis, self.axis_of(part.follows or {}, *path)]
            else:
                own = [self.axis_of((self.variables or {})[name], *path)]
            if abs(weight) != 1 and any(axis.turn for axis in own):
                raise Invalid(f"{name} is an angle, so its weight must be 1 or -1", *path)
            found += [axis for axis in own if axis is not LINE]
        if len(kinds := sorted(set(map(str, found)))) > 1:
            raise Invalid(f"one term of this sum is {kinds[0]}, and another is {kinds[1]}", *path)
        return found[0] if found else LINE
