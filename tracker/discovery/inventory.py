"""What a survey found: types of device, their fields, and a bounded sample of each field's readings."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tracker.numerics.types import Floats


class Readout(NamedTuple):
    """One device's consecutive readings of a field, as its route delivers them, in order of time."""

    times: Floats
    values: Floats
    """Numbers, or positions in the field's `states`."""


@dataclass
class Field:
    """One thing that a type of device reports."""

    name: str
    """Fit for an input's and a model's name, and unique within its type of device."""
    type: Literal["number", "state", "position"]
    series: dict[str, Readout] = field(default_factory=dict)
    """Entity → readings. A retained message counts only where a device sent no other."""
    unit: str | None = None
    states: tuple[str, ...] = ()
    routes: list[dict[str, Any]] = field(default_factory=list)
    """Those that read it, without `model`. Each has a `read` for this field alone. A table needs none."""
    settings: dict[str, Any] = field(default_factory=dict)
    """What the format says of the input, such as `missing_below`, `censored`, `min` or `every`."""
    model: dict[str, Any] | None = None
    """A whole model where the format calls for one, as for a position. The routes name its inputs."""
    reports_changes: bool | None = None
    """Whether it is sent only when it changes, if the format says."""
    column: str | None = None
    """In a table, its column, where the name does not find that."""
    missing: list[float] = field(default_factory=list)
    """In a table, the error codes among its numbers. A route takes its own out."""


@dataclass
class DeviceType:
    """Devices that the same routes read."""

    name: str
    """Fit for a model's name, and unique."""
    description: str
    """One line, such as `3 Tasmota devices on tele/{entity}/SENSOR`."""
    fields: list[Field]
    table: dict[str, Any] = field(default_factory=dict)
    """The `table` settings with which its models read the same export."""
    clock: str = ""
    """In words, what times the readings."""


@dataclass
class Inventory:
    """All that a config is designed from."""

    source: str
    """In words, such as `1,200 messages over 10 min`."""
    types: list[DeviceType]
    left_out: list[str] = field(default_factory=list)
    """A line for each thing that is not read, with the reason."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Top-level keys of the config, such as `topics` where devices publish on the default ones."""
    undated: bool = False
    """Whether some readings have no time, so that their recording cannot be played."""
