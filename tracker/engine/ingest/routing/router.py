"""Finds the routes of a topic, and hands what they make of a message to the models."""

import zlib
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from tracker.config.topics import filter_pattern
from tracker.engine.config import Config
from tracker.engine.handlers import Handlers
from tracker.engine.ingest.readings import NOTES, Notes
from tracker.engine.ingest.routing.misses import Misses
from tracker.engine.ingest.routing.translation import Translation, Translator
from tracker.engine.ingest.topic_cache import TopicCache
from tracker.engine.messages import Message, Rejected, about
from tracker.engine.partition.ownership import Partition
from tracker.engine.runtime import ModelRuntime

MAX_REMEMBERED = 1024
"""The latest values that an entity keeps, one for each topic and input, to recognise repeats."""

Match = tuple[Translator, Callable[[Translation], None]]


class Router:
    """All the `routes` of a config."""

    def __init__(
        self,
        config: Config,
        runtimes: Mapping[str, ModelRuntime],
        handlers: Mapping[str, Handlers],
        partition: Partition | None,
        misses: Misses | None,
    ) -> None:
        self._runtimes, self._handlers, self._partition = runtimes, handlers, partition
        most = config.limits.list_length
        self._misses = misses
        self._translators = [
            Translator(i, route, most, misses, config.models[route.model].units)
            for i, route in enumerate(config.routes)
        ]
        self._own = [filter_pattern(each) for each in config.own_filters]
        self.matches = TopicCache(self._find).__getitem__
        self.ignored = 0
        """Messages on a route's topic in which there was nothing to read."""

    def is_own(self, topic: str) -> bool:
        return any(pattern.fullmatch(topic) for pattern in self._own)

    def models(self, topic: str) -> list[str]:
        return [translator.route.model for translator, _ in self.matches(topic)]

    def translate(self, message: Message) -> Translation:
        result = Translation(message)
        for translator, translate in self.matches(message.topic):
            try:
                translate(result)
            except (Rejected, ValueError) as error:
                result.refuse(translator.name, error)
            if result.rejections:
                about(translator.route.model, translator.kind_on(message.topic), result.rejections)
        return result

    def handle(self, message: Message) -> list[Rejected]:
        """What one model or entity refuses does not keep the message from the others."""
        result = self.translate(message)
        first = next(iter(result.payloads), None)
        if len(result.payloads) > 1:
            self._afford(result)
        rejections = result.rejections
        self.ignored += not (result.payloads or rejections)
        if self._partition and first:
            # Every partition finds the same faults in the message, so that of the first payload reports them.
            if not self._partition.holds(first[2]):
                rejections = []
            result.payloads = {
                key: items for key, items in result.payloads.items() if self._partition.holds(key[2])
            }
        for (model, kind, name), items in result.payloads.items():
            handler = self._handlers[model].by_kind[kind]
            cached = kind == "entities" and result.cached
            latest = self._drop_repeats(model, name, items, result) if cached else None
            try:
                for payload in items if kind == "availability" or len(items) == 1 else [items]:
                    if refused := handler(name, payload, message.at, message.retain):
                        rejections += about(model, kind, refused)
            except Rejected as rejection:
                rejections += about(model, kind, [rejection])
                continue
            stored = all(each.cause == "bad_value" for each in refused)
            if latest and stored and (entity := self._runtimes[model].entities.get(name)):
                entity.routed = dict(list(latest.items())[-MAX_REMEMBERED:])
                self._runtimes[model].keep(entity)
        return rejections

    def _afford(self, result: Translation) -> None:
        """Takes out the readings of a model that cannot afford those of all its entities together."""
        counts: Counter[str] = Counter()
        for (model, kind, _), items in result.payloads.items():
            counts[model] += len(items) if kind in ("entities", "devices") else 0
        for model, count in counts.items():
            try:
                if count > 1:
                    self._runtimes[model].budget.afford_steps(count)
            except Rejected as rejection:
                result.refuse(model, rejection)
                result.payloads = {key: items for key, items in result.payloads.items() if key[0] != model}

    def _drop_repeats(
        self, model: str, name: str, readings: list[dict[Any, Any]], result: Translation
    ) -> dict[str, int]:
        """Marks unchanged samples, and returns digests of the latest. Other kinds do not count repeats."""
        runtime = self._runtimes[model]
        entity = runtime.entities.get(name)
        latest = dict(entity.routed or {}) if entity else {}
        for reading in readings:
            for source in [key for key in reading if (model, key) in result.cached]:
                if runtime.estimator.inputs[source].config.kind == "sample":
                    key = f"{source}@{result.message.topic}"
                    digest = zlib.crc32(repr(reading[source]).encode())
                    if latest.pop(key, None) == digest:
                        with suppress(ValueError):  # A bad value stays, to be refused again.
                            if (
                                value := runtime.estimator.input_parsers[source](reading[source])
                            ) is not None:
                                reading.setdefault(NOTES, Notes()).repeats[source] = value
                                del reading[source]
                    latest[key] = digest
        return latest

    def _find(self, topic: str) -> tuple[Match, ...]:
        if self.is_own(topic):
            return ()
        if self._misses:
            self._misses.note_topic(topic)
        found: list[Match] = []
        for translator in self._translators:
            route = translator.route
            if route.availability and (match := route.availability.topic.match(topic)):
                if not any(pattern.match(topic) for pattern in route.skip):
                    found.append((translator, partial(translator.availability, match.groupdict())))
            elif (match := route.topic.match(topic)) and not translator.skips(topic):
                found.append((translator, partial(translator.readings, match.groupdict())))
                if translator.watch:
                    translator.watch.heard = True
        return tuple(found)
