"""Puts right what a broker retains, given a survey of the entities of which it holds something else.

A survey is a message in the log. So it takes its turn in its model's lane, nothing that it publishes can
overtake a newer posterior, and a replay gives the same events. Where the broker has only lost messages,
the last ones are repeated and no state changes. Where it is ahead, because the state was restored from
a backup or is new, the entity goes on from the `seq` and the alarms that subscribers have. One that only the
broker knows is inherited: clearing it would end an alarm without evidence, and if it were left alone it
would never go stale.
"""

from contextlib import suppress
from math import inf
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace

from tracker.base.packing import pack, unpacker
from tracker.engine.messages import Event, Message, Rejected
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.entity import Entity

SURVEYS = "#retained/"
"""Followed by a model's name. No client can publish on such a topic."""
SCORES = ""
"""Stands in a survey for the model's scores, since it is no entity's id."""


class Head(msgspec.Struct, gc=False):
    """What places a posterior among its entity's others."""

    model: str
    entity: str
    ts: float
    seq: Annotated[int, msgspec.Meta(ge=1, le=2**53)]
    status: str = "ok"
    alarms: dict[str, Literal["advisory", "warning", "urgent"]] = {}


class Survey(msgspec.Struct, array_like=True):
    """Some of one model's entities, each with the posterior that the broker was seen to retain, if any."""

    at: float
    found: dict[str, bytes | None]

    def message(self, model: str) -> Message:
        """It has no arrival time, and so fires no timer."""
        return Message(SURVEYS + model, pack(self))


read_head = msgspec.json.Decoder(Head).decode
_unpack_survey = unpacker(Survey).decode


def announcement(runtime: ModelRuntime, entity: Entity) -> Event | None:
    """What Home Assistant has been told of an entity."""
    events: list[Event] = []
    if entity.announced and runtime.output.discovery:
        runtime.output.discovery.announce(replace(entity, announced=""), events)
    return events[-1] if events else None


def has_scores(report: dict[str, Any]) -> bool:
    """Whether a calibration event has anything to tell. Until then none is published."""
    forecasts = (scores for horizon in report["forecasts"].values() for scores in horizon.values())
    counted = (each["count"] or each.get("unmatched") for each in (*report["variables"].values(), *forecasts))
    return bool(report["earlier"]) or any(counted)


def is_ahead(runtime: ModelRuntime, entity: Entity, head: Head) -> bool:
    """Whether a posterior that is not the entity's last is from a life of it that the state has missed."""
    return head.seq >= entity.seq and head.seq > runtime.removed.get(entity.name, 0)


def handle_survey(runtime: ModelRuntime, packed: bytes) -> None:
    """Counts the `surveys`, the entities that the broker has `overtaken`, and those that are `unknown`."""
    runtime.counts["surveys"] += 1
    survey = _unpack_survey(packed)
    for name, found in survey.found.items():
        try:
            runtime.settle(name, survey.at)
            if name == SCORES:
                runtime.events.out.append(runtime.aggregator.event())
            elif (entity := runtime.entities.get(name)) and entity.seq:
                _restate(runtime, entity, found, survey.at)
            elif found and (name not in runtime.removed or _has_returned(runtime, name, found)):
                with suppress(Rejected):  # There is no room for it, or it can be no entity's id.
                    _inherit(runtime, runtime.find(name), found, survey.at)
            else:
                _clear(runtime, name, found)
        except Exception as error:
            runtime.failed(name, error, survey.at)


def _restate(runtime: ModelRuntime, entity: Entity, found: bytes | None, at: float) -> None:
    outdated = not entity.published
    if found and not outdated and msgspec.json.decode(found) == msgspec.json.decode(entity.published):
        return
    head = read_head(found) if found else None
    if found and head and is_ahead(runtime, entity, head):
        runtime.keep(entity)
        if outdated and head.seq == entity.seq:
            entity.published = found
            return
        outdated = _catch_up(runtime, entity, head, found)
    if outdated:
        _publish_afresh(runtime, entity, at)
    else:
        runtime.events.out.append(Event(entity.topic, msgspec.json.decode(entity.published), True))
    # A posterior from before a removal says nothing of what was heard since.
    if head and head.seq > runtime.removed.get(entity.name, 0):
        runtime.alarms.repeat(entity, dict(head.alarms), head.seq)
    else:
        runtime.alarms.repeat(entity, {}, 0)
    if found:
        runtime.alarms.repeat_clears(entity, msgspec.json.decode(found), "cleared")
    if event := announcement(runtime, entity):
        runtime.events.out.append(event)


def _catch_up(runtime: ModelRuntime, entity: Entity, head: Head, found: bytes) -> bool:
    """True if its own belief is at least as recent, and so must be published under the next `seq`."""
    runtime.counts["overtaken"] += 1
    entity.seq, newer = head.seq, head.ts > entity.ts
    if head.ts >= entity.ts:
        runtime.alarms.take_over(entity, msgspec.json.decode(found), exactly=newer)
    if newer:
        entity.published, entity.throttled = found, None
    return not newer


def _publish_afresh(runtime: ModelRuntime, entity: Entity, at: float) -> None:
    runtime.keep(entity)
    if not entity.timeline.times:
        runtime.refresher.republish(entity, at)
        return
    predicted = entity.predicted > 0
    present = entity.predict(runtime.stepper, entity.predicted) if predicted else entity.timeline.estimate
    runtime.output.publish(entity, present, entity.ts, at, predicted=predicted, urgent=True)


def _has_returned(runtime: ModelRuntime, name: str, found: bytes) -> bool:
    """Since its removal. An id that was removed while it was unknown has no `seq` to judge by."""
    return read_head(found).seq > (runtime.removed[name] or inf)


def _inherit(runtime: ModelRuntime, entity: Entity, found: bytes, at: float) -> None:
    """It has no readings, so its belief starts from the prior at the next. Its silence counts from `at`."""
    head = read_head(found)
    runtime.counts["unknown"] += 1
    runtime.keep(entity)
    entity.seq, entity.published, entity.inherited = head.seq, found, True
    runtime.idle.set_stale(entity, head.status == "stale")
    runtime.alarms.take_over(entity, msgspec.json.decode(found), exactly=True)
    if entity.alarm_state:
        entity.alarm_state.ts = head.ts
    runtime.idle.schedule(entity, at)
    if runtime.output.discovery:
        runtime.output.discovery.announce(entity, runtime.events.out)


def _clear(runtime: ModelRuntime, name: str, found: bytes | None) -> None:
    if found:
        runtime.alarms.repeat_clears(
            None, msgspec.json.decode(found), "cleared, since the entity was removed"
        )
    runtime.clear_retained(name)
