"""Binds devices to entities."""

import math

from tracker.base.times import format_time
from tracker.engine.handlers.availability import Availability
from tracker.engine.ingest.commands import Bind, Unbind
from tracker.engine.messages import Event, Rejected
from tracker.engine.runtime import ModelRuntime
from tracker.errors import excerpt


class Devices:
    def __init__(self, runtime: ModelRuntime) -> None:
        self._runtime = runtime
        self._availability = Availability(runtime)
        self._notify = runtime.channel.to_owner("rebound", self._note_rebinding)

    def rebind(self, name: str, command: Bind | Unbind, at: float | None, out: list[Event]) -> None:
        """Readings that were applied stay where they are, and the entity that may have had them is told."""
        bindings, device = self._runtime.bindings, command.device
        newest = bindings.entity_at(device, math.inf)
        if isinstance(command, Unbind) and command.forget:
            bindings.forget(device)
            self._availability.move(device, newest, None, at, out)
            return
        if (ts := at if command.ts is None else command.ts) is None:
            raise Rejected("bad_command", f"{command.command}: with no arrival time, this needs a ts")
        old, new = bindings.entity_at(device, ts), name if isinstance(command, Bind) else None
        if old == new:
            if new is not None:
                bindings.bind(device, new, ts)
            elif name not in bindings.entities_from(device, -math.inf):
                raise Rejected(
                    "bad_command", f"unbind: device {excerpt(device)} was not bound to this entity"
                )
            return
        if new is None and old != name:
            problem = f"device {excerpt(device)} is bound to another entity at {format_time(ts)}"
            raise Rejected("bad_command", f"unbind: {problem}")
        if new is not None:
            self._runtime.require_room(new)  # Refuses now what every reading would be refused for.
        # Until its first binding, a device's id on the default topics named an entity of its own.
        fed = old if device in bindings.devices else device
        until = bindings.bind(device, new, ts)
        if fed is not None and fed != new:
            self._notify(fed, device, ts, until, out)
        if until == math.inf:
            self._availability.move(device, newest, new, at, out)

    def _note_rebinding(self, name: str, device: str, ts: float, until: float, out: list[Event]) -> None:
        entity = self._runtime.entities.get(name)
        if entity and entity.timeline.times and (clock := entity.timeline.estimate.ts) >= ts:
            message = (
                f"device {device} was rebound from {format_time(ts)}; its readings up to "
                f"{format_time(min(clock, until))} that were already applied stay in this belief"
            )
            out.append(
                self._runtime.publisher.notice(
                    name, entity, clock, "binding", message, device=device, since=ts
                )
            )
