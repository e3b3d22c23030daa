"""What each kind of inbound message does to a fleet.

A handler appends its events to `out`. For a malformed payload it raises `Rejected`, having changed nothing.
It returns the rejections of single items, such as one late reading in a list.
"""

from collections.abc import Callable

from tracker.engine.handlers.availability import Availability
from tracker.engine.handlers.commands import Commands
from tracker.engine.handlers.labels import Labels
from tracker.engine.handlers.sensors import Sensors
from tracker.engine.messages import Event, Rejected
from tracker.engine.runtime import ModelRuntime

Handler = Callable[[str, object, float | None, bool, list[Event]], list[Rejected]]
"""Takes the entity's id, the payload, its arrival time, whether it was retained, and `out`."""


def build_handlers(runtime: ModelRuntime) -> dict[str, Handler]:
    """`sensors` takes an id as a device's if it has ever been bound; `entities` and `devices` are told."""
    sensors = Sensors(runtime)
    return {
        "sensors": sensors.handle,
        "entities": sensors.handle_entity,
        "devices": sensors.handle_device,
        "availability": Availability(runtime).handle,
        "labels": Labels(runtime).handle,
        "commands": Commands(runtime).handle,
    }
