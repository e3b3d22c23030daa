"""Gives a config the messages of a bag: by its own routes, or else by routes that the types imply."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from pydantic_core import to_json

from tracker.base.times import SYNCED_FROM
from tracker.config.routes.expressions import yaw_rate
from tracker.config.routes.route import Route
from tracker.config.routes.time_field import ros_stamp
from tracker.config.topics import INBOUND, Topics
from tracker.engine.config import Config
from tracker.engine.ingest.bags.bag import Bag
from tracker.engine.ingest.bags.formats import bag_name
from tracker.engine.ingest.bags.mounts import mount_warning
from tracker.engine.ingest.readings import NOTES, parse_json
from tracker.engine.ingest.routing.translation import Translation, Translator
from tracker.engine.messages import Message, Rejected
from tracker.errors import TrackerError

log = logging.getLogger(__name__)

SOURCES = {
    "gps": [("NavSatFix", "$")],
    "scan": [("LaserScan", "$")],
    "odom": [("Odometry", "pose.pose")],
    "v": [("Odometry", "twist.twist.linear.x")],
    "omega": [("Imu", "yaw_rate(@)"), ("Odometry", "twist.twist.angular.z")],
}
"""What a robot's input measures → the types that can give it, best first, each with its path."""
_PLACING = {"gps", "scan"}
"""Without one of these, a model's inputs may have those names by chance."""
_CLOCKS_AGREE = 2.0
"""Seconds. No driver takes longer than this to publish what it has measured."""
_MOST_LISTED = 60
_MISSHAPEN = (Rejected, LookupError, TypeError, ValueError, AttributeError)


def read_bag(path: Path, reader: Config | Topics | None) -> Iterator[Message | TrackerError]:
    """The messages that `reader` reads, or all. No other is decoded."""
    with ExitStack() as stack:
        yield from _read(Bag(path, stack), reader)


def _read(bag: Bag, reader: Config | Topics | None) -> Iterator[Message | TrackerError]:
    topics = {channel.topic for channel in bag.channels}
    spellings = {topic: _spellings(topic, reader) if reader else [topic] for topic in topics}
    if reader and topics and not any(spellings.values()):
        if isinstance(reader, Topics):
            raise TrackerError(
                f"{bag.path}: add --config, with routes that read its topics:\n{_listing(bag)}"
            )
        yield from _read_by_type(bag, reader)
        return
    for message in bag.messages({topic for topic in topics if spellings[topic]}):
        if isinstance(message, TrackerError):
            yield message
        else:
            yield from (replace(message, topic=topic) for topic in spellings[message.topic])


def _spellings(topic: str, reader: Config | Topics) -> list[str]:
    """The topic with or without its leading slash, as it is read. No route gets both."""
    own, routes = (reader, []) if isinstance(reader, Topics) else (reader.topics, reader.routes)
    models = ["+"] if isinstance(reader, Topics) else reader.models
    tests = [own.pattern(kind, model).fullmatch for kind in INBOUND for model in models]
    tests += [route.topic.match for route in routes]
    tests += [route.availability.topic.match for route in routes if route.availability]
    bare = topic.removeprefix("/")
    takers = {each: {n for n, test in enumerate(tests) if test(each)} for each in (bare, f"/{bare}")}
    if takers[bare] & takers[f"/{bare}"]:
        return [max(takers, key=lambda each: len(takers[each]))]
    return [each for each in takers if takers[each]]


def _read_by_type(bag: Bag, config: Config) -> Iterator[Message | TrackerError]:
    """Readings on the tracker's own topics."""
    written, doubts = _imply_routes(bag, config)
    if doubts or not written or config.routes:
        model, estimator = next(iter(config.models.items()))
        example = {"topic": bag.channels[0].topic, "model": model, "entity": bag_name(bag.path)}
        example |= {"time": "header.stamp"}
        written = written or [example | {"read": {next(iter(estimator.inputs), "INPUT"): "FIELD"}}]
        cause = "; ".join(doubts) or "no route reads any of its topics"
        raise TrackerError(
            f"{bag.path}: {cause}. It holds:\n{_listing(bag)}\n"
            f"Give the config routes such as:\n{_yaml(written)}"
        )
    log.info("reading %s by the types of its topics, as if by\n%s", bag.path, _yaml(written))
    for route in written:
        _check_mount(bag, route, config)
    translators: dict[str, list[Translator]] = {}
    for position, route in enumerate(written):
        translator = Translator(position, Route.model_validate(route), config.limits.list_length)
        translators.setdefault(route["topic"], []).append(translator)
    for message in bag.messages(translators):
        if isinstance(message, TrackerError):
            yield message
            continue
        result = Translation(message)
        for translator in translators[message.topic]:
            try:
                translator.readings({}, result)
            except (Rejected, ValueError) as error:
                result.refuse(translator.name, error)
        for rejection in result.rejections:
            yield TrackerError(f"{bag.path}: {message.topic} at {message.at:.3f}: {rejection}")
        for (model, _, entity), (reading,) in result.payloads.items():
            reading.pop(NOTES, None)
            payload = to_json(reading, inf_nan_mode="constants")
            yield Message(config.topics.of("sensors", model, entity), payload, message.at)


