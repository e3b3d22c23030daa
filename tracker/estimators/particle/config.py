"""The settings of the `particle` family."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from tracker.base.documents import Duration, File, PositiveDuration, Probability, Section
from tracker.config.model import ModelConfig
from tracker.errors import Invalid
from tracker.estimators.particle.localisation.occupancy_grid import MapFile
from tracker.models.censoring import Bounded, NumericInput

MAX_PARTICLES = 1_000_000
MAX_VITALS = 64
COMMANDS = ("v", "omega")

Parameter = Annotated[float | list[float] | list[list[float]] | str, Field(union_mode="left_to_right")]
Spread = Annotated[float, Field(ge=1e-12, le=1e12)]
Noise = Annotated[float, Field(ge=0, le=100)]
Gain = Annotated[float, Field(ge=0.01, le=100)]


class Mount(Section):
    """A sensor's pose on its robot: metres ahead and to the left, and radians anticlockwise."""

    x: float = Field(default=0.0, ge=-100, le=100)
    y: float = Field(default=0.0, ge=-100, le=100)
    theta: float = Field(default=0.0, ge=-6.3, le=6.3)


class ParticleInput(NumericInput):
    measures: str | None = None
    """A vital, or for a robot a role such as `scan` or a setting. By default, the input's own name."""
    mount: Mount | None = None
    sd: Spread | None = None
    outliers: float = Field(default=0.01, ge=0, lt=1)
    """The share of a vital's readings that say nothing about it."""
    dof: float | None = Field(default=None, ge=1, le=1000)
    """Makes the noise Student's t with this many degrees of freedom, and `sd` its scale."""


class VitalConfig(Section):
    """A variable that wanders around `mean` by `sd`, and forgets where it was over `timescale`."""

    mean: Bounded
    sd: Spread
    timescale: PositiveDuration
    min: Bounded | None = None
    max: Bounded | None = None
    """The variable itself never passes these."""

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

    file: File
    parameters: dict[str, Parameter] = Field(default_factory=dict)
    angles: list[str] = Field(default_factory=list)
    """The variables that are angles in radians."""
    lengths: dict[str, Annotated[int, Field(ge=1, le=10_000)]] = Field(default_factory=dict)
    """Each input that is a list of numbers → how many."""


class MotionConfig(Section):
    """How a robot follows its commands. Noise is a random walk, so variances add along the way."""

    lag: Duration = 0.0
    """The time constant with which real velocities approach commanded ones."""
    speed_gain: Gain = 1.0
    turn_gain: Gain = 1.0
    turn_slip: Noise = 0.0
    """Metres of travel lost for each radian turned."""
    forward_noise: Noise = 0.1
    """Metres of error along the path after one metre."""
    sideways_noise: Noise = 0.03
    """Metres of error across the path after one metre."""
    veer_noise: Noise = 0.1
    """Radians of error after one metre."""
    turn_noise: Noise = 0.12
    """Radians of error after turning one radian."""
    turn_shift: Noise = 0.0
    """Metres of error, in any direction, after turning one radian."""
    drift: Noise = 0.005
    """Metres, and radians, of error after one second, even at rest."""


class SightingConfig(Section):
    """How a robot's sensor reports landmarks."""

    range_is: Literal["distance", "depth"] = "distance"
    """Depth is distance · cos(bearing), which a camera gets from a landmark's apparent size."""
    range_gain: Gain = 1.0
    range_offset: float = Field(default=0.0, ge=-100, le=100)
    range_gain_sd: float = Field(default=0.01, ge=0, le=0.2)
    """How far one robot's gain may be from `range_gain`. The filter estimates it."""
    range_sd: float = Field(default=0.1, ge=1e-4, le=100)
    range_sd_per_metre: float = Field(default=0.01, ge=0, le=1)
    bearing_sd: float = Field(default=0.03, ge=1e-4, le=1)
    outliers: float = Field(default=0.05, ge=1e-9, lt=1)
    """The share of sightings that are of something else."""
    fresh_after_metres: float = Field(default=0.1, ge=1e-6)
    fresh_after_radians: float = Field(default=0.2, ge=1e-6)
    fresh_after: Annotated[Duration, Field(ge=1e-6)] = 20.0
    """The travel, turn or time after which a landmark's next sighting has an error of its own."""


class LaserConfig(Section):
    """How scans are laid over the map."""

    sd: float = Field(default=0.03, ge=1e-3, le=1)
    """The error of a range. Half a cell of the map is added to it, in quadrature."""
    beams: int = Field(default=90, ge=4, le=2000)
    """The most returns used from one scan."""
    independent_beams: float = Field(default=20, gt=0)
    """How many beams with errors of their own a scan is worth."""
    outliers: float = Field(default=0.1, ge=1e-3, lt=1)
    """The share of beams that usually miss the map, against which `fit` is measured."""


class FixConfig(Section):
    sd: float = Field(default=0.3, ge=1e-4, le=1e4)
    theta_sd: float = Field(default=0.1, ge=1e-4, le=10)
    outliers: float = Field(default=0.02, ge=1e-9, lt=1)


class SiteConfig(Section):
    landmarks: File | None = None
    map: MapFile | None = None


class RobotConfig(SiteConfig):
    maps: dict[str, SiteConfig] = Field(default_factory=dict, max_length=100)
    """Sites among which the input `map` chooses. The first holds until it does."""
    min_particles: int | None = Field(default=None, ge=10, le=MAX_PARTICLES)
    """The count for a compact belief: by default 500 with a laser, else the model's `particles`."""
    laser: LaserConfig = LaserConfig()
    fixes: FixConfig = FixConfig()
    motion: MotionConfig = MotionConfig()
    sightings: SightingConfig = SightingConfig()

    def sites(self) -> Mapping[str, SiteConfig]:
        return self.maps or {"": self}

    @model_validator(mode="after")
    def _maps_stand_in_one_place(self) -> Self:
        if self.maps and (self.map or self.landmarks):
            raise Invalid("with 'maps', each of them names its own map and landmarks", "maps")
        return self


def _is_control(role: str) -> bool:
    """Commands, the choice of map, and settings such as `motion.lag` hold until they change."""
    return role in (*COMMANDS, "map") or "." in role


class ParticleConfig(ModelConfig):
    particles: int = Field(default=2000, ge=10, le=MAX_PARTICLES)
    resample_below: Probability = 0.5
    """Resamples when the effective sample size falls below this share of the particles."""
    vitals: dict[str, VitalConfig] | None = Field(default=None, min_length=1, max_length=MAX_VITALS)
    robot: RobotConfig | None = None
    custom: CustomConfig | None = None
    inputs: dict[str, ParticleInput] = Field(default_factory=dict)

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
        return self
