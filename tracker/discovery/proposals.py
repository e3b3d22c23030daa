"""Groups streams by the route that can read them, and chooses the fields that it reads."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import combinations, pairwise
from typing import Any

from tracker.base.units import is_unit
from tracker.config.filters import TopicPattern
from tracker.discovery.announcements import Announcements, Hint
from tracker.discovery.clocks import TimeSource, find_clock, is_time
from tracker.discovery.formats import GPS, Format
from tracker.discovery.inventory import Field
from tracker.discovery.kinds import as_number, find_kind, find_limits, why_counted
from tracker.discovery.patterns import MOST_KINDS, alike, grouped
from tracker.discovery.payloads import Mark, Pick, Steps, conditions_of, follow, names_of, path_of
from tracker.discovery.streams import CONSECUTIVE, Stream
from tracker.discovery.vocabulary import (
    TWO_STATES,
    UNITS,
    VALUES,
    is_filler,
    is_measured,
    is_quantity,
    names_device,
    why_housekeeping,
)
from tracker.learning.screening.names import says

MOST_FIELDS = 100
"""Of one route."""
_JUDGED = 2_000
"""The values that a field's kind is judged by."""
_FEWEST_LINKS = 8
"""An object with so many figures of its link is a network's statistics."""
_EXHAUSTIVE = (("false", "true"), ("off", "on"), ("no", "yes"), ("0", "1"))
_COORDINATES = (("lat", "lon"), ("lat", "lng"), ("lat", "long"), ("latitude", "longitude"))


@dataclass(eq=False)
class ProposedField:
    """A field, before it has its name and its readings."""

    names: tuple[str, ...]
    field: Field
    read: dict[str, Any]
    """Input → source. The key of a number or a state is empty, until it has a name."""
    keys: dict[str, Any]
    """The keys that its route needs beside the group's."""
    open_ended: bool = False
    """Whether it is a state that may have words beside those heard."""

    def add_to_source(self, **keys: Any) -> None:
        source = self.read[""]
        self.read[""] = (source if isinstance(source, dict) else {"path": source}) | keys


