"""Settings that every model and input has, whatever its family. The engine acts on them."""

from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from tracker.base.conditions import Range
from tracker.base.documents import Duration, PositiveDuration, Section, listed
from tracker.base.times import DAY, MINUTE, YEAR, parse_zone
from tracker.base.units import Unit
from tracker.config.alarm import AlarmConfig
from tracker.config.areas import Area, AreaSource, read_area
from tracker.config.decision import DecisionConfig
from tracker.config.derived import DerivedConfig, LearnedConfig
from tracker.config.inputs import InputConfig as InputConfig
from tracker.config.inputs import Kind as Kind
from tracker.errors import Invalid
from tracker.values import TRUE as TRUE

OVERDUE_GAPS = 9.0
"""An input is missed after this many of its usual gaps between readings."""

SHORTEST_WITHIN = 0.001
"""Steps much shorter than this vanish in the rounding of a timestamp."""

Horizon = Annotated[PositiveDuration, Field(le=YEAR)]
_OF_ZONES = ("inside", "outside", "feature", "position", "map")


def flag_or_names(value: object) -> object:
    """A boolean as it is, and one name or several as a list. Raises ValueError for anything else."""
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.casefold() in ("true", "false"):  # YAML's scalars arrive as text.
        return value.casefold() == "true"
    names = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(name, str) for name in names):
        raise ValueError("expected true, false, or a list of names")
    return names


class EventConfig(Range):
    """Something whose chance each posterior gives: a variable in some states or a range, or a position in a
    zone, now or later."""

    variable: str = ""
    """Any variable but an angle. A zone needs none."""
    states: Annotated[list[str], BeforeValidator(listed, json_schema_input_type=str | list[str])] = Field(
        default_factory=list, alias="is"
    )
    """For a variable with states: one of them, or a list."""
    ahead: Duration = Field(default=0.0, alias="in", le=YEAR)
    """How far ahead. The event is about that moment, and not about any moment before it."""
    within: Annotated[PositiveDuration, Field(ge=SHORTEST_WITHIN, le=YEAR)] | None = None
    """In place of `in`: the event is that the condition holds at any time from now until then."""
    time_until: bool = False
    """With `within`: whether each posterior also gives quantiles of the time until it first holds."""
    inside: AreaSource = None
    """The position lies in this zone: a GeoJSON file, GeoJSON in place, or a list of `[x, y]` corners."""
    outside: AreaSource = None
    """The position does not lie in this zone, which is written in the same way."""
    feature: Annotated[list[str], BeforeValidator(listed, json_schema_input_type=str | list[str])] = Field(
        default_factory=list
    )
    """The features of the GeoJSON that make up the zone, by `name` or `id`; by default, all of them."""
    position: tuple[str, str] | None = None
    """The two variables that a zone's corners give; by default `[x, y]`, or else `[lon, lat]`."""
    map: str | None = None
    """For a robot with several `maps`: the one that the zone is on."""

    @model_validator(mode="after")
    def _has_one_condition(self) -> Self:
        if self.side:
            for key, given in (("variable", self.variable), ("is", self.states), ("above", self.bounded)):
                if given:
                    raise Invalid("a zone takes no 'variable', 'is', 'above' or 'below'", key)
            if self.inside is not None and self.outside is not None:
                raise Invalid("give 'inside' or 'outside', not both; a polygon may have holes", "outside")
            _ = self.area  # It is read now, while its file is the one that a bundle holds.
        elif stray := [key for key in _OF_ZONES if getattr(self, key)]:
            raise Invalid("this belongs to a zone, so give 'inside' or 'outside' too", stray[0])
        elif not self.variable:
            raise Invalid("'variable' is missing, or for a zone 'inside' or 'outside'")
        elif bool(self.states) == self.bounded:
            raise Invalid("an event needs either 'is', or 'above' and/or 'below'")
        if self.within and self.ahead:
            raise Invalid("give 'in' for one moment or 'within' for any time until then, not both", "within")
        if self.time_until and not self.within:
            raise Invalid("give 'within' too, to say how far to look", "time_until")
        return self

    @model_serializer(mode="wrap")
    def _dump(self, handler: SerializerFunctionWrapHandler) -> Any:
        """Stored alarms know their events by a digest of this, which unused settings must not alter."""
        later = ("within", "time_until", *_OF_ZONES)
        dumped = {key: it for key, it in handler(self).items() if it or key not in later}
        return dumped | {self.side: self.area.digest} if self.area and self.side in dumped else dumped

    @property
    def side(self) -> str:
        """`inside` or `outside` for a zone, and else empty."""
        return "inside" if self.inside is not None else "outside" if self.outside is not None else ""

    @cached_property
    def area(self) -> Area | None:
        """A zone's polygons."""
        return read_area(getattr(self, self.side), self.feature, self.side) if self.side else None

    @property
    def horizon(self) -> float:
        """How far ahead it looks, by `in` or by `within`."""
        return self.within or self.ahead

    def holds(self, value: Any) -> bool:
        """Whether the variable having this state or number is the event."""
        return value in self.states if self.states else self.contains(value)


