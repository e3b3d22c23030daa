"""The settings of the `particle` family."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from tracker.base.documents import CodeFile, Duration, File, PositiveDuration, Probability, Section
from tracker.config.model import ModelConfig
from tracker.errors import Invalid
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.occupancy_grid import MapFile
from tracker.models.censoring import Bounded, NumericInput
from tracker.models.noise import SensorNoise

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
    """Metres ahead of the robot's centre."""
    y: float = Field(default=0.0, ge=-100, le=100)
    """Metres to its left."""
    theta: float = Field(default=0.0, ge=-6.3, le=6.3)
    """Radians anticlockwise from its heading."""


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


class MotionConfig(Section):
    """How a robot follows its commands. Noise is a random walk, so variances add along the way."""

    lag: Duration = 0.0
    """The time constant with which real velocities approach commanded ones."""
    speed_gain: Gain = 1.0
    """Real travel over commanded or reported travel."""
    turn_gain: Gain = 1.0
    """Real turning over commanded or reported turning."""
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
    """A reported range is this times the true range, plus `range_offset`."""
    range_offset: float = Field(default=0.0, ge=-100, le=100)
    """Metres added to each reported range."""
    range_gain_sd: float = Field(default=0.01, ge=0, le=0.2)
    """How far one robot's gain may be from `range_gain`. The filter estimates it."""
    range_sd: float = Field(default=0.1, ge=1e-4, le=100)
    """The scale of a range's error, in metres. Errors are Student's t."""
    range_sd_per_metre: float = Field(default=0.01, ge=0, le=1)
    """What each metre of range adds to that scale."""
    bearing_sd: float = Field(default=0.03, ge=1e-4, le=1)
    """The scale of a bearing's error, in radians."""
    outliers: float = Field(default=0.05, ge=1e-9, lt=1)
    """The share of sightings that are of something else."""
    fresh_after_metres: float = Field(default=0.1, ge=1e-6)
    """The travel after which a landmark's next sighting counts in full again."""
    fresh_after_radians: float = Field(default=0.2, ge=1e-6)
    """The turn after which it does."""
    fresh_after: Annotated[Duration, Field(ge=1e-6)] = 20.0
    """The time after which it does."""


class FixConfig(Section):
    """The errors of position fixes, in metres and radians."""

    sd: float = Field(default=0.3, ge=1e-4, le=1e4)
    """The standard deviation of a position fix, in metres."""
    theta_sd: float = Field(default=0.1, ge=1e-4, le=10)
    """That of its heading, in radians."""
    outliers: float = Field(default=0.02, ge=1e-9, lt=1)
    """The share of fixes that are stray."""


class SiteConfig(Section):
    """The files that describe one place where robots work."""

    landmarks: File | None = None
    """A table of up to 100,000 landmarks with `id`, `x` and `y`. Its origin may be anywhere, UTM included."""
    map: MapFile | None = None
    """The YAML file of a ROS occupancy grid, whose image is PGM, PNG or BMP with up to 25 million cells."""


class RobotConfig(SiteConfig):
    """Monte Carlo localisation of a wheeled robot on a plane."""

    maps: dict[str, SiteConfig] = Field(default_factory=dict, max_length=100)
    """Name → a site, among which the input `map` chooses. The first holds until it does."""
    min_particles: int | None = Field(default=None, ge=10, le=MAX_PARTICLES)
    """The fewest that KLD-sampling keeps: by default 500 with a laser, else the model's `particles`."""
    laser: LaserConfig = LaserConfig()
    """The model of laser scans."""
    fixes: FixConfig = FixConfig()
    """The model of position fixes."""
    motion: MotionConfig = MotionConfig()
    """The model of motion."""
    sightings: SightingConfig = SightingConfig()
    """The model of landmark sightings."""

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
    """A particle filter over one model: `vitals`, a `robot`, or `custom` code."""

    particles: int = Field(default=2000, ge=10, le=MAX_PARTICLES)
    """The number of particles. Each takes 20 bytes for a robot, or 4 and 8 more for each vital."""
    resample_below: Probability = 0.5
    """Resamples systematically when the effective sample size falls below this share of the particles."""
    vitals: dict[str, VitalConfig] | None = Field(default=None, min_length=1, max_length=MAX_VITALS)
    """Name → an independent Ornstein-Uhlenbeck process. A model has one of `vitals`, `robot` and `custom`."""
    robot: RobotConfig | None = None
    """Tracks a robot's pose."""
    custom: CustomConfig | None = None
    """Tracks a model written in Python."""
    inputs: dict[str, ParticleInput] = Field(default_factory=dict)
    """Name → sensor. A robot has default inputs, so list one only to add, rename or mount it."""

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
