"""What a device's going offline, or being online, does to the entity that it feeds."""

import math
from typing import Any

import msgspec

from tracker.engine.alarms.state import Testimony
from tracker.engine.ingest.readings import MAX_ID_LENGTH
from tracker.engine.messages import Event, Rejected
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Feed
from tracker.engine.state.stepper import ENDS


class Availability:
    def __init__(self, runtime: ModelRuntime) -> None:
        self._runtime = runtime
        self._tell = runtime.channel.to_owner("feed", self._note_feed)
        self._part = runtime.channel.to_owner("parted", self._drop_feeds)

    def handle(
        self, name: str, payload: Any, at: float | None, retained: bool, out: list[Event]
    ) -> list[Rejected]:
        """Takes `{"online": bool, "inputs": [what the device feeds], "device": whether `name` is one}`."""
        if not 0 < len(name) <= MAX_ID_LENGTH:
            raise Rejected("limit", f"an id needs 1 to {MAX_ID_LENGTH} characters")
        feed = Feed(name if payload["device"] else "", sorted(payload["inputs"]), payload["online"])
        names = [name]
        if feed.device:
            self._runtime.bindings.report(feed)
            names = self._runtime.bindings.entities_from(name, math.inf if at is None else at)
            if feed.online:
                # Only the newest binding is told when it ends, so only that one may rely on the device.
                newest = self._runtime.bindings.entity_at(name, math.inf)
                names = [newest] if newest else []
        for entity in names:
            self._tell(entity, feed, at, out)
        return []

    def move(self, device: str, old: str | None, new: str | None, at: float | None, out: list[Event]) -> None:
        """Takes what is known of a device from one entity to another."""
        if old is not None:
            self._part(old, device, at)
        if new is not None:
            for feed in self._runtime.bindings.feeds.get(device, {}).values():
                self._tell(new, feed, at, out)

    def _drop_feeds(self, name: str, device: str, at: float | None) -> None:
        runtime = self._runtime
        if (entity := runtime.entities.get(name)) and entity.feeds:
            entity.feeds = {key: feed for key, feed in entity.feeds.items() if feed.device != device}
            runtime.keep(name, entity)
            runtime.idle.mentioned(name, entity, at)

    def _note_feed(self, name: str, feed: Feed, at: float | None, out: list[Event]) -> None:
        runtime = self._runtime
        entity = runtime.entities.get(name) or runtime.create(name)
        feeds = entity.feeds = entity.feeds or {}
        if feed.key in feeds and feeds[feed.key].online == feed.online:
            return
        feed = feeds[feed.key] = msgspec.structs.replace(feed)
        runtime.keep(name, entity)
        if not feed.online:
            timeline, testimony = entity.timeline, Testimony()
            runtime.idle.make_stale(entity)
            if timeline.times:
                feed.since = entity.last_arrival_stamp = ts = entity.present(at)
                ended = [source for source in feed.inputs if source in runtime.stepper.lasting]
                passing = (
                    runtime.alarms.passing(name, entity, testimony, out) if runtime.alarms.rules else None
                )
                timeline.extend(ts, {ENDS: ended} if ended else {}, runtime.window, passing)
                runtime.idle.heard(name, entity, at, alive=False, moved=True, out=out)
                conflicts = {ts: timeline.conflicts[ts]} if ts in timeline.conflicts else {}
                runtime.issue(name, entity, at, 0.0, conflicts, testimony, out, follow=False)
            who = f"device {feed.device}" if feed.device else "the device"
            message = f"{who} is offline"
            ts = timeline.estimate.ts if timeline.times else at or 0.0
            out.append(
                runtime.publisher.notice(name, entity, ts, "stale", message, active=True, inputs=feed.inputs)
            )
        else:
            runtime.scoring.online(name, entity, at, out)
        runtime.idle.mentioned(name, entity, at)
