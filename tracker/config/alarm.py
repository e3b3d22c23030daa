"""The settings of one alarm rule."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tracker.base.documents import Duration, Section
from tracker.base.times import YEAR
from tracker.errors import Invalid

Level = Annotated[float, Field(gt=0, le=1)]


def half_the_odds(level: float) -> float:
    """The default gap below a level. It suits a level near 0 as well as one near 1."""
    return level / (2 - level)


class AlarmConfig(Section):
    """A rule that raises an alarm when a probability reaches a level, with hysteresis and a dwell."""

    of: str
    """The probability to watch: an event's name, or `VARIABLE.STATE`."""
    level: Level = Field(alias="raise")
    """The alarm is raised at or above this probability."""
    clear: Level | None = None
    """A raised alarm clears once evidence, and not time alone, takes the probability below this. By default,
    half the odds of `raise`: 0.33 for 0.5."""
    dwell: Duration = Field(default=0.0, le=YEAR)
    """How long the alarm waits after first reaching `raise`, on the entity's clock. Falling below `clear`
    calls it off."""
    severity: Literal["advisory", "warning"] = "warning"
    """The severity of a raised alarm."""
    urgent: Level | None = None
    """From this probability the severity is `urgent`, with no dwell. It steps down below half these odds."""

    @model_validator(mode="after")
    def _levels_ascend(self) -> Self:
        if self.clear is not None and self.clear > self.level:
            raise Invalid(f"this cannot be above `raise`, which is {self.level:g}", "clear")
        if self.urgent is not None and self.urgent < self.level:
            raise Invalid(f"this cannot be below `raise`, which is {self.level:g}", "urgent")
        return self

    @property
    def clear_level(self) -> float:
        return self.clear or half_the_odds(self.level)

    @property
    def severities(self) -> tuple[str, ...]:
        return (self.severity,) if self.urgent is None else (self.severity, "urgent")