@dataclass(eq=False)
class Group:
    """Streams that one route can read."""

    streams: list[Stream]
    route: dict[str, Any]
    """Without `model` and `read`."""
    clock: TimeSource = field(default_factory=lambda: TimeSource(None, ""))
    proposals: list[ProposedField] = field(default_factory=list)
    left_out: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Reason → names."""

    @property
    def format(self) -> Format:
        return self.streams[0].format

    @property
    def topics(self) -> list[str]:
        return list(dict.fromkeys(it.topic for it in self.streams))

    def route_for(self, proposal: ProposedField) -> dict[str, Any]:
        when = self.route.get("when", {}) | proposal.keys.get("when", {})
        return self.route | proposal.keys | ({"when": when} if when else {})


def find_groups(streams: Iterable[Stream]) -> Iterator[Group]:
    """One for each type of device on each pattern."""
    for same in grouped(streams, lambda it: (it.format, it.pattern, it.each)).values():
        # A gateway from which only one device was heard is read as those are that have several.
        used = {tuple(it.ids) for it in same if it.ids}
        for stream in same:
            for keys in used if not stream.ids else ():
                if all(_always(stream, key) for key in keys):
                    stream.ids = {key: stream.values[key][0] for key in keys}
        for own in grouped(same, lambda it: tuple(it.ids)).values():
            for kind, when in _told_apart(alike(own)):
                yield Group(kind, _route(kind[0], when))


def _told_apart(kinds: list[list[Stream]]) -> Iterator[tuple[list[Stream], dict[str, Any]]]:
    """Types of device on one pattern, each with the conditions that keep its route from the others' fields.

    Those that share a field, and that no key tells apart, become one.
    """
    kinds = [*kinds[: MOST_KINDS // 4], [it for kind in kinds[MOST_KINDS // 4 :] for it in kind]]
    kinds = [kind for kind in kinds if kind]
    while True:
        ever = [frozenset[Steps]().union(*(it.signature for it in kind)) for kind in kinds]
        always = [
            {key for key in own if Pick not in map(type, key) and all(_always(it, key) for it in kind)}
            for own, kind in zip(ever, kinds, strict=True)
        ]
        when: list[dict[str, Any]] = [{} for _ in kinds]
        for one, other in combinations(range(len(kinds)), 2):
            if not ever[one] & ever[other]:
                continue
            has, lacks = (one, other) if always[one] - ever[other] else (other, one)
            if not (keys := always[has] - ever[lacks] - {()}):
                kinds[one] += kinds.pop(other)
                break
            key = min(map(path_of, keys), key=lambda it: (it not in when[has], not is_quantity(it), it))
            when[has][key], when[lacks][key] = {"not": None}, None
        else:
            return zip(kinds, when, strict=True)


def _always(stream: Stream, key: Steps) -> bool:
    return len(stream.values.get(key, ())) == len(stream.rows)


def _route(stream: Stream, when: dict[str, Any]) -> dict[str, Any]:
    route: dict[str, Any] = {"topic": stream.pattern}
    names = TopicPattern(stream.pattern).names
    # In quotes, a key is not taken for the topic's placeholder of the same name.
    paths = [f'"{path}"' if path in (*names, "entity") else path for path in map(path_of, stream.ids)]
    parts = [f"{{{name}}}" for name in (*names, *paths)]
    if parts != ["{entity}"]:
        levels = [it for it in stream.family.split("/") if it != "+" and not is_filler(it)]
        # A slash is in no level, so no two devices can come to share an id.
        route["entity"] = "/".join(parts) or (levels[-1] if levels else "device")
    if stream.each is not None:
        route["each"] = path_of(stream.each)
    route |= stream.format.route
    if when := {**route.get("when", {}), **{path_of(key): {"not": None} for key in stream.ids}, **when}:
        route["when"] = when
    return route


def propose(group: Group, announced: Announcements) -> None:
    """Fills in the group's clock, its proposals and what it leaves out."""
    streams, format = group.streams, group.format
    group.clock, clocks = find_clock(streams)
    if group.clock.time and not (isinstance(group.clock.time, str) and "format" in format.route):
        group.route["time"] = group.clock.time
    for known in format.known:
        model, settings = known.model and dict(known.model), dict(known.settings)
        own = Field("", "position" if model else "number", unit=known.unit, settings=settings, model=model)  # type: ignore[arg-type]
        read = dict(known.read) if model else {"": known.read[known.name]}
        group.proposals.append(
            ProposedField((known.name,), own, read, {"when": dict(known.when)} if known.when else {})
        )
    if format.within != ((),):
        inside = {steps[0] for steps in format.within}
        text = repr([known.read for known in format.known]) + repr(group.route)
        keys = {key: None for _, it in streams[0].sample[:CONSECUTIVE] if isinstance(it, dict) for key in it}
        if rest := [key for key in keys if key not in inside and key not in text]:
            group.left_out["the format's other keys"] = rest
    values: dict[Steps, list[Any]] = defaultdict(list)
    for stream in streams:
        for steps, own_values in stream.values.items():
            if Mark.ROOT not in steps and steps not in stream.ids:
                values[steps] += own_values
    used, context = _positions(group, values), _context(values)
    for steps, own_values in values.items():
        names = (*streams[0].prefix, *names_of(steps))
        hints = [hint for it in streams if (hint := announced.hints.get(it.topic, {}).get(steps))]
        if steps in used or (format.pairing and steps[-1] not in VALUES):
            continue
        if steps in clocks or is_time(steps or names, own_values):
            reason: str | None = "" if f"'{path_of(steps)}'" in repr([group.clock.time]) else "a time"
        else:
            reason = _why_not(group, steps, names, hints, values, context) or _propose(
                group, steps, names, values, hints
            )
        if reason:
            group.left_out[reason].append(".".join(names) or "the payload")
    sent = {steps: None for it in streams for _, record in it.rows[:CONSECUTIVE] for steps in record}
    for steps in sent if group.proposals else ():
        if steps and Mark.ROOT not in steps and not any(steps in it.values for it in streams):
            group.left_out["always empty"].append(".".join(names_of(steps)))


