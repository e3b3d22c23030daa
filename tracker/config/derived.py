"""Settings of the inputs that are worked out from readings: by a formula, or by a model that was learned."""

from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from tracker.base.documents import File, PositiveDuration, Section, find_file
from tracker.config.inputs import InputConfig
from tracker.errors import Invalid

Operation = Literal[
    "ratio", "latest", "since", "count", "mean", "slope", "min", "max", "sd", "time_mean", "rate"
]
MAX_FEATURES = 2048
_FADING = ("count", "mean", "slope", "sd", "time_mean", "rate")


class DerivedConfig(Section):
    """An input computed from readings. One operation names its source, or for a ratio its two."""

    ratio: list[str] | None = Field(default=None, min_length=2, max_length=2)
    """The latest of the first over the latest of the second. Missing if either is, or the second is 0."""
    latest: str | None = None
    """The latest reading."""
    since: str | None = None
    """Seconds since the latest reading."""
    count: str | None = None
    """The number of readings. It is never missing."""
    mean: str | None = None
    """The mean of the readings, each with equal weight."""
    slope: str | None = None
    """The least-squares change per second. Missing while all readings have one time."""
    min: str | None = None
    """The smallest reading."""
    max: str | None = None
    """The largest reading."""
    sd: str | None = None
    """The root mean square of the readings' distances from their mean."""
    time_mean: str | None = None
    """The mean over time, in which each reading stands until the next, or until now."""
    rate: str | None = None
    """A counter's gain per second between its readings. A fall is a reset, and that gap is left out."""
    state: str | None = Field(default=None, alias="is")
    """For a source with states: `since` and `count` take only readings of this one. The others take it as 1,
    and any other state as 0."""
    over: PositiveDuration | None = None
    """How old a reading may be and still count; any age by default. Readings within 1/32 of this of each
    other are pooled, and leave the window together."""
    fade: PositiveDuration | None = None
    """In place of `over`: the age at which a reading's weight has fallen to 1/e."""

    @model_validator(mode="after")
    def _has_one_operation(self) -> Self:
        if sum(bool(getattr(self, name)) for name in get_args(Operation)) != 1:
            raise Invalid(f"a derived input needs exactly one of: {', '.join(get_args(Operation))}")
        if self.since and self.over:
            raise Invalid("`since` has no window", "over")
        if self.fade and (self.over or self.operation not in _FADING):
            raise Invalid(f"this takes the place of `over`, in one of: {', '.join(_FADING)}", "fade")
        if self.state is not None and (self.ratio or self.rate):
            raise Invalid(f"`{self.operation}` needs numbers, and not states", "is")
        return self

    @property
    def operation(self) -> str:
        return next(str(name) for name in get_args(Operation) if getattr(self, name))

    @property
    def sources(self) -> list[str]:
        return self.ratio or [getattr(self, self.operation)]

    @property
    def timed(self) -> bool:
        """Whether it depends on when readings were taken, beyond their order."""
        return bool(self.over or self.fade or self.since or self.slope or self.time_mean or self.rate)

    @property
    def formula(self) -> str:
        """In words. Stored states are known by these."""
        state = "" if self.state is None else f" is {self.state}"
        window = f" over {self.over} s" if self.over else f" fading in {self.fade} s" if self.fade else ""
        return f"{self.operation}({', '.join(self.sources)}{state}){window}"


class TimeOfPeriod(Section):
    """A feature that tells the time."""

    clock: PositiveDuration
    """A period, such as `1d` or `7d`. The feature is the seconds since the last multiple of it, in UTC."""


class Elapsed(Section):
    """A feature that times the entity as a whole."""

    elapsed: Literal["first", "latest"]
    """The seconds since the first reading that the sensor took, or since the latest."""


class Difference(Section):
    """A feature that compares two others."""

    difference: tuple[DerivedConfig, DerivedConfig | Elapsed]
    """The first less the second."""


def _feature(raw: Any) -> Any:
    """Chooses by key, so that an error speaks of one kind of feature."""
    if isinstance(raw, str):
        return DerivedConfig(latest=raw)
    if not isinstance(raw, dict):
        return raw
    kinds: tuple[type[Section], ...] = (TimeOfPeriod, Elapsed, Difference)
    return next((k for k in kinds if k.model_fields.keys() & raw.keys()), DerivedConfig).model_validate(raw)


AnyFeature = DerivedConfig | TimeOfPeriod | Elapsed | Difference
Feature = Annotated[AnyFeature, BeforeValidator(_feature, json_schema_input_type=str | AnyFeature)]
"""A bare name is that input's latest reading."""


def _read_trees(raw: object) -> object:
    if isinstance(raw, str) and raw.lstrip().startswith("{"):
        return raw
    try:
        text = find_file(raw).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ValueError(f"this is no file of trees: {error}") from None
    if not text:
        raise ValueError("this file of trees is empty")
    return text


class SourceConfig(InputConfig):
    """A reading that a learned sensor takes."""

    states: list[str] = Field(default_factory=list, max_length=256)
    """Its values, if it is no number. A feature without `is` takes a state's position, from 0."""
    min: float | None = None
    """A smaller number is rejected."""
    max: float | None = None
    """A larger number is rejected."""
    usual: tuple[float, float] | None = None
    """The range of nearly all the numbers that it was trained on. Others far outside it are suspect."""

    @model_validator(mode="after")
    def _is_states_or_numbers(self) -> Self:
        if len(set(self.states)) < len(self.states):
            raise Invalid("a state is named twice", "states")
        if self.states and (self.min, self.max, self.usual) != (None, None, None):
            raise Invalid("an input with states has no `min`, `max` or `usual`", "states")
        if self.usual and self.usual[0] > self.usual[1]:
            raise Invalid("give the low end first", "usual")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise Invalid(f"min must be below max, which is {self.max:g}", "min")
        return self


class LearnedConfig(Section):
    """An input that a trained model works out from features of the entity's readings."""

    trees: Annotated[str, BeforeValidator(_read_trees)] | None = None
    """The file of boosted trees that `tracker fit` wrote, or its JSON in place. Without this or `onnx`, the
    input has no value until `tracker fit --from` grows trees for it."""
    onnx: File | None = None
    """In place of `trees`: an ONNX classifier or regressor."""
    features: list[Feature] = Field(default_factory=list, max_length=MAX_FEATURES)
    """What the ONNX model takes, in order: an input's name for its latest reading, or anything that
    `derived` can hold. By default, the names of the ONNX model's own inputs."""
    output: str | None = None
    """The ONNX output to read. By default it is the one with probabilities, or the only one."""
    classes: list[str] | None = None
    """The states that the ONNX model's probabilities are of, in order. By default they are its own class
    names or, where those are numbers, the variable's states."""
    logits: bool = False
    """Whether the ONNX output is log-odds, or scores before a softmax."""
    takes_missing: bool = False
    """Whether the ONNX model takes NaN for a feature with no value. If not, it waits for all of them."""
    checks: str | None = None
    """Makes it no input, but a second opinion on this variable. The status is `suspect` while the belief
    gives a state 99%, and the sensor gives it under 90%."""
    inputs: dict[str, SourceConfig] = Field(default_factory=dict)
    """Settings of the readings that it takes. One that is not listed is a number, and a `sample`."""

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.trees is not None and self.onnx is not None:
            raise Invalid("a learned sensor has `trees` or `onnx`, and not both")
        for key in () if self.onnx else ("features", "output", "classes", "logits", "takes_missing"):
            if key in self.model_fields_set:
                raise Invalid("this is for `onnx`; a file of trees says it for itself", key)
        return self
