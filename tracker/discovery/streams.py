"""Reads a sample of one topic's messages, and sorts their values by the device that they are from."""

import math
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter

from tracker.base.times import HOUR
from tracker.config.routes.fields import Conditions, unmet
from tracker.config.routes.paths import Path, Scope
from tracker.discovery.capture import TopicLog
from tracker.discovery.formats import FORMATS, UNKNOWN, Format
from tracker.discovery.kinds import as_number
from tracker.discovery.payloads import MOST_ITEMS, Mark, Pick, Record, Steps, Walk, follow, names_of
from tracker.discovery.vocabulary import (
    TWO_STATES,
    bare,
    is_filler,
    is_quantity,
    names_device,
    names_time,
    why_housekeeping,
)
from tracker.engine.ingest.routing import senml
from tracker.engine.ingest.routing.translation import Translation
from tracker.engine.messages import Message, Rejected
from tracker.learning.screening.names import CODES, says, words
from tracker.values import fold, is_missing

CONSECUTIVE = 32
"""So many of a topic's first messages are all looked at."""
MOST_PATHS = 1_000
MOST_DEVICES = 500
"""Of one type."""

TopicSample = list[tuple[Message, Any]]
Rows = list[tuple[float | None, Record]]
"""Records, with their times of arrival where those say when they were sent."""


@dataclass(eq=False)
class Stream:
    """One device's records of one kind, on one topic."""

    topic: str
    format: Format
    each: Steps | None
    """The list that they are items of."""
    rows: Rows
    sample: TopicSample
    """The topic's messages."""
    ids: dict[Steps, Any] = field(default_factory=dict)
    """What names the device in a payload."""
    label: dict[Steps, Any] = field(default_factory=dict)
    """What would, should another device come to share the topic."""
    prefix: tuple[str, ...] = ()
    """The levels of the topic that say what is measured."""
    pattern: str = ""
    """The topic with placeholders for the device."""
    family: str = ""
    """What the patterns of one device's topics share."""

    @cached_property
    def values(self) -> dict[Steps, list[Any]]:
        """Without missing ones."""
        found: dict[Steps, list[Any]] = {}
        for _, record in self.rows:
            for steps, value in record.items():
                if not is_missing(value) and (steps in found or len(found) < MOST_PATHS):
                    found.setdefault(steps, []).append(value)
        return found

    @cached_property
    def signature(self) -> frozenset[Steps]:
        """The paths that may be measurements, going by their names."""
        return frozenset(
            steps
            for steps in self.values
            if Mark.ROOT not in steps
            and steps not in self.ids
            and not why_housekeeping(names := names_of(steps))
            and not (names and (names_time(names[-1]) or names_device(names[-1])))
            and not self.format.is_chore(names)
        )

    @property
    def unnamed(self) -> bool:
        """Whether only its topic can say what it measures."""
        named = [steps for steps in self.signature if not all(map(is_filler, names_of(steps)))]
        nameless = self.signature.difference(named)
        numeric = [steps for steps in named if type(self.values[steps][0]) in (int, float)]
        return bool(nameless) and not any(is_quantity(" ".join(names_of(steps))) for steps in numeric)