def _context(values: Iterable[Steps]) -> dict[Steps, str]:
    """For some objects, what their keys are that do not name a quantity, going by the others."""
    context = {}
    for parent, paths in grouped(filter(None, values), lambda it: it[:-1]).items():
        links = sum(why_housekeeping((str(it[-1]),)) == "link quality" for it in paths)
        if links >= max(_FEWEST_LINKS, len(paths) / 3):
            context[parent] = "link quality"
        if parent and isinstance(pick := parent[-1], Pick) and not pick.listed:
            context[parent[:-1]] = "about a named value"
    return context


def _why_not(
    group: Group,
    steps: Steps,
    names: tuple[str, ...],
    hints: list[Hint],
    values: dict[Steps, list[Any]],
    context: dict[Steps, str],
) -> str | None:
    format = group.format
    if reason := why_housekeeping(names):
        return reason
    if hints and all(hint.chore for hint in hints):
        return hints[0].chore
    if format.is_chore(names):
        return f"{format.title}'s housekeeping"
    if format.name == "zigbee" and names == ("voltage",) and (as_number(values[steps][0]) or [0])[0] > 1000:
        return f"{format.title}'s housekeeping"  # A battery's millivolts.
    if names and names_device(names[-1]) and not as_number(values[steps][0]):
        return "an identifier"
    if steps and not hints and steps[:-1] in context and not is_measured(str(steps[-1])):
        return context[steps[:-1]]
    if len(group.proposals) >= MOST_FIELDS:
        return f"past the limit of {MOST_FIELDS} fields"
    runs = [
        [(at, it[steps]) for at, it in own.rows[:CONSECUTIVE] if steps in it] for own in group.streams[:20]
    ]
    return None if hints or format.pairing else why_counted(names[-1] if names else "", runs)


