"""Bounds on the work, memory and metrics that messages can cause."""

from pydantic import Field

from tracker.base.documents import PositiveDuration, Section


class Limits(Section):
    payload_bytes: int = Field(default=4 * 2**20, ge=1)
    list_length: int = Field(default=20_000, ge=1)
    """Readings or labels in one message."""
    state_bytes: int = Field(default=8 * 2**30, ge=2**20)
    """The size of the store, past which its oldest history is dropped."""
    query_steps: int = Field(default=5_000, ge=1)
    """Steps of a model for one query or explanation."""
    work_bytes: int = Field(default=2**31, ge=1)
    """The steps that one message asks for, times the size of the model's state."""
    memory_bytes: int = Field(default=2**33, ge=1)
    """The states of one model's entities, with the copies kept for late readings."""
    window_bytes: int = Field(default=2**20, ge=0)
    """The readings and states that one entity keeps for the sake of its model's `window_time`."""


class Metrics(Section):
    entities: list[str] = Field(default_factory=list)
    """The models whose entities get gauges of their own, which show their ids."""
    max_series: int = Field(default=1000, ge=1, le=20_000)
    """Of those gauges, for each model."""
    expires: PositiveDuration = 600.0
    """An entity's gauges go this long after its last evidence."""