def take_sample(log: TopicLog, most_bytes: int) -> TopicSample:
    """Messages with their decoded payloads: the first, and others at random. Binary ones are left out."""
    count = max(4 if log.size < 1000 * len(log) else 1, most_bytes * len(log) // max(1, log.size))
    positions = [*range(min(count, CONSECUTIVE, len(log)))]
    rest = range(len(positions), len(log))
    positions += sorted(random.Random(0).sample(rest, min(len(rest), count - len(positions))))
    sample = []
    for message in log.messages(positions):
        try:
            payload = Translation(message).decoded(needs_json=False)
        except Rejected:
            continue
        if not isinstance(payload, str) or not re.search(r"[\x00-\x08]", payload):
            sample.append((message, payload))
    return sample


def recognise(topic: str, sample: TopicSample) -> Format:
    """The format of a topic, by its name and its first messages."""
    payloads = [payload for _, payload in sample[:CONSECUTIVE]]
    plain = 2 * sum(isinstance(each, dict | list) for each in payloads) < len(payloads)
    heads = [each[0] if isinstance(each, list) and each else each for each in payloads]
    for format in FORMATS:
        if format.plain not in (None, plain) or (format.topic and not re.fullmatch(format.topic, topic)):
            continue
        if format.name == "senml":
            if any(map(_is_senml, payloads)):
                return format
        elif not format.has or any(
            all(follow(it, steps) is not None for steps in format.has) for it in heads
        ):
            return format
    return UNKNOWN


def _is_senml(pack: Any) -> bool:
    records = pack[:CONSECUTIVE] if isinstance(pack, list) else []
    keys = {key for each in records if isinstance(each, dict) for key in each}
    known = {"bn", "bt", "bu", "bv", "bs", "bver", "n", "u", "v", "vb", "vs", "vd", "s", "t", "ut"}
    return bool(keys & {"n", "bn"} and keys & {"v", "vb", "vs"}) and keys <= known


def read_streams(topic: str, format: Format, sample: TopicSample) -> Iterator[Stream]:
    """One for each device and each list of records."""
    kinds: dict[Steps | None, Rows] = defaultdict(list)
    structured = 2 * sum(isinstance(payload, dict | list) for _, payload in sample) >= len(sample)
    for message, payload in sample:
        if isinstance(payload, dict | list) == structured:
            for each, record in _records(format, message, payload):
                kinds[each].append((None if message.retain else message.at, record))
    for each, rows in list(kinds.items())[:CONSECUTIVE]:
        whole = Stream(topic, format, each, rows, sample)
        if format.name == "senml":
            keys: list[Steps] = [("base",)] * (("base",) in whole.values)
        else:
            keys = _id_keys(whole) if format is UNKNOWN else []
        if not keys:
            whole.label = _label(whole) if format is UNKNOWN else {}
            yield whole
            continue
        devices: dict[tuple[Any, ...], Rows] = defaultdict(list)
        for row in rows:
            ids = tuple(row[1].get(steps) for steps in keys)
            if all(type(it) in (str, int) for it in ids) and (ids in devices or len(devices) < MOST_DEVICES):
                devices[ids].append(row)
        for ids, own in devices.items():
            yield Stream(topic, format, each, own, sample, dict(zip(keys, ids, strict=True)))


@cache
def _conditions(format: Format) -> Any:
    return TypeAdapter(Conditions).validate_python(format.route.get("when", {}))


@cache
def _each(format: Format) -> Path:
    return Path(format.route.get("each", "$"))


def items_of(format: Format, message: Message, payload: Any) -> list[Any]:
    """What a route of this format takes for messages of their own."""
    items = [payload]
    try:
        if format.name == "senml" or "each" in format.route:
            found = _each(format).find(Scope(payload, payload, {}))
            items = found[:MOST_ITEMS] if isinstance(found, list) else items
        if format.name == "senml":
            items = senml.resolve(items, message.at, message.retain)
        return [it for it in items if not unmet(_conditions(format), Scope(it, payload, {}))]
    except ValueError:
        return []


def _records(format: Format, message: Message, payload: Any) -> Iterator[tuple[Steps | None, Record]]:
    for item in items_of(format, message, payload):
        walk = Walk(format.pairing, items=format is UNKNOWN)
        record = walk.record(item, format.within)
        if format.pairing:
            base = {("base",): item["base"]} if format.name == "senml" and item["base"] else {}
            record = {key: it for key, it in record.items() if any(type(step) is Pick for step in key)} | base
        if format.known or any(value != "" for value in record.values()):
            yield None, record
        yield from walk.items(record)


def _id_keys(stream: Stream) -> list[Steps]:
    """The keys that tell apart the devices that share a topic."""
    candidates: list[tuple[bool, int, int, Steps]] = []
    for steps, values in stream.values.items():
        if not steps or not isinstance(key := steps[-1], str) or any(type(it) is Pick for it in steps):
            continue
        if 2 * len(values) <= len(stream.rows) or any(type(it) not in (str, int) for it in values):
            continue
        distinct, sure = len(set(values)), names_device(key, surely=True)
        if names_device(key):
            # `sensor` may be a reading.
            numeric = type(values[0]) is int and not re.search(
                r"(?i)id$|serial|no$|number|channel|addr|from", key
            )
            if distinct > 1 and not numeric and (sure or not _numbers_messages(stream, key, values)):
                candidates.append((not sure, -distinct, len(candidates), steps))
        elif 1 < distinct <= len(values) / 3 and not is_quantity(key) and _interleaves(stream, steps):
            candidates.append((True, 0, len(candidates), steps))
    own = stream.values.get(("id",), ())
    if own and own.count(own[0]) == len(own) and str(own[0]) in stream.topic.split("/"):
        # The topic names this one device, whose address or room may change.
        candidates = [it for it in candidates if str(it[-1][-1]).casefold().endswith("id")]
    keys: list[Steps] = []
    count = 1
    for *_, steps in sorted(candidates)[:8]:
        seen = [tuple(repr(record.get(key)) for key in (*keys, steps)) for _, record in stream.rows]
        # A further key counts only if devices take turns under it. A vehicle's `zone` changes, too.
        if len(set(seen)) > count and (not keys or _interleaves(stream, steps, *keys) or Mark.ROOT in steps):
            keys, count = [*keys, steps], len(set(seen))
    return keys


def _numbers_messages(stream: Stream, key: str, values: list[Any]) -> bool:
    """Whether an `id` is the message's. After a short listen, a device's is new each time too."""
    if key.casefold() not in ("id", "uid", "sn") or len(set(values)) <= 0.7 * len(values):
        return False
    others = [str(it[-1]) for it in stream.values if it and it[-1] != key]
    if any(names_device(it, surely=True) or it in ("from", "sender", "src") for it in others):
        return True
    arrivals = [message.at or 0.0 for message, _ in stream.sample]
    # Within an hour, most devices would have been heard twice.
    if max(arrivals) - min(arrivals) > HOUR or re.fullmatch(r"[-\w]{20,}|\d{9,}", str(values[0])):
        return True
    if len(stream.sample) <= 3:
        return False
    counts = [int(found[0]) for it in values if (found := re.search(r"\d{1,30}$", str(it)))]
    return len(counts) == len(values) and sum(a < b for a, b in pairwise(counts)) >= 0.8 * (len(counts) - 1)


def _interleaves(stream: Stream, key: Steps, *among: Steps) -> bool:
    """Whether the key's values take turns, as devices do that share a topic.

    A state's do too, if it is sent when it changes. Then no number runs more smoothly under each value.
    """
    rows = [record for _, record in stream.rows[:500]]
    owners = [tuple(repr(record.get(steps)) for steps in (*among, key)) for record in rows]

    def roughness(steps: Steps, depth: int) -> float:
        runs: dict[tuple[str, ...], list[float]] = defaultdict(list)
        for owner, record in zip(owners, rows, strict=True):
            if found := as_number(record.get(steps)):
                runs[owner[:depth]].append(found[0])
        jumps = [abs(after - before) for run in runs.values() for before, after in pairwise(run)]
        return sum(jumps) / len(jumps) if len(jumps) >= 4 else math.nan

    first, name = stream.values[key][0], str(key[-1])
    labels = type(first) is str and not as_number(first)
    if not (among or labels or words(name)[-1:] == ["id"]):
        return False
    if (turns := sum(one != other for one, other in pairwise(owners)) / (len(rows) - 1)) <= 0.6:
        return False
    measures = sorted(stream.signature - {key}, key=repr)[:8]
    state = says(name, CODES) or any(fold(str(first)) in pair for pair in TWO_STATES)
    if measures and not (among or state) and (turns > 0.95 or re.search(r"\d", str(first))):
        return True
    return any(roughness(it, len(among) + 1) < 0.3 * roughness(it, len(among)) for it in measures)


def _label(stream: Stream) -> dict[Steps, Any]:
    for surely in (True, False):
        for steps, values in stream.values.items():
            key = steps[-1] if steps else None
            if isinstance(key, str) and (names_device(key, surely=True) if surely else key.lower() == "id"):
                constant = type(values[0]) in (str, int) and values.count(values[0]) == len(stream.rows)
                if constant and (type(values[0]) is str or key.lower().endswith("id")):
                    return {} if bare(str(values[0])) in bare(stream.topic) else {steps: values[0]}
    return {}