def _check_mount(bag: Bag, route: dict[str, Any], config: Config) -> None:
    scans = route["topic"] in _topics_of(bag, "LaserScan")
    if scans or route["topic"] in _topics_of(bag, "NavSatFix"):
        (name,) = route["read"]
        mount = getattr(config.models[route["model"]].inputs[name].config, "mount", None)
        with suppress(*_MISSHAPEN):
            frame = _first(bag, route["topic"])[1]["header"]["frame_id"]
            if warning := mount_warning(bag, frame, mount, turns=scans):
                log.warning("%s: %s", name, warning)


def _imply_routes(bag: Bag, config: Config) -> tuple[list[dict[str, Any]], list[str]]:
    """Routes as a config would hold them, and the choices among them that only the user can make."""
    kinds = {kind: _topics_of(bag, kind) for sources in SOURCES.values() for kind, _ in sources}
    kinds["Imu"] = [topic for topic in kinds["Imu"] if _feels_gravity(_first(bag, topic)[1])]
    reads: dict[tuple[str, str], dict[str, str]] = {}
    doubts: list[str] = []
    for model, estimator in config.models.items():
        roles: dict[str, list[str]] = {}
        for name, source in estimator.inputs.items():
            measures = getattr(source.config, "measures", None)
            roles.setdefault(measures if isinstance(measures, str) else name, []).append(name)
        offers = {role: [it for it in SOURCES[role] if kinds[it[0]]] for role in SOURCES if role in roles}
        if not any(offers.get(role) for role in _PLACING):
            continue
        if offers.get("v"):  # The same wheels would count twice.
            offers.pop("odom", None)
        for role, (kind, path) in ((role, found[0]) for role, found in offers.items() if found):
            reads.setdefault((model, kinds[kind][0]), {})[roles[role][0]] = path
            if len(kinds[kind]) > 1:
                doubts.append(f"{' and '.join(kinds[kind][:6])} are each of the type {kind}")
            if len(roles[role]) > 1:
                doubts.append(f"{' and '.join(roles[role])} each measure {role}")
    time = _time(bag, list(dict.fromkeys(topic for _, topic in reads)))
    routes = [
        {"topic": topic, "model": model, "entity": bag_name(bag.path), **time, "read": read}
        for (model, topic), read in reads.items()
    ]
    return routes, list(dict.fromkeys(doubts))


def _time(bag: Bag, topics: Sequence[str]) -> dict[str, Any]:
    """Headers say when a sensor measured, but are of use only if all are set, and on one clock."""
    firsts = [_first(bag, topic) for topic in topics]
    try:
        stamps = [ros_stamp(content["header"]["stamp"]) for _, content in firsts]
    except _MISSHAPEN:
        return {}
    offsets = [stamp - at for stamp, (at, _) in zip(stamps, firsts, strict=True)]
    if not stamps or not all(stamps) or max(offsets) - min(offsets) > _CLOCKS_AGREE:
        return {}
    return {
        "time": "header.stamp" if min(stamps) >= SYNCED_FROM else {"path": "header.stamp", "unsynced": "keep"}
    }


def _topics_of(bag: Bag, kind: str) -> list[str]:
    names = [f"{package}/{infix}{kind}" for package in ("sensor_msgs", "nav_msgs") for infix in ("", "msg/")]
    return [channel.topic for channel in bag.channels if channel.type in names]


def _first(bag: Bag, topic: str) -> tuple[float, Any]:
    """The time and content of a topic's first message. One in JSON may have any shape."""
    for message in bag.messages([topic]):
        if isinstance(message, Message):
            with suppress(Rejected):
                return message.at or 0.0, parse_json(message.payload)
    return 0.0, None


def _feels_gravity(imu: Any) -> bool:
    with suppress(*_MISSHAPEN):
        return yaw_rate(imu) is not None
    return False


def _listing(bag: Bag) -> str:
    width = max(len(channel.topic) for channel in bag.channels)
    lines = [f"  {it.topic:{width}}  {it.type or it.encoding}" for it in bag.channels[:_MOST_LISTED]]
    more = len(bag.channels) - len(lines)
    return "\n".join(lines + [f"  and {more:,} more"] * bool(more))


def _yaml(routes: Sequence[dict[str, Any]]) -> str:
    def flow(value: Any) -> str:
        if isinstance(value, dict):
            return "{" + ", ".join(f"{flow(key)}: {flow(each)}" for key, each in value.items()) + "}"
        plain = re.fullmatch(r"[A-Za-z/$][\w/.()@-]*", value) and value.lower() not in (
            "true",
            "false",
            "null",
        )
        return str(value) if plain else json.dumps(value)

    return "\n".join(["routes:", *(f"  - {flow(route)}" for route in routes)])
