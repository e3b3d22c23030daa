"""The settings of a `state_space` model: states with their equations, modes, and sensors."""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tracker.base.documents import PositiveDuration, Probability, Section, normalised, require_keys
from tracker.base.units import Unit
from tracker.config.model import ModelConfig
from tracker.errors import Invalid, require_known
from tracker.models.censoring import Bounded, NumericInput
from tracker.models.expressions.parser import spelling
from tracker.values import LARGEST

MAX_STATES, MAX_MODES, MAX_INPUTS, MAX_GAUSSIANS = 32, 8, 128, 64

Method = Literal["kalman", "ekf", "ukf", "particle"]
Expression = Annotated[Bounded | str, Field(union_mode="left_to_right")]
"""A number, or arithmetic on states, controls, parameters, modes, curves and variables."""
Period = Annotated[PositiveDuration, Field(ge=1e-9, le=LARGEST)]


def _rejoined(raw: Any) -> Any:
    """Inside braces, YAML ends a value at its first comma, and reads the other arguments as bare keys."""
    if not isinstance(raw, Mapping):
        return raw
    whole: dict[Any, Any] = {}
    for key, value in raw.items():
        last, text = next(reversed(whole.items()), (None, None))
        if value is None and isinstance(text, str) and text.count("(") > text.count(")"):
            whole[last] = f"{text}, {key}"
        else:
            whole[key] = value
    return whole


class StateConfig(Section):
    """One hidden number. With neither `rate` nor `wander`, it is a constant that each entity learns."""

    mean: Bounded = 0.0
    """The mean at the start."""
    sd: float = Field(ge=0, le=LARGEST)
    """The standard deviation at the start."""
    rate: Expression = 0.0
    """Its derivative: the change in the time `per`."""
    wander: Expression = 0.0
    """The standard deviation of its random change in the time `per`."""
    per: Period | None = None
    """The unit of time of `rate` and `wander`; by default the model's."""
    min: Bounded | None = None
    """It stops here on its way down."""
    max: Bounded | None = None
    """It stops here on its way up."""
    angle: bool = False
    """Whether it is an angle in radians, which wraps."""
    unit: Unit | None = Field(default=None, exclude=True)
    """Its unit, and that of any variable that is this state."""

    _rejoin = model_validator(mode="before")(_rejoined)

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max

    @model_validator(mode="after")
    def _starts_within_its_bounds(self) -> Self:
        low, high = self.bounds
        if self.angle and (self.min, self.max) != (None, None):
            raise Invalid("an angle wraps, so it has no min or max", "angle")
        if low >= high:
            raise Invalid(f"max must be above min, which is {low:g}", "max")
        if not low <= self.mean <= high:
            raise Invalid(f"the mean must lie between min and max, {low:g} and {high:g}", "mean")
        if isinstance(self.wander, float) and self.wander < 0:
            raise Invalid("a standard deviation cannot be negative", "wander")
        return self


class CurveConfig(Section):
    """A function given by points. It is straight between them, and level beyond the first and the last."""

    at: list[Bounded] = Field(min_length=2, max_length=10_000)
    """The arguments, ascending."""
    values: list[Bounded] = Field(alias="is")
    """The value at each."""

    @model_validator(mode="after")
    def _is_a_function(self) -> Self:
        if len(self.values) != len(self.at):
            raise Invalid(f"there are {len(self.values)} values for {len(self.at)} arguments", "is")
        for index, (before, after) in enumerate(pairwise(self.at), 1):
            if before >= after:
                raise Invalid(f"the arguments must ascend, and {after:g} follows {before:g}", "at", index)
        return self


class ModesConfig(Section):
    """Ways of behaving, between which an entity switches. In expressions, each one's name is 1 or 0."""

    variable: str = "mode"
    """The name of the belief."""
    states: list[str] = Field(min_length=2, max_length=MAX_MODES)
    """The modes' names."""
    prior: dict[str, Probability] | None = None
    """Mode → its probability at the start; equal by default."""
    rates: dict[str, dict[str, Annotated[float, Field(ge=0, le=LARGEST)]]] = Field(default_factory=dict)
    """From → to → switches for each `rates_per` spent in the first mode. Omitted pairs are 0."""
    rates_per: Period = 1.0
    """The unit of `rates`."""

    @property
    def start(self) -> list[float]:
        """Each mode's probability at the start."""
        prior = normalised(self.prior, "prior") if self.prior else {}
        return [prior.get(mode, 1 / len(self.states)) for mode in self.states]

    @model_validator(mode="after")
    def _names_are_modes(self) -> Self:
        if self.prior is not None:
            require_keys(self.prior, self.states, "mode", "prior")
            normalised(self.prior, "prior")
        for source, row in self.rates.items():
            require_known("mode", source, self.states, "rates", source)
            for target in row:
                require_known(
                    "other mode", target, [m for m in self.states if m != source], "rates", source, target
                )
        return self