def _propose(
    group: Group, steps: Steps, names: tuple[str, ...], values: dict[Steps, list[Any]], hints: list[Hint]
) -> str | None:
    """Adds a proposal, or says why not."""
    hint = hints[0] if hints else Hint(None, None, 1.0, None, ())
    if hint.name and not (names and len(names[-1]) > 2 and not all(map(is_filler, names))):
        names = (*names, hint.name)
    judged = values[steps]
    if type(judged[0]) is not str or as_number(judged[0]):
        judged = judged[:: 1 + len(judged) // _JUDGED]
    name = next((it for it in reversed(names) if not is_filler(it) and not it.isdigit()), "")
    kind = find_kind(name, judged, hint.states)
    if isinstance(kind, str):
        return kind
    if kind.type == "state" and not hint.states and kind.states not in (*TWO_STATES, ("0", "1")):
        runs = [it.values[steps] for it in group.streams if steps in it.values]
        if all(run.count(run[0]) == len(run) for run in runs):
            return "text that never changed"
    own = Field(
        "", kind.type, unit=kind.unit, states=kind.states, reports_changes=group.format.reports_changes
    )
    source: dict[str, Any] = {"path": path_of(steps)}
    keys: dict[str, Any] = {}
    when = conditions_of(steps)
    if kind.type == "number":
        unit, place = _unit(group.format, steps, names, values)
        if len({(it.unit, it.scale) for it in hints}) == 1 and hint.unit and not place:
            unit = hint.unit
            source |= {"scale": hint.scale} if hint.scale != 1 else {}
        own.unit = own.unit or unit
        own.settings |= {} if "scale" in source else find_limits(values[steps])
        if place and not kind.unit and group.format.name != "senml":  # Those tell their own.
            source["unit"] = {"path": path_of(place), "default": unit}
    if "retract" in group.format.route:
        # Under an id, a message with no value would withdraw a reading, so the others must not be taken.
        keys["when"] = conditions_of(steps) or {path_of((*steps[:2], "code")): {"not": None}}
        named = all(follow(payload, ("id",)) for _, payload in group.streams[0].sample)
        keys["id" if named else "retract"] = "{id}" if named else {}
        source["comparator"] = path_of((*steps[:-1], "comparator"))
        when = {key: it for key, it in when.items() if key not in keys["when"]}
        own.settings["lateness"] = "1d"
    source |= {"when": when} if when else {}
    # A door that is `open` may later be `opening`, and a mode that is `off` may be `heat`.
    open_ended = not (hint.states or kind.states in _EXHAUSTIVE) or (
        type(judged[0]) is str and says(name, {"mode", "status"})
    )
    read = {"": source if len(source) > 1 else source["path"]}
    group.proposals.append(ProposedField(names, own, read, keys, kind.type == "state" and open_ended))
    return None


def _unit(
    format: Format, steps: Steps, names: tuple[str, ...], values: dict[Steps, list[Any]]
) -> tuple[str | None, Steps | None]:
    """The commonest unit, and where the payloads state it."""
    places: list[Steps] = []
    if steps and steps[-1] in VALUES:
        places = [(*steps[:-1], key) for key in (*UNITS, "code")]
    elif steps and isinstance(key := steps[-1], str):
        places = [(*steps[:-1], key + end) for end in ("_unit", "Unit", "_units")]
    for pattern, unit in format.units.items():
        if re.search(pattern, ".".join(names)):
            if isinstance(unit, str):
                return unit, None
            places.append(unit)
    for place in places:
        if stated := Counter(it for it in values.get(place, ()) if isinstance(it, str)):
            unit = stated.most_common(1)[0][0]
            if place[-1] != "code" or format.pairing or is_unit(unit):
                return unit, place
    return None, None


def _positions(group: Group, values: dict[Steps, list[Any]]) -> set[Steps]:
    """Proposes a position for each latitude beside a longitude, and gives the paths that those take."""
    used: set[Steps] = set()
    beside = grouped((it for it in values if it and isinstance(it[-1], str)), lambda it: it[:-1])
    for parent, paths in beside.items():
        keys = {str(it[-1]).casefold(): it for it in paths}
        for pair in (pair for pair in _COORDINATES if keys.keys() >= set(pair)):
            parts = {"lat": keys[pair[0]], "lon": keys[pair[1]]}
            if not all(0 <= abs((as_number(values[it][0]) or [-1e9])[0]) <= 180 for it in parts.values()):
                continue
            used |= {*parts.values()}
            runs = [own for it in group.streams if (own := it.values.get(parts["lat"]))]
            still = max(map(len, runs)) > 2 and all(own.count(own[0]) == len(own) for own in runs)
            if still and not _in_succession(group.streams, parts["lat"]):
                group.left_out["a place that never changed"] += [
                    ".".join(names_of(it)) for it in parts.values()
                ]
                continue
            if accuracy := keys.get("accuracy") or keys.get("acc"):
                # `acc` may be an acceleration, which unlike an accuracy is often zero or less.
                positive = all((as_number(it) or [0])[0] > 0 for it in values[accuracy])
                parts |= {"accuracy": accuracy} if positive or "accuracy" in keys else {}
            used |= {*parts.values()}
            spelled = ", ".join(f"{part}: {path_of(it, dotted=False)}" for part, it in parts.items())
            own_field = Field("", "position", model=GPS)
            read = {"gps": f"{{{spelled}}}"}
            keys_ = {"when": {path_of(parts["lat"]): {"not": None}}}
            group.proposals.append(ProposedField((*names_of(parent), "position"), own_field, read, keys_))
    return used


def _in_succession(streams: list[Stream], place: Steps) -> bool:
    """Whether each place was heard only after the last, as from a vehicle whose topic changes as it goes."""
    heard: dict[str, list[float]] = defaultdict(list)
    for at, record in (row for stream in streams for row in stream.rows):
        if at is not None and record.get(place) is not None:
            heard[repr(record[place])].append(at)
    spans = sorted((min(own), max(own)) for own in heard.values() if len(own) > 1)
    return len(spans) > 1 and all(before[1] < after[0] for before, after in pairwise(spans))
