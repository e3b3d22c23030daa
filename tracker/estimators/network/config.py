"""The settings of the `network` family."""

import hashlib
from collections.abc import Mapping
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, PlainSerializer, PlainValidator, TypeAdapter, model_validator

from tracker.base.documents import File, PositiveDuration
from tracker.base.packing import pack
from tracker.config.model import Kind, ModelConfig
from tracker.errors import Invalid, TrackerError
from tracker.models.soft_evidence import SoftEvidenceConfig
from tracker.networks import Network, formats
from tracker.networks.formats.spec import NetworkSpec
from tracker.values import LARGEST


class FindingConfig(SoftEvidenceConfig):
    """An input that gives one node a finding."""

    kind: Kind = "held"
    """A finding is `held`: it stands until it is replaced or expires."""
    node: str | None = None
    """The node that it is evidence on; by default, the one with the input's name."""
    edges: list[float] | None = Field(default=None, min_length=1)
    """Ascending numbers that part readings into bins. A reading on an edge is in the bin above."""
    states: list[str] | None = None
    """The state of each bin, from the lowest; by default the node's states in order. A state may repeat."""
    min: float | None = Field(default=None, ge=-LARGEST)
    """A smaller number is rejected."""
    max: float | None = Field(default=None, le=LARGEST)
    """A larger number is rejected."""

    @model_validator(mode="after")
    def _is_one_finding(self) -> Self:
        if self.kind != "held":
            raise Invalid("a network holds each input's latest finding, so its kind is held", "kind")
        if self.edges is None and self.states is not None:
            raise Invalid("these name the bins between 'edges', which is missing", "states")
        if self.edges is not None and self.evidence is not None:
            raise Invalid("an input has either 'edges' or 'evidence'", "edges")
        if any(low >= high for low, high in pairwise(self.edges or ())):
            raise Invalid("each edge must be above the one before", "edges")
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise Invalid(f"min must be below max, which is {self.max:g}", "min")
        return self


def _load(raw: object) -> Network:
    if isinstance(raw, Network):
        return raw
    if isinstance(raw, Mapping):
        return NetworkSpec.model_validate(raw).build()
    try:
        return formats.read_network(TypeAdapter(File).validate_python(raw))
    except TrackerError as error:
        raise Invalid(str(error)) from None


def _digest(network: Network) -> str:
    """Of the nodes, and not of the file's bytes, since a file may include others."""
    return hashlib.sha256(pack(network.nodes)).hexdigest()


class NetworkConfig(ModelConfig):
    """A Bayesian network that is queried with each entity's findings in force."""

    network: Annotated[
        Network,
        PlainValidator(_load, json_schema_input_type=Path | NetworkSpec),
        PlainSerializer(_digest, when_used="json"),
    ]
    """A network file in any format, a YAML network written in place, or from Python a `Network`."""
    inputs: dict[str, FindingConfig] = Field(default_factory=dict)
    """Name → how its readings become findings. A node may have one hard input and any number of soft ones."""
    other_inputs: bool = True
    """Whether the nodes that `inputs` leaves without a hard finding are inputs by their own names."""
    expires: PositiveDuration | None = None
    """How long a finding lasts, for each input that sets none; for ever by default."""
    publish: list[str] | None = Field(default=None, min_length=1)
    """The variables in a posterior, which labels can score; all by default. Naming few makes messages
    cheaper."""
    method: str = "auto"
    """The method of inference, as for `tracker query`."""
    samples: int = Field(default=10_000, ge=100, le=1_000_000)
    """The number of samples, if the method samples."""
