"""The settings of the `particle` family."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from tracker.base.documents import CodeFile, PositiveDuration, Probability, Section
from tracker.base.units import Unit
from tracker.config.model import ModelConfig
from tracker.errors import Invalid
from tracker.estimators.fitting import CONTINUOUS_OPTIONS, Fitter
from tracker.estimators.localisation.config import COMMANDS, MAX_PARTICLES, STALE_AFTER, Mount, RobotConfig
from tracker.models.censoring import Bounded, NumericInput
from tracker.models.noise import SensorNoise

MAX_VITALS = 64
FITTER = Fitter("tracker.learning.continuous:fit_particle_model", CONTINUOUS_OPTIONS)

Parameter = Annotated[float | list[float] | list[list[float]] | str, Field(union_mode="left_to_right")]
Spread = Annotated[float, Field(ge=1e-12, le=1e12)]


class ParticleInput(NumericInput):
    """A sensor or a control of a particle filter's model."""

    measures: str | None = None
    """A vital, or a custom model's function; for a robot, a role such as `scan`, or a setting such as
    `motion.speed_gain` to set for one entity. By default, the input's own name."""
    mount: Mount | None = None
    """Where the sensor sits on its robot."""
    sd: Spread | None = None
    """The standard deviation of the sensor's noise, which a vital's input needs."""
    outliers: float = Field(default=0.01, ge=0, lt=1)
    """The share of readings that say nothing about what they measure."""
    dof: float | None = Field(default=None, ge=1, le=1000)
    """Makes the noise Student's t with this many degrees of freedom, and `sd` its scale."""
    angle: bool | None = None
    """Whether the readings of a custom model's `read_` function are radians, whose errors wrap. By default
    they are if they turn with one of `custom.angles`."""

    @model_validator(mode="after")
    def _angles_have_no_ends(self) -> Self:
        if self.angle and self.censored:
            raise Invalid("an angle has no ends, so it cannot be censored", "censored")
        return self

    def noise(self, spread: float, bounds: tuple[float, float] = (-math.inf, math.inf)) -> SensorNoise:
        """The sensor's noise, with these arguments of `SensorNoise`."""
        return SensorNoise(
            self, spread, outliers=self.outliers, dof=self.dof, angle=bool(self.angle), bounds=bounds
        )


class VitalConfig(Section):
    """A variable that wanders around `mean` by `sd`, and forgets where it was over `timescale`."""

    mean: Bounded
    """The long-run mean."""
    sd: Spread
    """The long-run standard deviation."""
    timescale: PositiveDuration
    """The time in which a departure from the mean shrinks by a factor of e."""
    min: Bounded | None = None
    """The variable is clipped to this from below. A reading at or beyond it counts as censored there."""
    max: Bounded | None = None
    """The same from above."""
    unit: Unit | None = Field(default=None, exclude=True)
    """Its unit; by default, that of an input which measures it."""

    @property
    def bounds(self) -> tuple[float, float]:
        return -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max

    @model_validator(mode="after")
    def _mean_is_within_bounds(self) -> Self:
        low, high = self.bounds
        if low >= high:
            raise Invalid(f"max must be above min, which is {low:g}", "max")
        if not low <= self.mean <= high:
            raise Invalid(f"the mean must lie between min and max, {low:g} and {high:g}", "mean")
        return self


class CustomConfig(Section):
    """A model written in Python."""

    file: CodeFile
    """The Python file. It runs with the tracker's own rights, even in `tracker check`."""
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    """Numbers, lists or tables of numbers, and text, for functions that take `parameters`."""
    angles: list[str] = Field(default_factory=list)
    """The variables that are angles in radians."""
    exact: list[str] | None = None
    """Variables that only `move` may change, such as one that must stay equal to a function of others."""
    lengths: dict[str, Annotated[int, Field(ge=1, le=10_000)]] = Field(default_factory=dict)
    """Each input that is a list of numbers → how many."""


def _is_control(role: str) -> bool:
    """Commands, the choice of map, and settings such as `motion.lag` hold until they change."""
    return role in (*COMMANDS, "map") or "." in role


class ParticleConfig(ModelConfig):
    """A particle filter over one model: `vitals`, a `robot`, or `custom` code."""

    particles: int = Field(default=2000, ge=10, le=MAX_PARTICLES)
    """The number of particles. Each takes 4 bytes, and 8 more for each vital. A robot draws up to so many to
    weigh a scan, and keeps at most so many hypotheses, within 64 to 256."""
    resample_below: Probability = 0.5
    """Resamples systematically when the effective sample size falls below this share of the particles.
    A robot's hypotheses are merged instead."""
    vitals: dict[str, VitalConfig] | None = Field(default=None, min_length=1, max_length=MAX_VITALS)
    """Name → an independent Ornstein-Uhlenbeck process. A model has one of `vitals`, `robot` and `custom`."""
    robot: RobotConfig | None = None
    """Tracks a robot's pose."""
    custom: CustomConfig | None = None
    """Tracks a model written in Python."""
    inputs: dict[str, ParticleInput] = Field(default_factory=dict)
    """Name → sensor. A robot has default inputs, so list one only to add, rename or mount it."""

    @model_validator(mode="before")
    @classmethod
    def _robots_go_stale_soon(cls, data: Any) -> Any:
        is_robot = isinstance(data, Mapping) and data.get("robot") is not None
        return {"stale_after": STALE_AFTER, **data} if is_robot else data

    @field_validator("inputs", mode="before")
    @classmethod
    def _commands_are_controls(cls, inputs: Any, info: ValidationInfo) -> Any:
        if not info.data.get("robot") or not isinstance(inputs, Mapping):
            return inputs
        return {
            name: {"kind": "control", **source}
            if isinstance(source, Mapping) and _is_control(str(source.get("measures", name)))
            else source
            for name, source in inputs.items()
        }

    @model_validator(mode="after")
    def _has_one_model(self) -> Self:
        if sum(model is not None for model in (self.vitals, self.robot, self.custom)) != 1:
            raise Invalid("a particle model needs exactly one of 'vitals', 'robot' and 'custom'")
        for name, source in self.inputs.items():
            if source.angle and not self.custom:
                raise Invalid("only the inputs of a 'custom' model can be marked so", "inputs", name, "angle")
        return self