class EquationInput(NumericInput):
    """A sensor that reads an expression, or a control that expressions use."""

    measures: Expression | None = None
    """What the sensor reads, without noise; by default, the state or variable named as this input."""
    sd: Expression | None = None
    """The standard deviation of the sensor's noise."""
    angle: bool | None = None
    """Whether readings are radians, which wrap. By default they are if `measures` is an angle."""
    gate: float | None = Field(default=6.0, ge=2, le=1000)
    """A reading this many standard deviations from its prediction is set aside. Two in a row that agree, or
    three on one side, are a jump, which the belief follows. With `null`, every reading is believed."""
    dof: float | None = Field(default=None, ge=1, le=1000)
    """Makes the noise Student's t with this many degrees of freedom, and `sd` its scale."""
    default: Bounded | None = None
    """A control's value before it is given, and once it expires. With none it is 0, and suspect."""

    _rejoin = model_validator(mode="before")(_rejoined)

    @model_validator(mode="after")
    def _is_a_sensor_or_a_control(self) -> Self:
        if self.kind == "held":
            raise Invalid("this input must be a sample, an event or a control", "kind")
        if self.kind == "control":
            for key in ("measures", "sd", "dof", "censored"):
                if getattr(self, key) is not None:
                    raise Invalid("a control is no evidence, so this has no effect", key)
        elif self.sd is None:
            raise Invalid("'sd', the sensor's noise, is missing; or give 'kind: control'")
        elif isinstance(self.sd, float) and self.sd < 1e-15:
            raise Invalid("a sensor's noise must be above 0", "sd")
        elif self.default is not None:
            raise Invalid("only a control has a default", "default")
        return self


class StateSpaceConfig(ModelConfig):
    """A system of stochastic differential equations, and what its sensors read."""

    method: Literal["auto", Method] = "auto"
    """The filter. `auto` is `kalman` for a linear model, and otherwise a sum of `ukf` Gaussians."""
    gaussians: int | None = Field(default=None, ge=1, le=MAX_GAUSSIANS)
    """The most Gaussians that a `ukf` splits into while its belief is too wide for one: by default 24 under
    `auto`, and otherwise 1."""
    particles: int = Field(default=2000, ge=10, le=1_000_000)
    """The number of particles, for that method."""
    per: Period = 1.0
    """The unit of time of each `rate` and `wander`."""
    parameters: dict[str, Bounded] = Field(default_factory=dict, max_length=1024)
    """Name → a number that all entities share, and that `fit` learns."""
    curves: dict[str, CurveConfig] = Field(default_factory=dict, max_length=64)
    """Name → a function of one argument."""
    states: dict[str, StateConfig] = Field(min_length=1, max_length=MAX_STATES)
    """Name → a hidden number and its equation."""
    modes: ModesConfig | None = None
    """Ways of behaving, of which the present one is a belief."""
    variables: dict[str, Expression] | None = Field(default=None, min_length=1, max_length=128)
    """Belief → an expression; by default, each state. Other expressions may use these names."""
    inputs: dict[str, EquationInput] = Field(min_length=1, max_length=MAX_INPUTS)
    """Name → a sensor or a control."""

    _rejoin = field_validator("variables", mode="before")(_rejoined)

    @property
    def controls(self) -> list[str]:
        return [name for name, source in self.inputs.items() if source.kind == "control"]

    @property
    def sensors(self) -> list[str]:
        """In the order in which the engine sorts readings."""
        return sorted(name for name, source in self.inputs.items() if source.kind != "control")

    @model_validator(mode="after")
    def _each_name_has_one_meaning(self) -> Self:
        modes = self.modes.states if self.modes else []
        shown = [name for name, text in (self.variables or {}).items() if text != name]
        named: list[tuple[str, tuple[str | int, ...]]] = [
            *[
                (name, (key, name))
                for key in ("states", "parameters", "curves")
                for name in getattr(self, key)
            ],
            *[(name, ("inputs", name)) for name in self.controls],
            *[(name, ("modes", "states", index)) for index, name in enumerate(modes)],
            *[(name, ("variables", name)) for name in shown],
        ]
        meanings: dict[str, str | int] = {}
        for name, path in named:
            if spelling(name) in meanings:
                raise Invalid(
                    f"{name!r} already means something else, in '{meanings[spelling(name)]}'", *path
                )
            meanings[spelling(name)] = path[0]
        if self.modes and self.modes.variable in (self.variables or self.states):
            raise Invalid("a state or a variable has this name", "modes", "variable")
        if self.gaussians is not None and self.method not in ("auto", "ukf"):
            raise Invalid("only the methods 'ukf' and 'auto' split into several Gaussians", "gaussians")
        return self
