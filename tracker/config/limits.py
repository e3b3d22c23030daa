"""Bounds on the work, memory and metrics that messages can cause."""

from pydantic import Field

from tracker.base.documents import PositiveDuration, Section


class Limits(Section):
    """Bounds past which a message is refused, or old history is dropped."""

    payload_bytes: int = Field(default=4 * 2**20, ge=1)
    """The largest message."""
    list_length: int = Field(default=20_000, ge=1)
    """The most readings or labels in one message."""
    state_bytes: int = Field(default=8 * 2**30, ge=2**20)
    """The size of the store, past which the oldest posteriors kept for labels are dropped."""
    backlog_bytes: int = Field(default=2**30, ge=1)
    """How much may wait in the journal for the engine. Past that, messages wait at the broker."""
    query_steps: int = Field(default=5_000, ge=1)
    """The most steps of a model for one query or explanation."""
    work_bytes: int = Field(default=2**31, ge=1)
    """Bounds the steps that one message asks for, times the size of the model's state."""
    step_time: PositiveDuration = 120.0
    """The longest that one step of a model may take, past which its message is set aside."""
    memory_bytes: int = Field(default=2**33, ge=1)
    """Bounds the states of one model's entities, with the copies kept for late readings."""
    window_bytes: int = Field(default=2**20, ge=0)
    """What one entity may keep for `window_time`: half for readings, half for copies of its state.
    Above 128 MiB, it also bounds the readings kept for `window` and `lateness`."""


class Metrics(Section):
    """Which entities have Prometheus gauges of their own."""

    entities: list[str] = Field(default_factory=list)
    """The models whose entities get gauges of their own, which show their ids."""
    max_series: int = Field(default=1000, ge=1, le=20_000)
    """The most such gauges for each model. An entity gets all of its series or none."""
    expires: PositiveDuration = 600.0
    """An entity's gauges are removed this long after its last evidence."""
