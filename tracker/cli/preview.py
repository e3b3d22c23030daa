"""What a sample message would become in a tracker that has just started."""

import json
import time
from typing import Any

from tracker.base.quantities import UNIT_KEYS
from tracker.base.times import format_time
from tracker.engine.config import Config
from tracker.engine.core import Engine
from tracker.engine.ingest.readings import NOTES, parse_json
from tracker.engine.ingest.routing.misses import Misses, nearest_topic
from tracker.engine.ingest.routing.translation import Translation
from tracker.engine.messages import Event, Message, Rejected
from tracker.engine.observers import Observers
from tracker.errors import excerpt, suggest

_MOST_LINES = 50


def preview(config: Config, topic: str, payload: bytes) -> tuple[list[str], bool]:
    """Lines that tell the outcome, and whether something was read and nothing refused."""
    misses = Misses()
    engine, message = Engine(config, observers=Observers(misses=misses)), Message(topic, payload, time.time())
    if not payload:
        return ["ignored: an empty payload only deletes a retained message"], False
    result, lines = Translation(message), []
    if engine.router.matches(topic) and len(payload) <= config.limits.payload_bytes:
        result = engine.router.translate(message)
    for (model, kind, name), items in result.payloads.items():
        whom = f"entity {name!r}"
        if kind == "devices":
            whom = f"device {name!r} (taken as bound to an entity of that name)"
            try:
                engine.runtimes[model].bindings.bind(name, name, 0.0)
            except Rejected as rejection:
                result.rejections.append(rejection)
        elif kind == "availability" and items[0]["device"]:
            whom = f"device {name!r}"
        lines += [f"{model}, {whom}: {_describe(kind, item)}" for item in items]
    lines += [f"ignored: {reason}" for reason in dict.fromkeys(result.ignored)]
    lines += [f"warning: {line}" for line in misses.paths()]
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more"]

    events = engine.handle(message)
    if engine.unrouted:
        return [f"ignored: {_why_unrouted(engine, topic)}"], False
    taken = not engine.rejections and not engine.router.ignored
    for name, estimator in config.models.items():
        if taken and config.topics.pattern("sensors", name).fullmatch(topic):
            data = parse_json(payload)
            keys = {key for item in (data if isinstance(data, list) else [data]) for key in item} - {
                "ts",
                "id",
            }
            others = sorted(keys - {*UNIT_KEYS, *estimator.inputs})[:_MOST_LINES]
            lines += [
                f"ignored: {excerpt(key)} is no input; {suggest(key, estimator.inputs)}" for key in others
            ]
            taken = not keys or not keys.isdisjoint(estimator.inputs)
    lines += [_outcome(config, event) for event in events]
    return lines or ["accepted, and nothing is published"], taken


def _describe(kind: str, item: dict[str, Any]) -> str:
    if kind == "availability":
        return f"{'online' if item['online'] else 'offline'} for {', '.join(item['inputs'])}"
    values = {name: value for name, value in item.items() if name not in ("ts", "id", NOTES)}
    when = format_time(item["ts"]) if "ts" in item else "its arrival"
    identity = f" with id {item['id'].partition(':')[2]!r}" if "id" in item else ""
    return f"{'label' if kind == 'labels' else 'reading'} at {when}{identity}: {json.dumps(values)[:1000]}"


def _outcome(config: Config, event: Event) -> str:
    if event.topic != config.topics.rejected:
        return f"publishes on {event.topic}"
    others = event.payload["count"] - 1
    more = f" (and {others:,} more)" if others else ""
    return f"refused ({event.payload['cause']}): {event.payload['reason']}{more}"


def _why_unrouted(engine: Engine, topic: str) -> str:
    routes = engine.config.routes
    if engine.router.is_own(topic):
        return "the tracker itself publishes on this topic"
    for position, route in enumerate(routes):
        if route.topic.match(topic):
            return f"routes.{position} skips this topic"
    known = engine.topics_read
    nearest = (
        f"the nearest is {nearest_topic(routes, [topic])[0].topic.text}, and "
        if routes and len(known) > 1
        else ""
    )
    return f"no route or model reads this topic; {nearest}the config reads {', '.join(known[:12])}"
