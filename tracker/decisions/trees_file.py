"""The YAML form of a decision tree."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from tracker.base.documents import File, Probability, Section, normalised
from tracker.config.decision import Utility
from tracker.errors import Invalid


class Branch(Section):
    """A choice, a chance or an end. A bare number is an end with that utility."""

    utility: Utility | None = None
    """Added to whatever follows, so that a cost is a negative utility on the way."""
    p: Probability | None = None
    """For an outcome of a chance. One outcome may leave it out, and takes the rest."""
    choose: Annotated[dict[str, "Branch"], Field(min_length=1)] | None = None
    """Options, of which the best is taken."""
    chance: Annotated[dict[str, "Branch"], Field(min_length=1)] | None = None
    """Outcomes, each with its probability `p` unless `variable` is given."""
    variable: str | None = None
    """The network's variable whose states are the outcomes of `chance`."""

    @model_validator(mode="before")
    @classmethod
    def _number_is_an_end(cls, data: Any) -> Any:
        return {"utility": data} if isinstance(data, str | int | float) else data

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.choose and self.chance:
            raise Invalid("a branch has either 'choose' or 'chance'")
        if not (self.choose or self.chance) and self.utility is None:
            raise Invalid("a branch needs 'choose', 'chance' or a 'utility'")
        if self.variable is not None and not self.chance:
            raise Invalid("a variable's states are listed under 'chance'", "variable")
        if self.chance and self.variable is None:
            self.probabilities()
            return self
        for name, branch in self.branches.items():
            if branch.p is not None:
                why = "an option is chosen" if self.choose else "the network gives this probability"
                raise Invalid(f"{why}, so it has no 'p'", self.kind, name, "p")
        return self

    @property
    def kind(self) -> str:
        return "choose" if self.choose else "chance"

    @property
    def branches(self) -> Mapping[str, "Branch"]:
        return self.choose or self.chance or {}

    def probabilities(self) -> dict[str, float]:
        """Of the outcomes of a chance that has no variable."""
        given = {name: branch.p for name, branch in self.branches.items() if branch.p is not None}
        rest = [name for name in self.branches if name not in given]
        if len(rest) > 1:
            raise Invalid("only one outcome may leave out its probability 'p'", "chance", rest[1])
        return normalised(given | dict.fromkeys(rest, max(0.0, 1 - sum(given.values()))), "chance")


class TreeConfig(Section):
    """A decision tree of at most 10,000 branches."""

    name: str | None = None
    """A title for the output."""
    network: File | None = None
    """The Bayesian network file that gives the probabilities of each `variable`. They must be exact."""
    evidence: dict[str, Any] = Field(default_factory=dict)
    """What is known in the network before the first choice."""
    vary: str | None = None
    """The probability to vary in search of where a choice flips: an outcome's path, or a table's entry."""
    choose: dict[str, Branch] = Field(min_length=1)
    """The options of the first choice."""

    @model_validator(mode="after")
    def _is_a_choice(self) -> Self:
        if self.evidence and self.network is None:
            raise Invalid("evidence needs a 'network'", "evidence")
        for name, option in self.choose.items():
            if option.p is not None:
                raise Invalid("an option is chosen, so it has no 'p'", "choose", name, "p")
        return self
