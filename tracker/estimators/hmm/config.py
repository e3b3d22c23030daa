"""The settings of the `hmm` family."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from tracker.base.documents import PositiveDuration, Probability, Section
from tracker.config.model import InputConfig
from tracker.errors import Invalid, require_known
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
    """Always `control`."""
    values: list[str] = Field(min_length=2)
    """The values that it can take."""
    aliases: dict[str, str] = Field(default_factory=dict)
    """Another spelling → the value that it means."""

    @model_validator(mode="after")
    def _aliases_mean_values(self) -> Self:
        for alias, value in self.aliases.items():
            require_known("value", value, self.values, "aliases", alias)
        return self


class Aliased(Choice):
    """Parses a control's named value, or another word for it."""

    def __init__(self, values: Sequence[str], aliases: Mapping[str, str]) -> None:
        super().__init__(values)
        self._aliases, self._spellings = aliases, Choice([*values, *aliases])

    def __call__(self, raw: object) -> str | None:
        spelling = self._spellings(raw)
        return None if spelling is None else self._aliases.get(spelling, spelling)


class Jump(Section):
    """A transition at the instant that an input takes a value."""

    on: str
    """`INPUT=VALUE`: a control or held input takes that value, or a sample or event brings it. A sample is
    weighed after its jump."""
    when: str | None = None
    """A condition on controls or held inputs that must hold too."""
    transition: Matrix
    """From → to → probability. Staying takes the rest."""


class HiddenMarkovConfig(DiscreteConfig):
    """A hidden state that moves at `rates`, or by a `transition` matrix once a `period`."""

    rates: Rates | None = None
    """From → to → jumps for each `rates_per` spent in the first state; a mean stay of 20 hours is 0.05 an
    hour. Omitted pairs are 0, and the most is 10,000 a second."""
    rates_per: PositiveDuration = 1.0
    """The unit of `rates`."""
    transition: Matrix | None = None
    """In place of `rates`: from → to → probability in one `period`. Staying takes the rest."""
    period: Period | None = None
    """The chain steps at each multiple of this since the epoch. A reading on a boundary follows the step."""
    controls: dict[str, ControlConfig] | None = None
    """Name → an input that steers the chain and is no evidence."""
    when: dict[str, Rates] | None = None
    """A condition on controls or held inputs, such as `load=heavy, shift=night` → rows that replace those of
    `rates` or `transition` while it holds. Later conditions win."""
    jumps: list[Jump] | None = None
    """Transitions at the instant that an input takes a value."""
    viterbi_lag: int | None = Field(default=None, ge=0, le=1000)
    """Adds the likeliest `path` to each posterior, from this many steps before the latest. For at most 64
    states."""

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
