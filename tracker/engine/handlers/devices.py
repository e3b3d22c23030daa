"""What a device's binding, going offline or being online does to the entities that it feeds."""

import math
from contextlib import suppress
from typing import Any

import msgspec

from tracker.base.times import format_time
from tracker.engine.ingest.commands import Bind, Unbind
from tracker.engine.ingest.readings import require_id
from tracker.engine.messages import Rejected
from tracker.engine.partition.forwards import AvailabilityChanged, DeviceLeft, DeviceRebound
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity, Feed
from tracker.engine.state.timeline import Update
from tracker.errors import excerpt
from tracker.estimators.stepper import ENDS


def handle_availability(
    runtime: ModelRuntime, name: str, payload: Any, at: float | None, retained: bool
) -> list[Rejected]:
    """Takes `{"online": bool, "inputs": [what the device feeds], "device": whether `name` is one}`.

    With `"shared": True`, an id that is no entity may be of another kind of device, and does not become one.
    """
    feed = Feed(name if payload["device"] else "", sorted(payload["inputs"]), payload["online"])
    if payload.get("shared") and name not in runtime.entities:
        with suppress(Rejected):
            require_id(name)
            runtime.bindings.hold(name, feed)
        return []
    require_id(name, "an id")
    names = [name]
    if feed.device:
        runtime.bindings.report(feed)
        # Only the newest binding is told when it ends, so only that one may rely on the device.
        names = runtime.bindings.entities_from(name, math.inf if at is None or feed.online else at)
    for entity in names:
        tell_entity(runtime, AvailabilityChanged(entity, feed, at))
    return []


def rebind(runtime: ModelRuntime, name: str, command: Bind | Unbind, at: float | None) -> None:
    """Readings that were applied stay where they are, and the entity that may have had them is told."""
    bindings, device = runtime.bindings, command.device
    newest = bindings.entity_at(device, math.inf)
    if isinstance(command, Unbind) and command.forget:
        bindings.forget(device)
        _move_feeds(runtime, device, newest, None, at)
        return
    if (ts := at if command.ts is None else command.ts) is None:
        raise Rejected("bad_command", f"{command.command}: with no arrival time, this needs a ts")
    old, new = bindings.entity_at(device, ts), name if isinstance(command, Bind) else None
    if old == new:
        if new is not None:
            bindings.bind(device, new, ts)
        elif name not in bindings.entities_from(device, -math.inf):
            raise Rejected("bad_command", f"unbind: device {excerpt(device)} was not bound to this entity")
        return
    if new is None and old != name:
        problem = f"device {excerpt(device)} is bound to another entity at {format_time(ts)}"
        raise Rejected("bad_command", f"unbind: {problem}")
    if new is not None:
        runtime.require_room(new)  # Refuses now what every reading would be refused for.
    # Until its first binding, a device's id on the default topics named an entity of its own.
    fed = old if device in bindings.devices else device
    until = bindings.bind(device, new, ts)
    if fed is not None and fed != new:
        tell_entity(runtime, DeviceRebound(fed, device, ts, until))
    if until == math.inf:
        _move_feeds(runtime, device, newest, new, at)


def tell_entity(runtime: ModelRuntime, news: AvailabilityChanged | DeviceLeft | DeviceRebound) -> None:
    """Acts on news of one of an entity's devices, or forwards it to the partition that has the entity."""
    if runtime.channel.forward_to_owner(news):
        return
    if not isinstance(news, DeviceRebound):
        runtime.settle(news.entity, news.at)
    entity = runtime.entities.get(news.entity)
    match news:
        case AvailabilityChanged():
            _note_feed(runtime, entity or runtime.create(news.entity), news.feed, news.at)
        case DeviceLeft() if entity and entity.feeds:
            entity.feeds = {key: feed for key, feed in entity.feeds.items() if feed.device != news.device}
            runtime.keep(entity)
            runtime.idle.schedule(entity, news.at)
        case DeviceRebound() if entity and entity.timeline.times and entity.ts >= news.ts:
            message = (
                f"device {news.device} was rebound from {format_time(news.ts)}; its readings up to "
                f"{format_time(min(entity.ts, news.until))} that were already applied stay in this belief"
            )
            runtime.events.notice(entity, entity.ts, "binding", message, device=news.device, since=news.ts)


def _move_feeds(
    runtime: ModelRuntime, device: str, old: str | None, new: str | None, at: float | None
) -> None:
    if old is not None:
        tell_entity(runtime, DeviceLeft(old, device, at))
    if new is not None:
        for feed in runtime.bindings.feeds.get(device, {}).values():
            tell_entity(runtime, AvailabilityChanged(new, feed, at))


def _note_feed(runtime: ModelRuntime, entity: Entity, feed: Feed, at: float | None) -> None:
    feeds = entity.feeds = entity.feeds or {}
    if feed.key in feeds and feeds[feed.key].online == feed.online:
        return
    feed = feeds[feed.key] = msgspec.structs.replace(feed)
    runtime.keep(entity)
    if feed.online:
        runtime.recorder.online(entity)
    else:
        timeline, update = entity.timeline, Update()
        runtime.idle.set_stale(entity, True)
        if timeline.times:
            feed.since = entity.last_arrival_stamp = ts = entity.present(at)
            ended = [source for source in feed.inputs if source in runtime.stepper.lasting]
            passing = runtime.alarms.passing(entity, update)
            timeline.extend(ts, None, {ENDS: ended} if ended else {}, runtime.window, update, passing)
            update.log_likelihood = 0.0  # Going offline is no evidence.
            runtime.idle.heard(entity, at, alive=False, moved=True)
            runtime.output.publish_update(entity, update, at, feed=False)
        message = f"device {feed.device} is offline" if feed.device else "the device is offline"
        ts = entity.ts if timeline.times else at or 0.0
        runtime.events.notice(entity, ts, "stale", message, active=True, inputs=feed.inputs)
    runtime.idle.schedule(entity, at)