class CalibrationConfig(Section):
    """How labels are joined to past posteriors and scored."""

    variables: list[str] | None = None
    """The variables to score; all of them by default. `[]` keeps no history."""
    keep: PositiveDuration = 7 * DAY
    """How long, on the entity's clock, posteriors wait for their labels. Older labels are refused."""
    max_gap: Duration | None = None
    """How long after the last reading a label may be; by default, until a temporal model goes stale."""
    bins: int = Field(default=10, ge=1, le=100)
    """The number of reliability bins, of equal width. Stored scores keep the bins that they began with."""
    recent: int = Field(default=1000, ge=1, le=100_000)
    """How many of the latest pairs of belief and truth the recent scores rest on."""
    every: PositiveDuration = MINUTE
    """How far apart the times are at which a label that covers an interval is scored."""
    forecasts: bool = True
    """Whether forecasts, and events with `within`, are scored against later readings."""
    recalibrate: bool | Literal["logistic", "base_rate", "temperature"] = False
    """How probabilities are corrected online: `logistic` or `true` learns a slope and offsets on the log
    scale, `base_rate` the offsets alone, `temperature` the slope alone. Each also adapts intervals."""
    learn: bool = False
    """Whether labels go on teaching the model what its inputs mean. What is learnt is tried beside the live
    beliefs, and takes over only when it has scored better."""
    drift: bool = True
    """Whether to test for calibration drift, and publish an event when it starts and ends."""

    @property
    def corrects(self) -> bool:
        """Whether labels may change what is published."""
        return bool(self.recalibrate or self.learn)


class PublishConfig(Section):
    """Which of an entity's posteriors go out at once. A change of status or alarms always does."""

    min_interval: Duration = 0.0
    """The least time between posteriors. The newest one held back goes out when that has passed."""
    on_change: bool = False
    """Publishes at once only for a new best action, or if a probability moved by 0.001, or a mean or spread
    by 2% of the spread. An identical belief is not published."""
    small_changes: PositiveDuration = MINUTE
    """With `on_change`, any smaller change goes out this long after the last posterior."""


def _known_zone(name: str) -> str:
    parse_zone(name)
    return name


