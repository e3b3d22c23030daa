"""The engine: routes each message to its model, and reports what it refuses."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from tracker.calibration import History
from tracker.config.filters import cover
from tracker.config.topics import INBOUND, Inbound, Topics, filter_pattern, is_publishable
from tracker.engine.config import Config
from tracker.engine.handlers import Handler, Handlers
from tracker.engine.handlers.retained import SURVEYS, handle_survey
from tracker.engine.ingest.chains import chained_reading, find_chains
from tracker.engine.ingest.readings import parse_json
from tracker.engine.ingest.routing.router import Router
from tracker.engine.ingest.topic_cache import TopicCache
from tracker.engine.messages import Event, Lane, Message, Rejected
from tracker.engine.observers import NO_OBSERVERS, Observers
from tracker.engine.partition.channel import PREFIX
from tracker.engine.partition.forwards import Timed
from tracker.engine.partition.lanes import heavy_models
from tracker.engine.partition.ownership import Partition
from tracker.engine.runtime import ModelRuntime
from tracker.errors import TrackerError, suggest

log = logging.getLogger(__name__)

EXCERPT_LENGTH = 200


class Engine:
    """Tracks every model of a config. The same calls in the same order always give the same events."""

    def __init__(
        self,
        config: Config,
        history: Callable[[str], History] = lambda model: History(),
        partition: Partition | None = None,
        observers: Observers = NO_OBSERVERS,
    ) -> None:
        self.config = config
        self.partition = partition
        """Set if this is one partition of several; see `tracker.engine.partition.dispatcher`."""
        self.heavy = heavy_models(config)
        """The models whose messages and timers may be handled apart from all others', with `steps`."""
        self._lanes = Lane(), Lane()
        self._timers, self.heavy_timers = (lane.timers for lane in self._lanes)
        self._chains = find_chains(config.models)
        self.runtimes: dict[str, ModelRuntime] = {}
        for name in config.models:
            lane = self._lanes[name in self.heavy]
            fed = [partial(self._feed, source, model) for source, model in self._chains if source == name]
            self.runtimes[name] = ModelRuntime(name, config, lane, history(name), partition, fed, observers)
        self.rejections: Counter[str] = Counter()
        """Refused messages and readings, by cause."""
        self.unrouted = 0
        """Messages on topics that no model reads."""
        self._handlers = {name: Handlers(runtime) for name, runtime in self.runtimes.items()}
        self.router = Router(config, self.runtimes, self._handlers, partition)
        topics, inbound = config.topics, [(kind, name) for name in config.models for kind in INBOUND]
        self._patterns = [(topics.pattern(kind, name), kind, name) for kind, name in inbound]
        self._filters = [topics.filter(kind, name) for kind, name in inbound]
        self._filters += [each for route in config.routes for each in route.filters]
        self._forwarded = {PREFIX + name: name for name in config.models if partition}
        self._route = TopicCache(self._find_route).__getitem__

    @property
    def subscriptions(self) -> list[str]:
        """No topic matches two of them, so a broker sends each message once."""
        return cover(self._filters)

    def runtime(self, model: str) -> ModelRuntime:
        if model not in self.runtimes:
            raise TrackerError(f"unknown model {model!r}; {suggest(model, self.runtimes)}")
        return self.runtimes[model]

    def warm_up(self) -> None:
        """Compiles the kernels, so that no reading waits for that."""
        for number, (name, estimator) in enumerate(self.config.models.items(), 1):
            log.info("preparing model %d of %d, %s", number, len(self.config.models), name)
            estimator.warm_up()

    def handle(self, message: Message) -> list[Event]:
        """The events that a message causes, after those of any timer that was due at its arrival."""
        events, heavy = self._catch_up(message.at), self.is_heavy(message.topic)
        if self.partition:
            return [*events, *chain(*self.steps([message], None, heavy=heavy))]
        return events + self._take(message, self._lanes[heavy])

    def read(self, model: str, entity: str, payload: Any, at: float | None = None) -> list[Event]:
        """`handle` for a reading, or a list of them, that is already Python data."""
        return self._deliver("sensors", model, entity, payload, at)

    def label(self, model: str, entity: str, payload: Any, at: float | None = None) -> list[Event]:
        """`handle` for a label, or a list of them, that is already Python data."""
        return self._deliver("labels", model, entity, payload, at)

    def command(self, model: str, entity: str, payload: Any, at: float | None = None) -> list[Event]:
        """`handle` for a command that is already Python data."""
        return self._deliver("commands", model, entity, payload, at)

    @property
    def next_due(self) -> float:
        """`tick` does nothing before this arrival time."""
        return min(self._timers.next, self.heavy_timers.next)

    def tick(self, now: float) -> list[Event]:
        """Fires the timers that are due. Refreshes that were slept through merge into one."""
        return [event for lane in self._lanes for events in self._fire(lane, now) for event in events]

    def wait_until(self, now: float) -> Iterator[Event]:
        """Lets time pass as a running service would, firing each timer as it falls due."""
        while (due := self.next_due) <= now:
            yield from self.tick(due)

    def flush(self) -> Iterator[Event]:
        """Publishes every posterior that is being held back."""
        for runtime in self.runtimes.values():
            for entity in runtime.entities.values():
                runtime.release(entity, None)
            yield from runtime.lane.take()

    def require_no_failure(self) -> None:
        """Raises if a model, or the tracker itself, has met a programming error."""
        failed = [name for name, runtime in self.runtimes.items() if runtime.counts["errors"]]
        if failed or self.rejections["internal"]:
            who = f"the model {', '.join(failed)}" if failed else "the tracker"
            raise TrackerError(f"{who} failed with a programming error, so these results cannot be trusted")

    def is_heavy(self, topic: str) -> bool:
        return not self.heavy.isdisjoint(self._models(topic)) if self.heavy else False

    def addressee(self, topic: str) -> tuple[Inbound, str] | None:
        """The kind and id of one of the tracker's own inbound topics."""
        route = self._route(topic)
        return route and (route[2], route[1])

    def take_forwards(self, *, heavy: bool | None = None) -> list[tuple[int, Message]]:
        """What other partitions must be given, in this order and each with its destination.

        With `heavy`, only from the heavy or the light models.
        """
        runtimes = (each for name, each in self.runtimes.items() if heavy in (None, name in self.heavy))
        return [forward for runtime in runtimes for forward in runtime.channel.take()]

    def steps(
        self, messages: Iterable[Message], tick: float | None, *, heavy: bool = False
    ) -> Iterator[list[Event]]:
        """`handle` and then `tick` for the light or the heavy models alone, a message or timer at a time.

        The messages must all be of that kind, and nothing else may change those models until this ends.
        """
        lane = self._lanes[heavy]
        for message in messages:
            if self.partition and message.topic.startswith(PREFIX):
                yield from self._receive(message, lane)
                continue
            if message.at is not None and message.at >= lane.timers.next:
                yield from self._fire(lane, message.at)
            yield self._take(message, lane)
        if tick is not None:
            yield from self._fire(lane, tick)

    def calibration_events(self) -> list[Event]:
        """The present scores of every model whose scores are kept here."""
        return [runtime.aggregator.event() for runtime in self.runtimes.values() if runtime.keeps_scores]

    def _take(self, message: Message, lane: Lane) -> list[Event]:
        topic, payload, response_topic = message.topic, message.payload, None
        route = self._route(topic)
        if route is None and topic.startswith(SURVEYS):
            for model in self._models(topic):
                handle_survey(self.runtimes[model], payload)
            return lane.take()
        if route is None and not self.router.matches(topic):
            self.unrouted += 1
            return []
        if self.partition:
            for model in self._models(topic):
                self.runtimes[model].channel.cause = topic, payload[:EXCERPT_LENGTH]
        try:
            if len(payload) > (most := self.config.limits.payload_bytes):
                raise Rejected("limit", f"the payload is larger than limits.payload_bytes, {most:,}")
            if message.response_topic is not None and route and route[2] == "commands":
                response_topic = self._require_safe(message.response_topic)
            if not payload:  # This is how a retained message is deleted.
                rejections = []
            elif route:
                rejections = route[0](route[1], parse_json(payload), message.at, message.retain)
            else:
                rejections = self.router.handle(message)
        except Exception as error:
            rejections = [_refusal(error)]
            if route and route[2] == "sensors" and rejections[0].cause != "internal" and not message.retain:
                self.runtimes[route[3]].refused(route[1], rejections)
        if rejections:
            self._report(lane, topic, payload[:EXCERPT_LENGTH].decode(errors="replace"), rejections)
        events = lane.take()
        if response_topic:
            is_reply = self.config.topics.pattern("reply", "+").fullmatch
            reply = partial(Event, response_topic, correlation=message.correlation)
            return [reply(event.payload) if is_reply(event.topic) else event for event in events]
        return events

    def _require_safe(self, response_topic: str) -> str:
        """A reply is published with the tracker's rights, so it must not pass for a reading or a belief."""
        own = [self.config.topics.filter(kind) for kind in Topics.model_fields if kind != "reply"]
        reserved = map(filter_pattern, (*own, *self._filters, f"{self.config.home_assistant.prefix}/#"))
        if not is_publishable(response_topic) or any(each.fullmatch(response_topic) for each in reserved):
            raise Rejected(
                "bad_command", "the response topic is invalid, or one that the tracker itself uses"
            )
        return response_topic

    def _receive(self, batch: Message, lane: Lane) -> Iterator[list[Event]]:
        """Each forward in a batch is a step of its own, at the arrival time of the message that caused it."""
        if (model := self._forwarded.get(batch.topic)) is None:  # It has left the config.
            return
        for message, envelope in self.runtimes[model].channel.receive(batch.payload):
            if isinstance(message, Timed) and message.at is not None:
                yield from self._fire(lane, message.at)
            try:
                rejections = self._handlers[model].receive(message)
            except Exception as error:
                rejections = [_refusal(error)]
            if rejections:
                self._report(lane, envelope.topic, envelope.excerpt.decode(errors="replace"), rejections)
            yield lane.take()

    def _catch_up(self, at: float | None) -> list[Event]:
        if at is None or (at < self._timers.next and at < self.heavy_timers.next):
            return []
        return self.tick(at)

    def _fire(self, lane: Lane, now: float) -> Iterator[list[Event]]:
        while lane.timers.next <= now:
            due, model, name = lane.timers.pop()
            try:
                self.runtimes[model].wake(name, due, now)
            except Exception as error:
                self.runtimes[model].failed(name, error, now)
            yield lane.take()

    def _models(self, topic: str) -> list[str]:
        if topic in self._forwarded:
            return [self._forwarded[topic]]
        route = self._route(topic)
        if route is None and topic.startswith(SURVEYS):
            return [model for model in self.runtimes if topic == SURVEYS + model]
        return [route[3]] if route else self.router.models(topic)

    def _find_route(self, topic: str) -> tuple[Handler, str, Inbound, str] | None:
        for pattern, kind, model in self._patterns:
            if match := pattern.fullmatch(topic):
                return self._handlers[model].by_kind[kind], match[1], kind, model
        return None

    def _deliver(self, kind: Inbound, model: str, entity: str, payload: Any, at: float | None) -> list[Event]:
        lane, events = self.runtime(model).lane, self._catch_up(at)
        try:
            self._call(kind, model, entity, payload, at)
        finally:
            events += lane.take()
        return events

    def _feed(
        self, source: str, model: str, posterior: dict[str, Any], read: set[str], at: float | None
    ) -> None:
        inputs = self._chains[source, model]
        if reading := chained_reading(self.config.models[source], inputs, posterior, read):
            # The name is an entity's, even where a bound device has the same one.
            self._call("entities", model, posterior["entity"], reading, at)

    def _call(self, kind: str, model: str, entity: str, payload: Any, at: float | None) -> None:
        try:
            rejections = self._handlers[model].by_kind[kind](entity, payload, at, False)
        except Rejected as rejection:
            rejections = [rejection]
        if rejections:
            topic = self.config.topics.of("sensors" if kind == "entities" else kind, model, entity)
            self._report(self.runtimes[model].lane, topic, str(payload)[:EXCERPT_LENGTH], rejections)

    def _report(self, lane: Lane, topic: str, excerpt: str, rejections: list[Rejected]) -> None:
        """One event for a message, however many of its readings were refused."""
        self.rejections.update(rejection.cause for rejection in rejections)
        first = rejections[0]
        payload = {
            "topic": topic[:1000],
            "cause": first.cause,
            "reason": str(first)[:1000],
            "count": len(rejections),
            "excerpt": excerpt,
        }
        lane.events.append(Event(self.config.topics.rejected, payload))


def _refusal(error: Exception) -> Rejected:
    if isinstance(error, Rejected):
        return error
    log.error("a message could not be handled", exc_info=error)
    return Rejected("internal", f"the tracker failed on this message: {type(error).__name__}")
