"""Notices the paths and topics of routes that match nothing, and finds what they may have meant.

A key may well be absent from some messages or devices, so one match clears a path for good.
"""

import json
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from itertools import islice
from typing import Any

from tracker.base.times import HOUR
from tracker.config.routes.fields import Conditions, unmet
from tracker.config.routes.paths import ABSENT, Path, Scope, is_plain_key
from tracker.config.routes.route import Route
from tracker.engine.messages import Message
from tracker.errors import excerpt

FEWEST = 10
"""The messages that a path must have missed before a running service speaks of it."""
PATIENCE = 25 * HOUR
"""It waits so long too unless the path looks misspelt, since a device may report only once a day."""
MISSPELT = 0.8
"""The likeness, from 0 to 1, of a key that was probably meant."""
MOST_SAMPLES = 64
MOST_KEYS = 500
MOST_TOPICS = 2000
LONGEST_NAME = 200


@dataclass
class _Watched:
    """A path that has yet to match, and the keys that were there instead."""

    key: str
    """Its place in the route, such as `read.temperature`."""
    path: Path
    optional: bool = False
    """Its absence is ordinary, so it is only told of if it looks misspelt."""
    when: Conditions = field(default_factory=dict)
    misses: int = 0
    since: float | None = None
    last: Message | None = None
    sampled: set[str] = field(default_factory=set)
    """The topics from which keys were taken."""
    keys: dict[str, None] = field(default_factory=dict)
    told: bool = False


class RouteWatch:
    """One route's paths, by the stage of a translation that reaches them. A stage empties as they match."""

    def __init__(self, name: str, route: Route, owner: "Misses") -> None:
        self.name, self.route, self._owner = name, route, owner
        self.heard = False
        self.each = [_Watched("each", route.each)] if route.each else []
        self.when = list(_conditions("when", route.when))
        self.time = [_Watched("time", route.time.path)] if route.time and not route.implies_time else []
        self.values: list[_Watched] = []
        for section, sources in (("read", route.read), ("label", route.label)):
            for target, source in sources.items():
                key = f"{section}.{target}"
                self.values += _conditions(f"{key}.when", source.when)
                self.values.append(_Watched(key, source.path, target in route.actions, source.when))

    def look(self, stage: list[_Watched], scope: Scope, message: Message) -> None:
        for watched in tuple(stage):
            try:
                if watched.when and unmet(watched.when, scope):
                    continue
                found = watched.path.matches(scope)
            except ValueError:  # The translation refuses it, and says why.
                continue
            if found:
                stage.remove(watched)
            else:
                self._miss(watched, scope, message)

    def describe(self) -> Iterator[str]:
        for watched in (*self.each, *self.when, *self.values, *self.time):
            nearest, misspelt = self._nearest(watched)
            if watched.misses and (misspelt or not watched.optional):
                yield self._words(watched, nearest)

    def _miss(self, watched: _Watched, scope: Scope, message: Message) -> None:
        first_item, watched.last = message is not watched.last, message
        watched.misses += first_item
        if watched.since is None:
            watched.since = message.at
        new_topic = len(watched.sampled) < MOST_SAMPLES and message.topic not in watched.sampled
        if (new_topic or watched.misses <= FEWEST) and len(watched.keys) < MOST_KEYS:
            watched.sampled.add(message.topic)
            root, prefix = (scope.payload, "$.") if watched.path.from_payload else (scope.item, "")
            watched.keys |= dict.fromkeys(islice(_keys(root, prefix), MOST_KEYS))
        if watched.told or watched.misses < FEWEST or not first_item:
            return
        waited = (message.at or 0.0) - (watched.since or 0.0) >= PATIENCE and not watched.optional
        if waited or watched.misses == FEWEST:
            nearest, misspelt = self._nearest(watched)
            if waited or misspelt:
                watched.told = True
                self._owner.news.append((f"{self.name}.{watched.key}", self._words(watched, nearest)))

    def _nearest(self, watched: _Watched) -> tuple[str | None, bool]:
        """The key most like the path, and whether it is so alike that it was probably meant."""
        text, keys = watched.path.text, watched.keys.keys() - {watched.path.text}
        # A key that some route reads is a neighbour, such as power_l2 beside power_l1.
        spare = keys - self._owner.read
        if not (nearest := max(sorted(spare or keys), key=lambda key: _score(text, key), default=None)):
            return None, False
        return nearest, nearest in spare and _is_misspelling(text, nearest)

    def _words(self, watched: _Watched, nearest: str | None) -> str:
        where = "the message" if watched.misses == 1 else f"{watched.misses:,} messages"
        if nearest is None:
            hint = "there are no keys, and $ is the whole payload"
        elif nearest.startswith("[") and not self.route.each:
            hint = f"the nearest key is {excerpt(nearest, LONGEST_NAME)}, and a list needs 'each: $'"
        else:
            hint = f"the nearest key is {excerpt(nearest, LONGEST_NAME)}"
        path = excerpt(watched.path.text, LONGEST_NAME)
        return f"{self.name}.{watched.key}: {path} matches nothing in {where}; {hint}"


