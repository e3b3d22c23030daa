"""The engine: routes each message to its model, and reports what it refuses."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

from tracker.calibration import History
from tracker.config.filters import cover
from tracker.config.topics import INBOUND, Inbound, Topics, filter_pattern, is_publishable
from tracker.engine.config import Config
from tracker.engine.handlers import Handler, Handlers
from tracker.engine.handlers.queries import Question, handle_query, is_query, take_question
from tracker.engine.handlers.retained import SURVEYS, handle_survey
from tracker.engine.ingest.chains import chained_reading, find_chains
from tracker.engine.ingest.readings import parse_json
from tracker.engine.ingest.routing.router import Router
from tracker.engine.ingest.topic_cache import TopicCache
from tracker.engine.messages import Event, Lane, Message, Rejected, UntimedMessage, about
from tracker.engine.observers import NO_OBSERVERS, Observers
from tracker.engine.output.passages import warm_up_passages
from tracker.engine.partition.channel import PREFIX
from tracker.engine.partition.forwards import DeviceReadings, Timed
from tracker.engine.partition.lanes import independent_groups
from tracker.engine.partition.ownership import Partition
from tracker.engine.runtime import ModelRuntime
from tracker.engine.set_aside import mark_unreliable, pass_over_timer, suspend_timers
from tracker.errors import TrackerError, suggest

log = logging.getLogger(__name__)

EXCERPT_LENGTH = 200

Ask = Callable[[Question], None]
"""Takes a query, for `Engine.answer` to work out later."""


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
        self.lanes = [Lane(group) for group in independent_groups(config)]
        self._lane_of = {model: lane for lane in self.lanes for model in lane.models}
        self._chains = find_chains(config.models)
        self.runtimes: dict[str, ModelRuntime] = {}
        for name in config.models:
            lane = self._lane_of[name]
            fed = [partial(self._feed, source, model) for source, model in self._chains if source == name]
            self.runtimes[name] = ModelRuntime(name, config, lane, history(name), partition, fed, observers)
        self.rejections: Counter[str] = Counter()
        """Refused messages and readings, by cause."""
        self.unrouted = 0
        """Messages on topics that no model reads."""
        self._handlers = {name: Handlers(runtime) for name, runtime in self.runtimes.items()}
        self.router = Router(config, self.runtimes, self._handlers, partition, observers.misses)
        self._intake = observers.intake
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

    @property
    def topics_read(self) -> list[str]:
        """For telling a user: the routes' topics as they are written, or else the tracker's own."""
        return list(dict.fromkeys(route.topic.text for route in self.config.routes)) or self.subscriptions

    def runtime(self, model: str) -> ModelRuntime:
        if model not in self.runtimes:
            raise TrackerError(f"unknown model {model!r}; {suggest(model, self.runtimes)}")
        return self.runtimes[model]

    def warm_up(self) -> None:
        """Compiles the kernels, so that no reading waits for that."""
        for number, (name, estimator) in enumerate(self.config.models.items(), 1):
            log.info("preparing model %d of %d, %s", number, len(self.config.models), name)
            estimator.warm_up()
            warm_up_passages(estimator)

    def handle(self, message: Message) -> list[Event]:
        """The events that a message causes, after those of any timer that was due at its arrival."""
        events, lane = self._catch_up(None if message.waited else message.at), self.lane_for(message.topic)
        if self.partition:
            return [*events, *chain(*self.steps(lane, message))]
        return events + self._take(message, lane)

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
        return min(lane.timers.next for lane in self.lanes)

    def tick(self, now: float) -> list[Event]:
        """Fires the timers that are due. Refreshes that were slept through merge into one."""
        events: list[Event] = []
        while (lane := min(self.lanes, key=lambda lane: lane.timers.next)).timers.next <= now:
            events += next(self._fire(lane, now))
        return events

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
        if any(entity.waiting for _, fed in self._chains for entity in self.runtimes[fed].entities.values()):
            yield from self.flush()

    def require_no_failure(self) -> None:
        """Raises if a model, or the tracker itself, has met a programming error."""
        failed = [name for name, runtime in self.runtimes.items() if runtime.counts["errors"]]
        if failed or self.rejections["internal"]:
            who = f"the model {', '.join(failed)}" if failed else "the tracker"
            raise TrackerError(f"{who} failed with a programming error, so these results cannot be trusted")

    def lane_for(self, topic: str) -> Lane:
        """That of the models which read a topic. If none does, any lane can count the message."""
        models = self._models(topic) if len(self.lanes) > 1 else None
        return self._lane_of[models[0]] if models else self.lanes[0]

    def addressee(self, topic: str) -> tuple[Inbound, str] | None:
        """The kind and id of one of the tracker's own inbound topics."""
        route = self._route(topic)
        return route and (route[2], route[1])

    def receive_under(self, names: list[str], model: str) -> None:
        """Gives a model the forwards that are sent under its former names."""
        self._forwarded |= {PREFIX + name: model for name in names}

    def take_forwards(self, lane: Lane | None = None) -> list[tuple[int, Message]]:
        """What other partitions must be given, in this order and each with its destination."""
        models = lane.models if lane else self.runtimes
        return [forward for model in models for forward in self.runtimes[model].channel.take()]

    def steps(self, lane: Lane, item: Message | float, ask: Ask | None = None) -> Iterator[list[Event]]:
        """`handle` for one of a lane's messages, or `tick` for its models alone, a timer at a time.

        Nothing else may change those models until this ends.
        """
        if not isinstance(item, Message):
            yield from self._fire(lane, item)
        elif self.partition and item.topic.startswith(PREFIX):
            yield from self._receive(item, lane)
        else:
            if item.at is not None and item.at >= lane.timers.next and not item.waited:
                yield from self._fire(lane, item.at)
            if failure := lane.begin(("message", item.topic)):
                yield self._set_aside(lane, item.topic, item.payload, self._read_by(item), failure, item.at)
            else:
                yield self._take(item, lane, ask)

    def answer(self, question: Question, refusal: Rejected | None = None) -> list[Event]:
        """What `handle` would have given for a query. Its model may be at work meanwhile."""
        message, runtime, events = question.message, self.runtime(question.model), list[Event]()
        try:
            payload, name = parse_json(message.payload), question.entity.name
            assert isinstance(payload, dict)
            handle_query(runtime, name, payload, message.at, events, refusal or question)
            runtime.counts["commands"] += 1
        except Exception as error:
            events.append(self._rejection(message.topic, _excerpt(message.payload), [_refusal(error)]))
        return self._redirect(events, message)

    def calibration_events(self) -> list[Event]:
        """The present scores of every model whose scores are kept here."""
        return [runtime.aggregator.event() for runtime in self.runtimes.values() if runtime.keeps_scores]

    def _take(self, message: Message, lane: Lane, ask: Ask | None = None) -> list[Event]:
        topic, payload, response_topic = message.topic, message.payload, None
        route = self._route(topic)
        if route is None and topic.startswith(SURVEYS):
            for model in self._models(topic):
                handle_survey(self.runtimes[model], payload)
            return lane.take()
        if route is None and not self.router.matches(topic):
            self.unrouted += 1
            return []
        lane.waited, lane.untimed = message.waited, type(message) is UntimedMessage
        if self.partition:
            for model in self._models(topic):
                self.runtimes[model].channel.cause = topic, payload[:EXCERPT_LENGTH], message.waited
        try:
            if len(payload) > (most := self.config.limits.payload_bytes):
                raise Rejected("limit", f"the payload is larger than limits.payload_bytes, {most:,}")
            if message.response_topic is not None and route and route[2] == "commands":
                response_topic = self._require_safe(message.response_topic)
            if not payload:  # This is how a retained message is deleted.
                rejections = []
            elif route:
                parsed = parse_json(payload)
                if ask and route[2] == "commands" and is_query(parsed) and not message.retain:
                    (runtime := self.runtimes[route[3]]).settle(route[1], message.at)
                    if question := take_question(runtime, route[1], message):
                        ask(question)
                        return lane.take()
                rejections = route[0](route[1], parsed, message.at, message.retain)
            else:
                rejections = self.router.handle(message)
        except Exception as error:
            rejections = [_refusal(error)]
            if route and route[2] == "sensors" and rejections[0].cause != "internal" and not message.retain:
                self.runtimes[route[3]].refused(route[1], rejections)
        if rejections:
            lane.events.append(self._rejection(topic, _excerpt(payload), rejections))
        return self._redirect(lane.take(), message) if response_topic else lane.take()

    def _redirect(self, events: list[Event], request: Message) -> list[Event]:
        if not request.response_topic:
            return events
        is_reply = self.config.topics.pattern("reply", "+").fullmatch
        reply = partial(Event, request.response_topic, correlation=request.correlation)
        return [reply(event.payload) if is_reply(event.topic) else event for event in events]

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
        for number, (message, envelope) in enumerate(self.runtimes[model].channel.receive(batch.payload)):
            if isinstance(message, Timed) and message.at is not None and not envelope.waited:
                yield from self._fire(lane, message.at)
            lane.waited = envelope.waited
            if failure := lane.begin((f"forward {number}", topic := envelope.topic or batch.topic)):
                entities = [(model, message.entity)] if isinstance(message, DeviceReadings) else []
                at = message.at if isinstance(message, Timed) else None
                yield self._set_aside(lane, topic, envelope.excerpt, entities, failure, at)
                continue
            try:
                rejections = self._handlers[model].receive(message)
            except Exception as error:
                rejections = [_refusal(error)]
            if rejections:
                lane.events.append(self._rejection(envelope.topic, _excerpt(envelope.excerpt), rejections))
            yield lane.take()

    def _read_by(self, message: Message) -> list[tuple[str, str]]:
        """The model and name of each entity for which a message has readings."""
        if route := self._route(message.topic):
            ids = [(route[3], route[1])] if route[2] == "sensors" else []
        else:
            payloads = self.router.translate(message).payloads
            ids = [(model, name) for model, kind, name in payloads if kind in ("entities", "devices")]
        at = math.inf if message.at is None else message.at
        return [(model, self.runtimes[model].bindings.entity_at(id, at) or id) for model, id in ids]

    def _set_aside(
        self,
        lane: Lane,
        topic: str,
        payload: bytes,
        entities: list[tuple[str, str]],
        failure: str,
        at: float | None,
    ) -> list[Event]:
        reason = f"a message was set aside, since {failure}"
        for model, name in entities:
            mark_unreliable(self.runtimes[model], name, reason, at)
        lane.events.append(self._rejection(topic, _excerpt(payload), [Rejected("set_aside", reason)]))
        return lane.take()

    def _catch_up(self, at: float | None) -> list[Event]:
        for lane in self.lanes:
            if at is not None and at >= lane.timers.next:
                return self.tick(at)
        return []

    def _fire(self, lane: Lane, now: float) -> Iterator[list[Event]]:
        while lane.timers.next <= now:
            due, model, name = lane.timers.pop()
            if failure := lane.begin(("timer", f"{model}/{name}")):
                suspend_timers(self.runtimes[model], name, failure, now)
            if failure or pass_over_timer(self.runtimes[model], name):
                yield lane.take()
                continue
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
            self.runtimes[model].lane.events.append(
                self._rejection(topic, str(payload)[:EXCERPT_LENGTH], about(model, kind, rejections))
            )

    def _rejection(self, topic: str, excerpt: str, rejections: list[Rejected]) -> Event:
        """One event for a message, however many of its readings were refused."""
        self.rejections.update(rejection.cause for rejection in rejections)
        if self._intake:
            route = self._route(topic)
            self._intake.refused(topic, about(route[3], route[2], rejections) if route else rejections)
        first = rejections[0]
        payload = {
            "topic": topic[:1000],
            "cause": first.cause,
            "reason": str(first)[:1000],
            "count": len(rejections),
            "excerpt": excerpt,
        }
        return Event(self.config.topics.rejected, payload)


def _excerpt(payload: bytes) -> str:
    return payload[:EXCERPT_LENGTH].decode(errors="replace")


def _refusal(error: Exception) -> Rejected:
    if isinstance(error, Rejected):
        return error
    log.error("a message could not be handled", exc_info=error)
    return Rejected("internal", f"the tracker failed on this message: {type(error).__name__}")
