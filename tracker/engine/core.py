"""The engine: routes each message to its model, and reports what it refuses."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from itertools import chain
from typing import Any

from tracker.calibration import History
from tracker.config.topics import INBOUND, Inbound
from tracker.engine.config import Config
from tracker.engine.handlers import Handler, build_handlers
from tracker.engine.ingest.chains import chained_reading, find_chains
from tracker.engine.ingest.readings import parse_json
from tracker.engine.ingest.routing.filters import cover
from tracker.engine.ingest.routing.router import Router
from tracker.engine.messages import Event, Message, Rejected
from tracker.engine.observers import NO_OBSERVERS, Observers
from tracker.engine.output.replies import Replies
from tracker.engine.partition.channel import PREFIX
from tracker.engine.partition.lanes import heavy_models
from tracker.engine.partition.ownership import Partition
from tracker.engine.runtime import ModelRuntime
from tracker.engine.state.timers import Timers
from tracker.errors import TrackerError, suggest
from tracker.estimators.quantities import Quantity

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
        self._timers, self.heavy_timers = Timers(), Timers()
        followers: dict[str, list[Any]] = {name: [] for name in config.models}
        for (source, model), taps in find_chains(config.models).items():
            followers[source].append(partial(self._feed, model, taps))
        self.runtimes = {
            name: ModelRuntime(
                name,
                config,
                self.heavy_timers if name in self.heavy else self._timers,
                history(name),
                partition,
                followers[name],
                observers,
            )
            for name in config.models
        }
        self.rejections: Counter[str] = Counter()
        """Refused messages and readings, by cause."""
        self.unrouted = 0
        """Messages on topics that no model reads."""
        self._handlers = {name: build_handlers(runtime) for name, runtime in self.runtimes.items()}
        self._patterns = [
            (config.topics.pattern(kind, name), self._handler(kind, name), kind, name)
            for name in config.models
            for kind in INBOUND
        ]
        self.router = Router(config, self.runtimes, self._handlers, partition)
        self._filters = [config.topics.filter(kind, name) for name in self.runtimes for kind in INBOUND]
        self._filters += [each for route in config.routes for each in route.filters]
        self._replies = Replies(config, self._filters)
        self._forwarded = {PREFIX + name: name for name in config.models if partition}
        self._route = lru_cache(maxsize=2**17)(self._find_route)

    @property
    def subscriptions(self) -> list[str]:
        """No topic matches two of them, so a broker sends each message once."""
        return cover(self._filters)

    def warm_up(self) -> None:
        """Compiles the kernels, so that no reading waits for that."""
        for number, (name, estimator) in enumerate(self.config.models.items(), 1):
            log.info("preparing model %d of %d, %s", number, len(self.config.models), name)
            estimator.warm_up()

    def handle(self, message: Message) -> list[Event]:
        """The events that a message causes, after those of any timer that was due at its arrival."""
        if self.partition:
            heavy = self.is_heavy(message.topic)
            return self._catch_up(message.at) + list(chain(*self.steps([message], None, heavy=heavy)))
        return self._take(message, self._catch_up(message.at))

    def _take(self, message: Message, out: list[Event]) -> list[Event]:
        at, payload = message.at, message.payload
        route = self._route(message.topic)
        if route is None and not self.router.matches(message.topic):
            self.unrouted += 1
            return out
        response_topic = None
        try:
            if len(payload) > (most := self.config.limits.payload_bytes):
                raise Rejected("limit", f"the payload is larger than limits.payload_bytes, {most:,}")
            if message.response_topic is not None and route and route[2] == "commands":
                self._replies.require_safe(message.response_topic)
                response_topic = message.response_topic
            if not payload:  # This is how a retained message is deleted.
                rejections = []
            elif route:
                rejections = route[0](route[1], parse_json(payload), at, message.retain, out)
            else:
                rejections = self.router.handle(message, out)
        except Exception as error:
            rejections = [_refusal(error)]
            if route and route[2] == "sensors" and rejections[0].cause != "internal" and not message.retain:
                self.runtimes[route[3]].refused(route[1], rejections, out)
        if rejections:
            out.append(
                self._report(message.topic, payload[:EXCERPT_LENGTH].decode(errors="replace"), rejections)
            )
        return self._replies.redirect(out, response_topic, message.correlation) if response_topic else out

    def read(self, model: str, entity: str, payload: Any, at: float | None = None) -> list[Event]:
        """`handle` for a reading, or a list of them, that is already Python data."""
        return self._deliver("sensors", model, entity, payload, at)

    def label(self, model: str, entity: str, payload: Any, at: float | None = None) -> list[Event]:
        return self._deliver("labels", model, entity, payload, at)

    def command(self, model: str, entity: str, payload: Any, at: float | None = None) -> list[Event]:
        return self._deliver("commands", model, entity, payload, at)

    @property
    def next_due(self) -> float:
        """`tick` does nothing before this arrival time."""
        return min(self._timers.next, self.heavy_timers.next)

    def tick(self, now: float) -> list[Event]:
        """Fires the timers that are due. Refreshes that were slept through merge into one."""
        lanes = self._fire(self._timers, now), self._fire(self.heavy_timers, now)
        return [event for lane in lanes for events in lane for event in events]

    def wait_until(self, now: float) -> Iterator[Event]:
        """Lets time pass as a running service would, firing each timer as it falls due."""
        while (due := self.next_due) <= now:
            yield from self.tick(due)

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

    def take_forwards(self) -> list[tuple[int, Message]]:
        """What other partitions must be given, each with its destination."""
        return [forward for runtime in self.runtimes.values() for forward in runtime.channel.take()]

    def steps(
        self, messages: Iterable[Message], tick: float | None, *, heavy: bool = False
    ) -> Iterator[list[Event]]:
        """`handle` and then `tick` for the light or the heavy models alone, a message or timer at a time.

        The messages must all be of that kind, and nothing else may change those models until this ends.
        """
        timers = self.heavy_timers if heavy else self._timers
        if self.partition:
            yield from self._partition_steps(messages, timers)
            messages = ()
        for message in messages:
            if message.at is not None and message.at >= timers.next:
                yield from self._fire(timers, message.at)
            yield self._take(message, [])
        if tick is not None:
            yield from self._fire(timers, tick)

    def calibration_events(self) -> list[Event]:
        """The present scores of every model whose scores are kept here."""
        return [runtime.scoring.event() for runtime in self.runtimes.values() if runtime.keeps_scores]

    def _models(self, topic: str) -> list[str]:
        if topic in self._forwarded:
            return [self._forwarded[topic]]
        route = self._route(topic)
        return [route[3]] if route else self.router.models(topic)

    def _partition_steps(self, messages: Iterable[Message], timers: Timers) -> Iterator[list[Event]]:
        for message in messages:
            if message.topic.startswith(PREFIX):
                yield from self._receive(message, timers)
                continue
            if message.at is not None and message.at >= timers.next:
                yield from self._fire(timers, message.at)
            for model in self._models(message.topic):
                self.runtimes[model].channel.cause = message.topic, message.payload[:EXCERPT_LENGTH]
            yield self._take(message, [])

    def _receive(self, forward: Message, timers: Timers) -> Iterator[list[Event]]:
        """Each call in a bundle is a step of its own, with the arrival time of the message that caused it."""
        if forward.topic not in self._forwarded:  # Its model has left the config.
            return
        for call in self.runtimes[self._forwarded[forward.topic]].channel.receive(forward.payload):
            if call.at is not None:
                yield from self._fire(timers, call.at)
            out: list[Event] = []
            try:
                rejections = call.run(out)
            except Exception as error:
                rejections = [_refusal(error)]
            if rejections:
                out.append(self._report(call.topic, call.excerpt.decode(errors="replace"), rejections))
            yield out

    def _catch_up(self, at: float | None) -> list[Event]:
        if at is None or (at < self._timers.next and at < self.heavy_timers.next):
            return []
        return self.tick(at)

    def _fire(self, timers: Timers, now: float) -> Iterator[list[Event]]:
        while timers.next <= now:
            due, model, name = timers.pop()
            out: list[Event] = []
            try:
                self.runtimes[model].wake(name, due, now, out)
            except Exception as error:
                self.runtimes[model].failed(name, error, now, out)
            yield out

    def _handler(self, kind: Inbound, model: str) -> Handler:
        if model not in self.runtimes:
            raise TrackerError(f"unknown model {model!r}; {suggest(model, self.runtimes)}")
        return self._handlers[model][kind]

    def _find_route(self, topic: str) -> tuple[Handler, str, Inbound, str] | None:
        for pattern, handler, kind, model in self._patterns:
            if match := pattern.fullmatch(topic):
                return handler, match[1], kind, model
        return None

    def _deliver(self, kind: Inbound, model: str, entity: str, payload: Any, at: float | None) -> list[Event]:
        return self._call(self._handler(kind, model), kind, model, entity, payload, at, self._catch_up(at))

    def _call(
        self,
        handler: Handler,
        kind: Inbound,
        model: str,
        entity: str,
        payload: Any,
        at: float | None,
        out: list[Event],
    ) -> list[Event]:
        try:
            rejections = handler(entity, payload, at, False, out)
        except Rejected as rejection:
            rejections = [rejection]
        if rejections:
            topic = self.config.topics.of(kind, model, entity)
            out.append(self._report(topic, str(payload)[:EXCERPT_LENGTH], rejections))
        return out

    def _feed(
        self,
        model: str,
        taps: dict[str, Quantity],
        posterior: dict[str, Any],
        read: set[str],
        at: float | None,
        out: list[Event],
    ) -> None:
        if not (reading := chained_reading(self.config.models[posterior["model"]], taps, posterior, read)):
            return
        # The name is an entity's, even where a bound device has the same one.
        self._call(self._handlers[model]["entities"], "sensors", model, posterior["entity"], reading, at, out)

    def _report(self, topic: str, excerpt: str, rejections: list[Rejected]) -> Event:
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
        return Event(self.config.topics.rejected, payload)


def _refusal(error: Exception) -> Rejected:
    if isinstance(error, Rejected):
        return error
    log.error("a message could not be handled", exc_info=error)
    return Rejected("internal", f"the tracker failed on this message: {type(error).__name__}")