class Misses:
    """Watches the routes of all the engines that are given it, and outlasts a reload of their config."""

    def __init__(self) -> None:
        self._watches: dict[tuple[str, ...], RouteWatch] = {}
        self.read: set[str] = set()
        """Every route's paths."""
        self._topics: set[str] = set()
        self.news: deque[tuple[str, str]] = deque(maxlen=1000)
        """For a running service to take: each path's place in the config, and what to say. Once each."""

    def watch(self, name: str, route: Route) -> RouteWatch:
        paths = [path.text for path in route.paths()]
        self.read.update(paths)
        key = (name, route.topic.text, *paths)
        if key not in self._watches:
            self._watches[key] = RouteWatch(name, route, self)
        return self._watches[key]

    def note_topic(self, topic: str) -> None:
        if len(self._topics) < MOST_TOPICS:
            self._topics.add(topic[:LONGEST_NAME])

    def paths(self) -> list[str]:
        """A line for each path that was tried, and never matched."""
        return [line for watch in self._watches.values() for line in watch.describe()]

    def topics(self) -> list[str]:
        """A line for each route that had no message, if there were any on devices' topics."""
        return [
            f"{watch.name}.topic: {watch.route.topic.text!r} matches no message; "
            f"the nearest topic is {nearest_topic([watch.route], self._topics)[1]!r}"
            for watch in self._watches.values()
            if self._topics and not watch.heard
        ]


def nearest_topic(routes: Sequence[Route], topics: Collection[str]) -> tuple[Route, str]:
    """The route and the topic that are most alike."""

    def likeness(pair: tuple[Route, str]) -> float:
        wanted, levels = pair[0].topic.text.split("/"), pair[1].split("/")
        # What fills a placeholder says nothing either way.
        free = {index for index, level in enumerate(wanted) if level in "+#" or level.startswith("{")}
        a, b = ("/".join(it for at, it in enumerate(each) if at not in free) for each in (wanted, levels))
        return _likeness(a, b)

    return max(((route, topic) for route in routes for topic in sorted(topics)), key=likeness)


def _conditions(key: str, conditions: Conditions) -> Iterable[_Watched]:
    return (_Watched(key, path, check.passes(ABSENT)) for path, check in conditions.items())


def _keys(root: Any, prefix: str) -> Iterator[str]:
    """The paths into a payload, the shortest first. A list's first item stands for all."""
    queue = deque([(prefix, root)])
    while queue:
        path, value = queue.popleft()
        if isinstance(value, dict):
            start = path if path == prefix else path + "."
            steps = [
                (start + (key if is_plain_key(key) else json.dumps(key, ensure_ascii=False)), item)
                for key, item in islice(value.items(), MOST_KEYS)
                if len(key) < LONGEST_NAME
            ]
        else:
            steps = [(path.removesuffix(".") + "[0]", value[0])] if isinstance(value, list) and value else []
        queue += steps
        yield from (step for step, _ in steps)


def _likeness(first: str, second: str) -> float:
    return SequenceMatcher(None, first[:LONGEST_NAME].casefold(), second[:LONGEST_NAME].casefold()).ratio()


def _score(path: str, key: str) -> float:
    """The last steps count as much as the whole, since a path is often right but for its depth."""
    return _likeness(path, key) + _likeness(path.rpartition(".")[2], key.rpartition(".")[2])


def _is_misspelling(path: str, key: str) -> bool:
    """Whether the steps that differ are alike, and not only in their numbers, as two channels would be."""
    ours, theirs = path.split("."), key.split(".")
    if len(ours) != len(theirs):
        return _likeness(ours[-1], theirs[-1]) == 1
    numbered = [step.translate(dict.fromkeys(range(ord("0"), ord("9") + 1))) for step in (path, key)]
    alike = all(_likeness(a, b) >= MISSPELT for a, b in zip(ours, theirs, strict=True))
    return alike and numbered[0] != numbered[1]
