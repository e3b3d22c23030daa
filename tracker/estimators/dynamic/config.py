"""The settings of a dynamic Bayesian network."""

from typing import Self

from pydantic import Field, model_validator

from tracker.config.model import Kind, ModelConfig
from tracker.errors import Invalid
from tracker.estimators.hmm.periods import Period
from tracker.estimators.network.config import FindingConfig
from tracker.networks.formats.spec import VariableSpec

PREVIOUS = "previous."


class SliceInput(FindingConfig):
    """An input that gives a node a finding: by default, in the present slice alone."""

    kind: Kind = "sample"
    """A `sample` is a finding in its own slice; a `held` value in each slice at whose end it is in force."""

    @model_validator(mode="after")
    def _is_one_finding(self) -> Self:
        if self.kind == "control":
            raise Invalid("a dynamic network takes no controls; use a held finding", "kind")
        FindingConfig._is_one_finding(self.model_copy(update={"kind": "held"}))  # type: ignore[operator]
        return self


class DynamicConfig(ModelConfig):
    """A Bayesian network that repeats once a period, with arcs from the slice before."""

    period: Period
    """The length of a slice. A new one begins at each multiple of this since the epoch."""
    variables: dict[str, VariableSpec] = Field(min_length=1, max_length=200)
    """One slice, written as in a network. `previous.NAME` is a variable in the slice before."""
    first: dict[str, VariableSpec] = Field(default_factory=dict)
    """What replaces, in the first slice, each variable that depends on the slice before."""
    inputs: dict[str, SliceInput] = Field(min_length=1)
    """Name → the node that it gives a finding on."""
