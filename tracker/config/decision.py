"""The settings of a model's decision: its actions, their utilities, and what measuring costs."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import BeforeValidator, Discriminator, Field, Tag

from tracker.base.conditions import Range
from tracker.base.documents import Duration, Section
from tracker.base.times import YEAR
from tracker.values import LARGEST

Utility = Annotated[float, Field(ge=-LARGEST, le=LARGEST)]


class Interval(Range):
    """A utility that is gained if a continuous variable lies between the bounds."""

    utility: Utility
    """What is gained. Ranges that hold together add up."""


def _shape(raw: object) -> str:
    return "<table>" if isinstance(raw, Mapping) else "<ranges>" if isinstance(raw, list) else "<number>"


Term = Annotated[
    Annotated[dict[str, Utility], Field(min_length=1, max_length=1024), Tag("<table>")]
    | Annotated[list[Interval], Field(max_length=64), Tag("<ranges>")]
    | Annotated[Utility, Tag("<number>")],
    Discriminator(_shape),
]
"""Utilities by state, or at points of a continuous variable; its ranges; or a constant."""

Action = Annotated[
    dict[str, Term],
    BeforeValidator(
        lambda raw: {"": raw} if isinstance(raw, str | int | float) else raw,
        json_schema_input_type=dict[str, Term] | Utility,
    ),
]
"""Terms that add up, each named for its variable. A bare number is one constant."""


class DecisionConfig(Section):
    """The actions among which each posterior chooses by expected utility."""

    actions: dict[str, Action] = Field(min_length=2, max_length=256)
    """Action → its utility: a number, or terms that add up. A term maps a variable to a utility for each
    state, to points that are joined by straight lines, or to a list of ranges; under any other name it is a
    constant. A tie goes to the action listed first."""
    ahead: Duration = Field(default=0.0, alias="in", le=YEAR)
    """How far ahead the variables are judged. The action does not alter the forecast."""
    costs: dict[str, Annotated[Utility, Field(ge=0)]] = Field(default_factory=dict)
    """Input → the utility that one reading of it costs; 0 by default."""
