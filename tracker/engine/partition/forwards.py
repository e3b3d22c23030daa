"""The messages that pass between partitions.

They are stored in a cluster's log, so their names in `KINDS` and the order of their fields are its format.
An `at` is the arrival time of the MQTT message that caused one.
"""

import msgspec

from tracker.calibration.forecasts import ForecastPair
from tracker.calibration.label_scorer import LabelPair
from tracker.engine.ingest.readings import Reading
from tracker.engine.state.entity import Feed


class DeviceReadings(msgspec.Struct, array_like=True, gc=False):
    """A device's readings, for the entity that it was bound to at their times."""

    entity: str
    readings: list[Reading]
    at: float | None
    retained: bool


class AvailabilityChanged(msgspec.Struct, array_like=True, gc=False):
    """A device that feeds an entity is online, or has gone offline."""

    entity: str
    feed: Feed
    at: float | None


class DeviceLeft(msgspec.Struct, array_like=True, gc=False):
    """A device's availability no longer bears on an entity."""

    entity: str
    device: str
    at: float | None


class DeviceRebound(msgspec.Struct, array_like=True, gc=False):
    """A device's readings from `ts` up to `until` turn out not to be about an entity."""

    entity: str
    device: str
    ts: float
    until: float


class LabelsScored(msgspec.Struct, array_like=True, gc=False):
    """Follows the label pairs of one message or timer."""

    at: float | None


class ForecastsScored(msgspec.Struct, array_like=True, gc=False):
    """Follows the forecast pairs of one reading."""

    at: float | None


class Corrections(msgspec.Struct, array_like=True, gc=False):
    """The recalibration that the aggregator has learnt, as `Recalibrator.load` takes it."""

    packed: bytes


ForOwner = DeviceReadings | AvailabilityChanged | DeviceLeft | DeviceRebound
ForAggregator = LabelPair | ForecastPair | LabelsScored | ForecastsScored
Forward = ForOwner | ForAggregator | Corrections
Timed = DeviceReadings | AvailabilityChanged | DeviceLeft | LabelsScored | ForecastsScored
"""Those before which the receiver fires the timers that were due at their `at`."""

KINDS: dict[type[Forward], str] = {
    DeviceReadings: "readings",
    AvailabilityChanged: "feed",
    DeviceLeft: "parted",
    DeviceRebound: "rebound",
    LabelPair: "label",
    ForecastPair: "forecast",
    LabelsScored: "labelled",
    ForecastsScored: "foretold",
    Corrections: "corrections",
}
