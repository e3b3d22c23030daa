"""From captured traffic to an inventory: streams, their patterns, routes for those, and types of device."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from tracker.base.times import MINUTE
from tracker.config.filters import TopicPattern
from tracker.discovery.announcements import CONFIG_TOPIC, Announcements
from tracker.discovery.availability import Liveness, add_availability, liveness
from tracker.discovery.capture import Capture
from tracker.discovery.delivery import UNDATED, deliver, fence
from tracker.discovery.formats import UNKNOWN
from tracker.discovery.inventory import DeviceType, Inventory
from tracker.discovery.patterns import find_patterns, grouped, overlap
from tracker.discovery.proposals import Group, find_groups, propose
from tracker.discovery.streams import Stream, read_streams, recognise, take_sample
from tracker.discovery.vocabulary import bare, is_filler, printable, short_names, some, unique
from tracker.engine.ingest.routing.translation import Translation
from tracker.engine.messages import Rejected

MOST_VALUES = 3_000_000
MOST_FIELDS = 300
_SAMPLE_BYTES, _MOST_SAMPLED = 5 << 20, 1_000_000
"""How much of the traffic is searched for fields: the bytes to aim for, and the most values."""
_MOST_GROUPS = 1_000


@dataclass
class _Heard:
    """What the topics turned out to be."""

    announced: Announcements
    live: Liveness
    streams: list[Stream] = field(default_factory=list)
    unseen: set[str] = field(default_factory=set)
    """The topics for which there was no room."""
    unread: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Reason → topics."""
    at_once: list[TopicPattern] = field(default_factory=list)
    """The further topics that routes read, for changes between reports."""


