"""Runs the kept messages through the proposed routes, as the engine will, and collects what they deliver."""

import math
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from tracker.base.quantities import WantedUnit
from tracker.base.times import MINUTE
from tracker.config.filters import TopicPattern
from tracker.config.routes.route import Route
from tracker.discovery.capture import FEWEST_DEVICES, TopicLog
from tracker.discovery.inventory import Field, Readout
from tracker.discovery.kinds import MOST_STATES, as_number, is_word
from tracker.discovery.patterns import grouped, literal
from tracker.discovery.proposals import Group, ProposedField
from tracker.discovery.streams import MOST_DEVICES
from tracker.engine.ingest.readings import MAX_ID_LENGTH
from tracker.engine.ingest.routing.translation import Translation, Translator
from tracker.engine.messages import Message, Rejected
from tracker.estimators.units import ModelUnits
from tracker.learning.screening.codes import find_codes
from tracker.values import Choice, Number, UnknownState, fold, is_missing

UNDATED = "none, so each device's last reading stands for all"

_MAX_AHEAD = 10 * MINUTE
_LIST_LENGTH = 20_000
_OTHER = "other"
_TRIED = 8
"""Of each other topic's messages."""

Delivered = tuple[ProposedField, str, float | None, Any]
"""With the entity, the reading's own time and the value."""


class GroupReader:
    """A group's routes, each reading all the fields that it can at once."""

    def __init__(self, group: Group) -> None:
        self._routes: list[tuple[Translator, dict[str, ProposedField]]] = []
        self.refused = 0
        for own in grouped(group.proposals, lambda it: repr(it.keys)).values():
            read = {f"f{n}": next(iter(it.read.values())) for n, it in enumerate(own)}
            route = Route.model_validate(group.route_for(own[0]) | {"model": "", "read": read})
            named = dict(zip(read, own, strict=True))
            units = {key: WantedUnit(it.field.unit) for key, it in named.items() if it.field.type == "number"}
            self._routes.append((Translator(0, route, _LIST_LENGTH, units=ModelUnits(units, {})), named))
        self.drops_repeats = route.repeats == "ignore"

    def read(self, topic: str, messages: Iterable[Message]) -> Iterator[tuple[Message, list[Delivered]]]:
        first = self._routes[0][0]
        if not (match := first.route.topic.match(topic)) or first.skips(topic):
            return
        levels = match.groupdict()
        for message in messages:
            result, found = Translation(message), list[Delivered]()
            for translator, proposals in self._routes:
                try:
                    translator.readings(levels, result)
                except (Rejected, ValueError) as error:
                    result.refuse("", error)
                found += [
                    (proposals[key], entity, reading.get("ts"), value)
                    for (_, _, entity), readings in result.payloads.items()
                    for reading in readings
                    for key, value in reading.items()
                    if key in proposals and len(entity) <= MAX_ID_LENGTH
                ]
                result.payloads = {}
            self.refused += bool(result.rejections)
            yield message, found


def fence(group: Group, logs: Mapping[str, TopicLog], patterns: Mapping[str, str]) -> None:
    """Has the group's route skip the other topics that it would read or refuse. `patterns` are theirs."""
    reader, own = GroupReader(group), {it.topic for it in group.streams}
    matches = TopicPattern(group.route["topic"]).match
    skip: dict[str, TopicPattern] = {}
    for topic in filter(matches, logs):
        if topic in own or any(it.match(topic) for it in islice(skip.values(), 50)):
            continue
        reader.refused = 0
        read = reader.read(topic, islice(logs[topic].messages(), _TRIED))
        if any(not is_missing(it[3]) for _, found in read for it in found) or reader.refused:
            for text in (patterns.get(topic), literal(topic)):
                if text and not any(map((pattern := TopicPattern(text)).match, own)):
                    skip[text] = pattern
                    break
    if skip:
        group.route["skip"] = list(skip)


