"""The settings of the `hmm` family."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tracker.base.documents import PositiveDuration, Probability, Section
from tracker.config.model import InputConfig
from tracker.errors import Invalid, suggest
from tracker.estimators.discrete import DiscreteConfig
from tracker.estimators.hmm.periods import Period
from tracker.values import Choice

MAX_DECODED_STATES = 64

Rates = dict[str, dict[str, Annotated[float, Field(ge=0)]]]
"""From → to → the expected number of such jumps for each `rates_per` spent in the first state."""
Matrix = dict[str, dict[str, Probability]]
"""From → to → probability. A row that leaves out staying gives it the rest."""


class ControlConfig(InputConfig):
    """An input that steers the transitions and is no evidence."""

    kind: Literal["control"] = "control"
    values: list[str] = Field(min_length=2)
    aliases: dict[str, str] = Field(default_factory=dict)
    """Another spelling → the value that it means."""

    @model_validator(mode="after")
    def _aliases_mean_values(self) -> Self:
        for alias, value in self.aliases.items():
            if value not in self.values:
                raise Invalid(f"unknown value {value!r}; {suggest(value, self.values)}", "aliases", alias)
        return self


class Aliased(Choice):
    def __init__(self, values: Sequence[str], aliases: Mapping[str, str]) -> None:
        super().__init__(values)
        self._aliases, self._spellings = aliases, Choice([*values, *aliases])

    def __call__(self, raw: object) -> str | None:
        spelling = self._spellings(raw)
        return None if spelling is None else self._aliases.get(spelling, spelling)


class Jump(Section):
    """A transition at the instant that an input takes a value."""

    on: str
    when: str | None = None
    transition: Matrix


class HiddenMarkovConfig(DiscreteConfig):
    rates: Rates | None = None
    rates_per: PositiveDuration = 1.0
    transition: Matrix | None = None
    period: Period | None = None
    controls: dict[str, ControlConfig] | None = None
    when: dict[str, Rates] | None = None
    """A condition such as `door=closed` → rows that replace those of `rates` or `transition` meanwhile."""
    jumps: list[Jump] | None = None
    viterbi_lag: int | None = Field(default=None, ge=0, le=1000)
    """How many steps before the latest the published likeliest path begins."""

    @model_validator(mode="after")
    def _has_one_clock(self) -> Self:
        if (self.rates is None) == (self.transition is None):
            raise Invalid("give either 'rates', or a 'transition' matrix with its 'period'")
        if (self.transition is None) != (self.period is None):
            raise Invalid("'transition' and 'period' go together: a matrix steps once a period", "period")
        for name in (self.controls or {}).keys() & self.inputs.keys():
            raise Invalid("an input has this name too", "controls", name)
        if self.viterbi_lag is not None and len(self.states) > MAX_DECODED_STATES:
            raise Invalid(f"a stream is decoded for at most {MAX_DECODED_STATES} states", "viterbi_lag")
        return self