def survey(capture: Capture) -> Inventory:
    """What the devices are, and how to read them."""
    heard = _sort_topics(capture)
    find_patterns(heard.streams)
    groups = sorted(
        find_groups(_without_seconds(heard)), key=lambda it: -sum(len(s.rows) for s in it.streams)
    )
    fields = 0
    for position, group in enumerate(groups):
        if fields < MOST_FIELDS and position < _MOST_GROUPS:
            propose(group, heard.announced)
            fields += len(group.proposals)
        else:
            heard.unread[f"past the limit of {MOST_FIELDS} fields; choose some with --topic"] += group.topics
    patterns = {it.topic: it.pattern for it in heard.streams}
    seen = {topic: log for topic, log in capture.logs.items() if topic not in heard.unseen}
    read = [group for group in groups if group.proposals]
    left_out, spare = [], MOST_VALUES
    # The smallest come first, and what they leave of their share goes to the others.
    for position, group in enumerate(
        sorted(read, key=lambda it: sum(capture.logs[t].size for t in it.topics))
    ):
        fence(group, seen, patterns)
        count, notes = deliver(group, capture.logs, spare // (len(read) - position))
        spare -= count
        left_out += [f"{group.route['topic']}: {note}" for note in notes]
    _drop_copies(read)
    for group in groups:
        if not group.proposals and group.clock.words and len(group.left_out) < 2:
            heard.unread[next(iter(group.left_out), "no usable values")] += group.topics
        elif group.left_out:
            parts = (f"{some(names)} ({reason})" for reason, names in group.left_out.items())
            left_out.append(f"{group.route['topic']}: {'; '.join(parts)}")
    left_out = list(dict.fromkeys(left_out))
    types = _types([group for group in groups if group.proposals], heard)
    if unused := sorted(heard.live.said.keys() - heard.live.used):
        heard.unread["availability that no route uses"] = unused
    for reason, topics in heard.unread.items():
        if topics := [it for it in topics if not any(each.match(it) for each in heard.at_once)]:
            left_out.append(f"{some(topics, 3)} ({reason})")
    # The tracker reads its own form of message there, and no route may.
    clash = any(it.topic.startswith("sensors/") for group in read for it in group.streams)
    settings = {"topics": {"sensors": "tracker/sensors/{model}/{entity}"}} if clash else {}
    undated = any(it.clock.words == UNDATED for it in read if it.proposals)
    source = capture.describe() + " with no times of arrival" * undated
    return Inventory(source, types, [*map(printable, [*left_out, *capture.limits()])], settings, undated)


def _sort_topics(capture: Capture) -> _Heard:
    announced = Announcements()
    heard = _Heard(announced, Liveness(announced, capture.logs))
    logs = dict(capture.logs)
    for topic in filter(CONFIG_TOPIC.fullmatch, capture.logs):
        for message in logs[topic].messages(range(len(logs[topic]))[-1:]):
            try:
                if heard.announced.add(topic, Translation(message).decoded(needs_json=True)):
                    del logs[topic]
            except Rejected:
                pass
    if silent := [topic for topic in heard.announced.hints if topic not in logs]:
        heard.unread["announced, but silent so far"] = silent
    spare, shares = _SAMPLE_BYTES, {}
    for position, log in enumerate(sorted(logs.values(), key=lambda it: it.size)):
        shares[log.topic] = spare // (len(logs) - position)
        spare -= min(shares[log.topic], log.size)
    values, size = 0, 0
    # Every kind of topic has its turn before any has another.
    for log in sorted(logs.values(), key=lambda it: it.rank):
        if values > _MOST_SAMPLED or size > 2 * _SAMPLE_BYTES:
            heard.unseen.add(log.topic)
            continue
        topic, sample = log.topic, take_sample(log, shares[log.topic])
        format = recognise(topic, sample)
        if (words := liveness(topic, sample, heard.announced)) and not topic.startswith("beliefs/"):
            heard.live.said[topic] = words
        elif reason := heard.announced.unread.get(topic) or format.ignored:
            heard.unread[reason].append(topic)
        elif not sample or not topic:
            heard.unread["neither JSON nor text"].append(topic)
        elif streams := list(read_streams(topic, format, sample)):
            heard.streams += streams
            values += sum(len(record) for it in streams for _, record in it.rows)
            size += sum(len(message.payload) for message, _ in sample)
        else:
            hint = "; give the devices a payload decoder" * (format.name == "lorawan")
            heard.unread[f"no values{hint}"].append(topic)
    if heard.unseen:
        heard.unread["past the limit on what is searched for fields"] = [*heard.unseen]
    heard.streams.sort(key=lambda it: it.topic)
    for topics in heard.unread.values():
        topics.sort()
    return heard


def _without_seconds(heard: _Heard) -> Iterator[Stream]:
    """Leaves out a device's second feed of the same readings."""

    def device(stream: Stream) -> tuple[str, ...]:
        match = TopicPattern(stream.pattern).match(stream.topic)
        return stream.format.name, *(match.groups() if match else ())

    names = {it.format.name for it in heard.streams if it.format.second}
    fields: Counter[tuple[tuple[str, ...], bool]] = Counter()
    for stream in heard.streams:
        if stream.format.name in names:
            fields[device(stream), stream.format.second] += len(stream.signature)
    for stream in heard.streams:
        own, second = device(stream) if stream.format.name in names else (), stream.format.second
        # A feed of changes may not yet have shown all that the other has.
        fuller = fields[own, True] > fields[own, False] and stream.format.reports_changes
        if fields[own, True] and fields[own, False] and second != bool(fuller):
            heard.unread["a second feed of the same readings"].append(stream.topic)
        else:
            yield stream


def _drop_copies(groups: Sequence[Group]) -> None:
    """Drops the fields with no readings, and those whose readings all come on another topic too."""
    seen: dict[tuple[str, bytes], tuple[Group, float]] = {}
    for group in sorted(groups, key=lambda it: -len(it.proposals)):
        for proposal in list(group.proposals):
            series, marks = proposal.field.series, {}
            for entity, (times, values) in series.items():
                # A few values may agree by chance, so then the names must too.
                name = "" if len(set(values[:64])) > 4 else repr(proposal.names[-1:])
                marks[bare(entity.rpartition("/")[2]) + name, values[:64].tobytes()] = times[0]
            firsts = [seen.setdefault(mark, (group, start)) for mark, start in marks.items()]
            copies = [
                it[0] is not group and abs(it[1] - start) < 2
                for it, start in zip(firsts, marks.values(), strict=True)
            ]
            if not series or (len(copies) == len(series) and all(copies)):
                group.proposals.remove(proposal)
                if series or not group.format.known:
                    reason = "a second feed of the same readings" if series else "no usable values"
                    group.left_out[reason].append(".".join(proposal.names))


def _entities(group: Group) -> set[str]:
    return {entity for proposal in group.proposals for entity in proposal.field.series}


def _types(groups: list[Group], heard: _Heard) -> list[DeviceType]:
    """Groups are of one type if their topics start alike, and mostly have the same devices."""
    kinds: list[list[Group]] = []
    # A type's numbers share a model, in which those on a clock that lags would always be too late.
    for family in grouped(
        groups, lambda it: (it.format.name, it.streams[0].family, it.clock.lag > MINUTE)
    ).values():
        own: list[list[Group]] = []
        for group in sorted(family, key=lambda it: -len(_entities(it))):
            if kind := next((it for it in own if overlap(_entities(it[0]), _entities(group)) >= 0.5), None):
                kind.append(group)
            else:
                own.append([group])
        kinds += own
    types = [_type(kind, heard) for kind in kinds]
    taken: list[str] = []
    for same in grouped(types, lambda it: it.name).values():
        for each in same:
            others = {field.name for other in same if other is not each for field in other.fields}
            busiest = sorted(each.fields, key=lambda it: -sum(len(own.times) for own in it.series.values()))
            telling = next((it.name for it in busiest if it.name not in others), None)
            taken.append(unique(f"{each.name}_{telling}" if others and telling else each.name, taken))
            each.name = taken[-1]
    return types


def _type(groups: list[Group], heard: _Heard) -> DeviceType:
    first = groups[0].streams[0]
    pairs = [(group, proposal) for group in groups for proposal in group.proposals]
    # Where two topics have the same key, their last levels tell the fields apart.
    paths = [(*group.route["topic"].removeprefix(first.family).split("/"), *it.names) for group, it in pairs]
    paths = [
        path if len(groups) > 1 and not first.prefix else it.names
        for path, (_, it) in zip(paths, pairs, strict=True)
    ]
    for (group, proposal), name in zip(pairs, short_names(paths), strict=True):
        own, topics = proposal.field, group.topics
        match = TopicPattern(group.route["topic"]).match
        having = {it for it in topics if (found := match(it)) and "/".join(found.groups()) in own.series}
        keys = add_availability(group, heard.live, having or set(topics))
        read = {key or name: source for key, source in proposal.read.items()}
        own.name, own.routes = name, [group.route_for(proposal) | keys | {"read": read}]
        if at_once := group.format.at_once:
            topic = re.sub(*at_once, group.route["topic"]).replace("{key}", proposal.names[-1])
            own.routes.append({"topic": topic, "read": {name: "$"}})
            heard.at_once.append(TopicPattern(topic))
    count = len(set().union(*map(_entities, groups)))
    levels = [it for it in first.family.split("/") if "{" not in it and it != "+" and not is_filler(it)]
    # A level with digits, or a very short one, is likelier to name a gateway or a channel than a kind.
    levels = [it for it in levels if len(it) > 2 and not re.search(r"\d", it)][-1:] or levels[:1]
    name = first.format.name if first.format is not UNKNOWN else short_names([levels or ["devices"]])[0]
    title = f"{first.format.title} device{'s' * (count != 1)}".lstrip()
    topics = list(dict.fromkeys(group.route["topic"] for group in groups))
    clocks = "; ".join(dict.fromkeys(group.clock.words for group in groups))
    description = printable(f"{count:,} {title} on {some(topics, 2)}")
    return DeviceType(name, description, [it.field for _, it in pairs], clock=printable(clocks))
