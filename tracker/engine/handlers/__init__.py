"""What each kind of inbound message does to a model's entities.

For a malformed payload a handler raises `Rejected`, having changed nothing. It returns the rejections of
single items, such as one late reading in a list.
"""

from collections.abc import Callable
from functools import partial

from tracker.engine.handlers import devices
from tracker.engine.handlers.commands import handle_command
from tracker.engine.handlers.labels import handle_labels
from tracker.engine.handlers.sensors import Sensors
from tracker.engine.messages import Rejected
from tracker.engine.partition import forwards
from tracker.engine.runtime import ModelRuntime

Handler = Callable[[str, object, float | None, bool], list[Rejected]]
"""Takes an id, the payload, its arrival time, and whether it was retained."""


class Handlers:
    """One model's, for messages from the broker and from other partitions."""

    def __init__(self, runtime: ModelRuntime) -> None:
        self._runtime, self._sensors = runtime, Sensors(runtime)
        self.by_kind: dict[str, Handler] = {
            "sensors": self._sensors.handle,
            "entities": self._sensors.handle_entity,
            "devices": self._sensors.handle_device,
            "availability": partial(devices.handle_availability, runtime),
            "labels": partial(handle_labels, runtime),
            "commands": partial(handle_command, runtime),
        }

    def receive(self, message: forwards.Forward) -> list[Rejected]:
        runtime = self._runtime
        match message:
            case forwards.DeviceReadings():
                return self._sensors.receive(message)
            case forwards.AvailabilityChanged() | forwards.DeviceLeft() | forwards.DeviceRebound():
                devices.tell_entity(runtime, message)
            case forwards.Corrections():
                runtime.scorer.recalibrator.load(message.packed)
            case _:
                runtime.aggregator.add(message)
        return []