def deliver(group: Group, logs: Mapping[str, TopicLog], most_values: int) -> tuple[int, list[str]]:
    """Gives each proposed field its series. Returns the values taken, and notes."""
    reader = GroupReader(group)
    parsers = {it: _parser(it.field) for it in group.proposals}
    taken: dict[ProposedField, dict[str, array[float]]] = {
        it: defaultdict(lambda: array("d")) for it in parsers
    }
    retained: dict[ProposedField, dict[str, tuple[float, float]]] = {it: {} for it in parsers}
    topics = group.topics
    count, cut, undated, bad = 0, len(topics) > MOST_DEVICES, 0, 0
    # Those with the most messages have the longest spans.
    for topic in sorted(topics, key=lambda it: -len(logs[it]))[:MOST_DEVICES]:
        last: dict[tuple[ProposedField, str], Any] = {}
        limit = min(most_values, count + most_values // min(FEWEST_DEVICES, len(topics)))
        for message, found in reader.read(topic, logs[topic].messages()):
            if count >= limit:
                cut = True
                break
            for proposal, entity, ts, raw in found:
                series, at = taken[proposal], message.at
                if reader.drops_repeats and proposal.field.type == "number":
                    if last.get((proposal, entity)) == raw:
                        continue
                    last[proposal, entity] = raw
                try:
                    value = parsers[proposal](raw)
                except ValueError:
                    bad += not proposal.open_ended
                    continue
                if value is None or (ts is not None and at is not None and ts > at + _MAX_AHEAD):
                    continue
                if entity not in series and len(series) >= MOST_DEVICES:
                    cut = True
                    continue
                if ts is None and (ts := at) is None:
                    ts, undated = len(series[entity]) / 2, undated + 1
                if message.retain:
                    retained[proposal][entity] = ts, value
                else:
                    series[entity].extend((ts, value))
                    count += 1
    for proposal, series in taken.items():
        pairs = retained[proposal] | {entity: own for entity, own in series.items() if own}
        proposal.field.series = {
            entity: in_order(*np.reshape(own, (-1, 2)).T) for entity, own in pairs.items()
        }
        if proposal.open_ended:
            # If a new word were refused, the last known one would stand in its place.
            words = {it: it for it in proposal.field.states}
            words |= {"close": "closed"} if "closed" in words and "close" not in words else {}
            proposal.add_to_source(map=words, otherwise=_OTHER)
            proposal.field.states += (_OTHER,) * (_OTHER not in proposal.field.states)
        if codes := take_out_codes(proposal.field, " ".join(proposal.names[-2:])):
            scale = source.get("scale", 1) if isinstance(source := proposal.read[""], dict) else 1
            proposal.add_to_source(map={f"{code / scale:.12g}": None for code in codes})
            group.left_out["error codes"] += [f"{code:g} of {'.'.join(proposal.names)}" for code in codes]
    notes = ["some of its readings, past the limit on those that are fitted to"] * cut
    if undated > count / 2:
        group.clock = group.clock._replace(words=UNDATED)
        # A model fitted to a made-up pace would be sure of the wrong things.
        for own in (it.field for it in group.proposals):
            own.series = {key: Readout(it.times[-1:], it.values[-1:]) for key, it in own.series.items()}
    if refused := reader.refused + bad:
        notes.append(f"{refused:,} messages or values that do not fit the rest, and will be refused")
    return count, notes


def in_order(times: Any, values: Any) -> Readout:
    """Of readings with one time, the last stands."""
    order = np.argsort(times, kind="stable")
    order = order[np.append(np.diff(times[order]) > 0, True)]
    return Readout(times[order], values[order])


def take_out_codes(field: Field, name: str) -> Sequence[float]:
    """Removes from a number's series what its devices send in place of a reading, and gives those numbers."""
    if field.type != "number" or not field.series or "missing_below" in field.settings:
        return ()
    # One device's usual value may stand apart from all the others', so each is judged by its own.
    votes: Counter[float] = Counter()
    for _, values in sorted(field.series.values(), key=lambda it: -len(it.times))[:50]:
        votes.update(find_codes(name, values, np.arange(len(values)) > 0).codes)
    codes = [
        code
        for code in votes
        if code and all(np.mean(it.values == code) < 0.9 or code < 0 for it in field.series.values())
    ]
    for entity, (times, values) in list(field.series.items()) if codes else ():
        kept = ~np.isin(values, codes)
        field.series[entity] = Readout(times[kept], values[kept])
        if not kept.any():
            del field.series[entity]
    return sorted(codes)


class _States:
    """Parses a state to its position. One that is too rare to have been sampled joins the field's."""

    def __init__(self, field: Field) -> None:
        self._field, self._choose = field, Choice(field.states)

    def __call__(self, raw: Any) -> float | None:
        try:
            state = self._choose(raw)
        except UnknownState:
            state = fold(str(raw))
            if len(self._field.states) >= MOST_STATES or state in self._field.states or not is_word(state):
                raise
            self._field.states += (state,)
            self._choose = Choice(self._field.states)
        return None if state is None else self._field.states.index(state)


def _parser(field: Field) -> Callable[[Any], float | None]:
    if field.type == "position":
        return lambda raw: None if is_missing(raw) else 0.0
    if field.type == "state":
        return _States(field)
    lowest = field.settings.get("missing_below", -math.inf)

    number = Number()

    def parse(raw: Any) -> float | None:
        if type(raw) is str and "censored" in field.settings and not as_number(raw):
            return None  # A bound is no number to fit to.
        value = number(raw.get("value") if type(raw) is dict else raw)
        return value if value is None or value >= lowest else None

    return parse
