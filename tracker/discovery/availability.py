"""Finds the topics on which devices say whether they are online, and gives them to the routes."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from tracker.config.filters import TopicPattern
from tracker.config.routes.fields import spelling
from tracker.discovery.announcements import Announcements
from tracker.discovery.patterns import literal
from tracker.discovery.proposals import Group
from tracker.discovery.streams import TopicSample

MOST_SKIPPED = 12
"""Of the topics that look like an availability topic and say something else."""

_WORDS = {"online", "offline", "connectionbroken", "connection_broken", "hibernating"}
_NAMES = re.compile(r"(?i)(?:.*/)?(?:online|connected|availability|available|lwt|will|connection)")


def liveness(topic: str, sample: TopicSample, announced: Announcements) -> list[str] | None:
    """What was said on the topic, if it is one of these."""
    said = [_word(payload) for _, payload in sample]
    own = {spelling(word): meaning for word, meaning in announced.words.get(topic, {}).items()}
    words = [own.get(word, word) for word in said]
    known = _WORDS
    if _NAMES.fullmatch(topic) or topic in announced.words:
        known = known | {"true", "false", "1", "0", "on", "off", "connected", "disconnected"}
    return words if words and known.issuperset(words) else None


def _word(payload: Any) -> str:
    if isinstance(payload, dict):
        # A state beside readings is one of them.
        alone = payload.get("state") if len(payload) == 1 else None
        payload = payload.get("connectionState", alone)
    return spelling(payload)


@dataclass
class Liveness:
    """The availability topics, and what was said on each."""

    announced: Announcements
    topics: Collection[str]
    """All that were heard."""
    said: dict[str, list[str]] = field(default_factory=dict)
    used: set[str] = field(default_factory=set)
    _matches: dict[str, dict[str, tuple[str, ...]]] = field(default_factory=dict)

    def matching(self, text: str) -> dict[str, tuple[str, ...]]:
        """The topics of any kind that a pattern matches, with the levels that fill it."""
        if text not in self._matches:
            match = TopicPattern(text).match
            self._matches[text] = {topic: found.groups() for topic in self.topics if (found := match(topic))}
        return self._matches[text]


def add_availability(group: Group, live: Liveness, members: set[str]) -> dict[str, Any]:
    """The keys that a route gains, for a field that the devices on the topics `members` have."""
    first = group.streams[0]
    pattern = TopicPattern(first.pattern)
    names = ".".join(name for it in group.proposals for name in it.names)
    if first.ids or "entity" in first.format.route or not re.search(first.format.awake, names):
        return {}
    devices = {tuple(match.groups()) for topic in members if (match := pattern.match(topic))}
    for text in _candidates(group, live.said, live.announced):
        heard = live.matching(text)
        own = [topic for topic, device in heard.items() if device in devices and topic in live.said]
        if not own or TopicPattern(text).names != pattern.names:
            continue
        # One that goes offline after each few readings only sleeps.
        farewells = max(
            sum(word not in ("online", "true", "1", "on") for word in live.said[it]) for it in own
        )
        if farewells >= 2 and 5 * farewells > max(len(it.rows) for it in group.streams):
            return {}
        words = _own_words(live, own[0])
        fitting = {it for it in heard if it in live.said and _own_words(live, it).keys() <= words.keys()}
        others = [literal(it) for it in sorted(heard.keys() - {*own, *fitting, "beliefs/status"})]
        # A reading on such a topic would be taken for a word about the device.
        if len(others) > MOST_SKIPPED or not members.isdisjoint(heard):
            return {}
        live.used.update(own)
        keys: dict[str, Any] = {
            "availability": {"topic": text, "shared": True} | ({"map": words} if words else {})
        }
        return keys | ({"skip": [*group.route.get("skip", ()), *others]} if others else {})
    return {}


def _own_words(live: Liveness, topic: str) -> dict[str, str]:
    return {key: it for key, it in live.announced.words.get(topic, {}).items() if spelling(key) != it}


def _candidates(group: Group, live: Mapping[str, list[str]], announced: Announcements) -> list[str]:
    """Patterns: that of the announced topic, and those one level below the device's own."""
    first, found = group.streams[0], []
    match = TopicPattern(first.pattern).match(first.topic)
    if match and (topic := announced.availability.get(first.topic)) in live:
        text = f"/{literal(topic or '')}/"
        for value, placeholder in zip(match.groups(), re.findall(r"\{.*?\}", first.pattern), strict=True):
            text = text.replace(f"/{value}/", f"/{placeholder}/", 1)
        found.append(text[1:-1])
    if "+" not in first.family.split("/"):
        below = TopicPattern(f"{first.family}/+").match
        lasts = {it.rpartition("/")[2] for it in live if below(it)}
        found += sorted(
            {f"{first.family}/{name}" for name in lasts if _NAMES.fullmatch(name) or name == "status"}
        )
    return found
