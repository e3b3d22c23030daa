"""The settings under `robot`."""

from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tracker.base.documents import Duration, File, PositiveDuration, Section, listed
from tracker.errors import Invalid
from tracker.estimators.localisation.landmarks import landmark_id
from tracker.estimators.localisation.laser.config import LaserConfig
from tracker.estimators.localisation.laser.occupancy_grid import MapFile

MAX_PARTICLES = 1_000_000
COMMANDS = ("v", "omega")
CAMERA_GAIN_SD, ANCHOR_GAIN_SD = 0.01, 0.05
"""The default `range_gain_sd`, with a bearing and without."""
STALE_AFTER = 5.0
"""A robot's default, in seconds."""
OUTDOORS = {
    "motion": {
        "forward_noise": 0.5,
        "sideways_noise": 0.45,
        "veer_noise": 0.004,
        "turn_noise": 0.04,
        "drift": 0.002,
        "noise_range": 9.0,
        "speed_gain_sd": 0.1,
        "turn_gain_sd": 0.05,
        "gyro_bias_sd": 0.02,
        "lag_sd": 0.5,
        "acceleration": 0.3,
    },
    "fixes": {"sd": 5.0},
}
"""The defaults of a model that reads `gps`. Vehicles steer by a gyro, and a receiver's error wanders as they
go, which counts as an error of their travel."""

Noise = Annotated[float, Field(ge=0, le=100)]
Gain = Annotated[float, Field(ge=0.01, le=100)]
Share = Annotated[float, Field(ge=0, le=0.5)]
Offset = Annotated[float, Field(ge=-100, le=100)]
Delay = Annotated[float, Field(ge=-10, le=10)]
Quantity = Literal["range", "bearing", "rssi"]


class Mount(Section):
    """A sensor's pose on its robot: metres ahead and to the left, and radians anticlockwise."""

    x: float = Field(default=0.0, ge=-100, le=100)
    """Metres ahead of the robot's centre."""
    y: float = Field(default=0.0, ge=-100, le=100)
    """Metres to its left."""
    theta: float = Field(default=0.0, ge=-6.3, le=6.3)
    """Radians anticlockwise from its heading."""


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
    noise_range: float = Field(default=1.0, ge=1, le=27)
    """By what factor, either way, one entity's noises may differ from these. The filter finds that out, in
    steps of 3. It is 9 outdoors."""
    speed_gain_sd: Share = 0.0
    """How far one entity's wheel scale may be from `speed_gain`, as a share. The filter estimates it, and
    how it changes with the ground. It is 0.1 outdoors."""
    turn_gain_sd: Share = 0.0
    """The same for `turn_gain`. It is 0.05 outdoors."""
    gyro_bias_sd: Share = 0.0
    """The same for a steady error of turning, in radians a second. It is 0.02 outdoors."""
    lag_sd: float = Field(default=0.0, ge=0, le=10)
    """The same for the seconds by which the speed, and apart from it the turning, are reported early or late
    beside the other readings. It is 0.5 outdoors."""
    acceleration: float = Field(default=0.1, ge=1e-6, le=100)
    """With no odometry or commands: a typical change of velocity in one second, in metres a second. The
    filter finds each entity's own, up to 27 times more or less. It is 0.3 outdoors."""
    coast: PositiveDuration = 10.0
    """For how long motion is taken to go on in silence, or three of the usual gaps if that is longer. It
    then dies away, with this time constant."""


