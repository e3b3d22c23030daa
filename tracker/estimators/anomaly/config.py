"""The settings of the `anomaly` family."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from tracker.base.documents import Duration, File, PositiveDuration
from tracker.base.times import DAY, YEAR
from tracker.config.model import InputConfig, ModelConfig
from tracker.errors import Invalid
from tracker.values import LARGEST

MOST_INPUTS = 256
FEWEST = 30
"""No limit is set on fewer readings."""

Period = Annotated[PositiveDuration, Field(ge=1.0, le=100 * YEAR)]


class Watched(InputConfig):
    """A number, a flag such as `true` or `off`, or one of two `states`. A `control` is never abnormal itself,
    and only helps to predict the others."""

    states: list[str] | None = Field(default=None, min_length=2, max_length=2)
    """The two words that it sends, such as `[closed, open]`."""
    counter: bool | None = None
    """Whether it is a running total, whose gain a second is watched. By default, one that only rises is."""
    min: float = Field(default=-LARGEST, ge=-LARGEST)
    """A lower reading is refused, as an error code should be."""
    max: float = Field(default=LARGEST, le=LARGEST)
    """A higher reading is refused."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.min >= self.max:
            raise Invalid("this must be above `min`", "max")
        if self.states and self.states[0] == self.states[1]:
            raise Invalid("a state is named twice", "states")
        if self.states and self.counter:
            raise Invalid("a counter is a number, so it has no `states`", "counter")
        return self


class AnomalyConfig(ModelConfig):
    """Learns each entity's normal from its own readings, and gives the chance that it is now abnormal."""

    variable: str = "anomalous"
    """The belief's name. Its states are `no` and `yes`."""
    inputs: dict[str, Watched] = Field(default_factory=dict, max_length=MOST_INPUTS)
    """Name → a sensor, which needs no settings."""
    false_alarm_every: Period = 30 * DAY
    """How often, at most and on average, a healthy entity's chance may pass one half."""
    learning: int | None = Field(default=None, ge=FEWEST, le=10**9)
    """How many of each input's first readings are taken as normal. By default 400, or for a slow input those
    of 14 days, if they are at least 30."""
    learning_time: Duration | None = None
    """The time from each input's first reading that is taken as normal too: a whole cycle of the entity's
    work. By default the shortest of `rhythms`, unless `learning` is set."""
    memory: Period = 14 * DAY
    """The time over which normal levels follow slow drift. Spreads are remembered four times as long."""
    rhythms: list[Period] = Field(default=[DAY, 7 * DAY], max_length=4)
    """The periods of the rhythms to look for. One that a sensor lacks does no harm."""
    normal: File | None = None
    """A file that `tracker fit` wrote. Each entity starts from that normal, and is watched at once."""

    @property
    def cycle(self) -> float:
        """The seconds in which an entity shows all that is normal."""
        if self.learning_time is None:
            return 0.0 if self.learning else min(self.rhythms, default=0.0)
        return self.learning_time