class TableConfig(Section):
    """Which columns of a table mean what, where their names do not say."""

    time: str | Annotated[list[str], Field(min_length=1, max_length=6)] | None = None
    """The column of times; or `[DATE, CLOCK]`; or a year, a month, a day and so on down to the second."""
    zone: Annotated[str, AfterValidator(_known_zone)] | None = None
    """The zone of times that have no offset, such as `Europe/Berlin`. Unless the table shows one, UTC."""
    time_unit: PositiveDuration | None = None
    """What 1 stands for in times that are plain numbers, such as `1h`. After a date, they count from it."""
    day_first: bool | None = None
    """Whether 01/02/2026 is in February, where no date in the file settles it."""
    entity: str | None = None
    """The column that says whose row it is, or several, as `site/room`."""
    sole_entity: Annotated[str, Field(pattern=r"^[^/+#\s\x00-\x1f]{1,100}$")] = "table"
    """The entity of all rows, if no column says."""
    inputs: dict[str, str] | None = None
    """Input → the column that holds its readings; by default the one of its name."""
    labels: dict[str, str] = Field(default_factory=dict)
    """Variable → the column that holds its true value; by default `true_NAME`, or else `NAME`."""

    def options(self) -> dict[str, Any]:
        """The arguments with which `read_table` reads such a table."""
        return {name: value for name, value in self if name not in ("sole_entity", "inputs", "labels")}


class ModelConfig(Section):
    """The base of each family's config."""

    family: str
    """The kind of estimator, which decides what further keys the model has."""
    renamed_from: str | None = None
    """The model's former name, whose stored entities, history, scores and bindings it takes over. Once
    that is done, this has no effect."""
    window: int = Field(default=32, ge=0, le=100_000)
    """The rewind window: how many newer timestamps a late reading may follow."""
    window_time: Duration = MINUTE
    """How late a reading may also be, however many have followed, within `limits.window_bytes`."""
    max_ahead: Duration = 10 * MINUTE
    """How far a timestamp may be ahead of its arrival."""
    refresh: PositiveDuration | None = MINUTE
    """How often a temporal model republishes its prediction during silence; `null` is never."""
    stale_after: PositiveDuration | None = 30 * MINUTE
    """The silence that makes an entity stale, unless a device is known to be online; `null` is never."""
    forget_after: PositiveDuration | None = 90 * DAY
    """The silence that removes an entity, unless it is in alarm; `null` is never."""
    max_entities: int = Field(default=150_000, ge=1)
    """The most entities that are tracked. Messages for further ones are refused."""
    forecast: Annotated[
        list[Horizon], BeforeValidator(listed, json_schema_input_type=Horizon | list[Horizon])
    ] = Field(default_factory=list, max_length=32)
    """How far ahead each posterior of a temporal model also looks: up to 32 horizons of up to a year."""
    events: dict[str, EventConfig] = Field(default_factory=dict, max_length=256)
    """Name → an event whose chance each posterior gives."""
    decision: DecisionConfig | None = None
    """Actions and their utilities, of which each posterior names the best."""
    alarms: dict[str, AlarmConfig] = Field(default_factory=dict, max_length=256)
    """Name → a rule that raises an alarm."""
    explain: Annotated[
        bool | list[str], BeforeValidator(flag_or_names, json_schema_input_type=bool | str | list[str])
    ] = False
    """What each posterior explains: up to 64 of events, `VARIABLE` and `VARIABLE.STATE`. `true` is every
    event and unobserved variable."""
    next: bool = False
    """Whether each posterior ranks what to measure next."""
    missing: dict[
        str, Annotated[list[float], BeforeValidator(listed, json_schema_input_type=float | list[float])]
    ] = Field(default_factory=dict)
    """Input → the numbers that its device sends in place of a reading, such as -9999. They count as no
    evidence. A variable's name does the same for its labels."""
    units: dict[str, Unit] = Field(default_factory=dict)
    """Variable or input → its unit, for one that has no section in which to write `unit`."""
    derived: dict[str, DerivedConfig] = Field(default_factory=dict, max_length=1024)
    """Input → how it is computed from readings."""
    learned: dict[str, LearnedConfig] = Field(default_factory=dict, max_length=32)
    """Input → the boosted trees or the ONNX model that works it out from readings."""
    calibration: CalibrationConfig = CalibrationConfig()
    """How labels and forecasts are scored, and whether beliefs are corrected."""
    publishing: PublishConfig = PublishConfig()
    """Publishes fewer posteriors: at a highest rate, or only on change."""
    table: TableConfig = TableConfig()
    """Which columns of a table mean what, where their names do not say."""