class SightingConfig(Section):
    """How a robot's sensor reports landmarks."""

    reads: Annotated[
        list[Quantity] | None,
        BeforeValidator(
            lambda value: None if value is None else listed(value),
            json_schema_input_type=Quantity | list[Quantity] | None,
        ),
    ] = Field(default=None, min_length=1)
    """The parts of a sighting that count; by default all that it has. A simulated one has these, or else a
    range and a bearing."""
    range_is: Literal["distance", "depth"] = "distance"
    """Depth is distance · cos(bearing), which a camera gets from a landmark's apparent size."""
    range_gain: Gain = 1.0
    """A reported range is this times the true range, plus `range_offset`."""
    range_offset: Offset = 0.0
    """Metres added to each reported range."""
    range_gain_sd: float | None = Field(default=None, ge=0, le=0.2)
    """How far one robot's gain may be from `range_gain`. The filter estimates it. By default it is 0.05 for a
    range with no bearing, and otherwise 0.01."""
    range_sd: float = Field(default=0.1, ge=1e-4, le=100)
    """The scale of a range's error, in metres. Errors are Student's t."""
    range_sd_per_metre: float = Field(default=0.01, ge=0, le=1)
    """What each metre of range adds to that scale."""
    bearing_sd: float = Field(default=0.03, ge=1e-4, le=1)
    """The scale of a bearing's error, in radians."""
    bearing_offset: float = Field(default=0.0, ge=-6.3, le=6.3)
    """Radians added to each reported bearing."""
    height: float = Field(default=0.0, ge=0, le=1000)
    """How far above or below the sensor the anchors are, in metres, for a range or `rssi` with no bearing."""
    rssi_at_1m: float = Field(default=-59.0, ge=-200, le=200)
    """The signal strength at one metre, in dBm."""
    path_loss: float = Field(default=2.2, ge=0.1, le=10)
    """The exponent of the path-loss law: ten times the range loses ten times this many dB."""
    path_loss_sd: Noise = 0.2
    """How far one entity's exponent may be from that. The filter estimates it."""
    rssi_sd: float = Field(default=5.0, ge=0.01, le=100)
    """The scale of a signal strength's error, in dB."""
    biases: dict[str, Offset] = Field(default_factory=dict, max_length=100_000)
    """Id → what that landmark adds to its ranges, in metres, or to its `rssi`, in dB."""
    range_bias_sd: Noise | None = None
    """How far each landmark's range may be biased beyond that. The filter estimates it for the last 16
    that it has seen. By default it is 0.1 m for a range with no bearing, and otherwise 0."""
    rssi_bias_sd: Noise = 4.0
    """The same for its `rssi`, in dB."""
    bias_metres: float = Field(default=20.0, ge=0.01, le=1e6)
    """The travel over which those biases change, as echoes and shadows do."""
    delay: Delay = 0.0
    """The seconds by which a sighting is older than its timestamp."""
    outliers: float = Field(default=0.05, ge=1e-9, lt=1)
    """The share of sightings that are of something else."""
    fresh_after_metres: float = Field(default=0.1, ge=1e-6)
    """The travel after which a landmark's next sighting with a bearing counts in full again."""
    fresh_after_radians: float = Field(default=0.2, ge=1e-6)
    """The turn after which it does."""
    fresh_after: Annotated[Duration, Field(ge=1e-6)] = 20.0
    """The time after which it does."""

    @field_validator("biases")
    @classmethod
    def _ids_have_one_spelling(cls, biases: dict[str, float]) -> dict[str, float]:
        return {landmark_id(name): bias for name, bias in biases.items()}


class FixConfig(Section):
    """The errors of position fixes, headings and velocities."""

    sd: float = Field(default=0.3, ge=1e-4, le=1e4)
    """The standard deviation along each axis, in metres, of a fix that gives no `accuracy` or `covariance`.
    It is 5 outdoors."""
    theta_sd: float = Field(default=0.1, ge=1e-4, le=10)
    """That of its heading, in radians."""
    heading_sd: float = Field(default=0.2, ge=1e-4, le=10)
    """That of `yaw` and `compass`, in radians."""
    heading_offset: float = Field(default=0.0, ge=-6.3, le=6.3)
    """The radians anticlockwise by which they read too much, as from a magnetic declination."""
    velocity_sd: float = Field(default=0.3, ge=1e-4, le=100)
    """That of `velocity`, in metres a second. A receiver's `speed` and `course` also err by a tenth."""
    delay: Delay = 0.0
    """The seconds by which a fix is older than its timestamp."""
    outliers: float = Field(default=0.02, ge=1e-9, lt=1)
    """The share of fixes that are stray."""


class SiteConfig(Section):
    """The files that describe one place where robots work."""

    landmarks: File | None = None
    """A table of up to 100,000 landmarks with `id`, `x` and `y`. Its origin may be anywhere, UTM included."""
    map: MapFile | None = None
    """The YAML file of a ROS occupancy grid, whose image is PGM, PNG or BMP with up to 25 million cells."""


class RobotConfig(SiteConfig):
    """Localisation of a robot, tag or vehicle, on a plane or on the Earth."""

    maps: dict[str, SiteConfig] = Field(default_factory=dict, max_length=100)
    """Name → a site, among which the input `map` chooses. The first holds until it does."""
    min_particles: int | None = Field(default=None, ge=10, le=MAX_PARTICLES)
    """The fewest particles that are drawn to weigh a scan; by default 500."""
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

    def outdoors(self) -> Self:
        """With `OUTDOORS` for the settings that are not given."""
        sections = {name: getattr(self, name) for name in OUTDOORS}
        return self.model_copy(
            update={
                name: own.model_copy(update=OUTDOORS[name] | own.model_dump(exclude_unset=True))
                for name, own in sections.items()
            }
        )

    @model_validator(mode="after")
    def _maps_stand_in_one_place(self) -> Self:
        if self.maps and (self.map or self.landmarks):
            raise Invalid("with 'maps', each of them names its own map and landmarks", "maps")
        return self
