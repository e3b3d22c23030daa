"""Keeps what the broker retains true, on one machine and in a cluster.

A broker may come back empty, or as it was at its last save with every session present, and nothing in MQTT
says so. So each new connection brings a comparison:

1. Wait to hear whether another tracker uses the same topics. If so, nothing is cleared or taken over.
2. Read back the posteriors, scores and announcements of this config's models, by name if need be.
3. Put whatever differs, or did not come, in the log as surveys, one at a time. The engine does the rest.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice
from urllib.parse import unquote

import msgspec

from tracker.engine.handlers.retained import SCORES, Survey, announcement, has_scores, is_ahead, read_head
from tracker.engine.runtime import ModelRuntime
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import Delivery
from tracker.service.mqtt.read_back import ReadBack
from tracker.service.mqtt.reconnect import LONGEST_WAIT
from tracker.service.notices import Notices
from tracker.service.presence import ANSWER_SECONDS, Presence
from tracker.service.runner import Runner
from tracker.service.tasks import in_background, together, wait_until
from tracker.service.threads import locked

log = logging.getLogger(__name__)

SURVEYED_TOGETHER = 200
"""A live posterior waits behind the events of at most so many entities."""
SAMPLE = 16
"""The posteriors that are asked for by name, to see whether a broker that has shown none has any."""
HOLD_SECONDS = 1.0
"""For which a start waits for a sign that its state is behind the broker's."""
LONGEST_HOLD = 30.0
"""For which it then waits for the rest. Asking RabbitMQ for each of a large fleet takes minutes."""
_LOOK_EVERY = 0.1
_UNREADABLE = msgspec.DecodeError, UnicodeDecodeError, RecursionError


class _Device(msgspec.Struct):
    state_topic: str


_read_device = msgspec.json.Decoder(_Device).decode


class _Share:
    """One model's entities in one runner, and what the broker has yet to show of them."""

    def __init__(self, runner: Runner, runtime: ModelRuntime) -> None:
        self.runner, self.runtime = runner, runtime
        self.posteriors = set(runtime.entities)
        self.announcements = set(runtime.entities if runtime.output.discovery else ())
        self.known = frozenset(self.posteriors)
        self.scores: bytes | None = None
        self.found: dict[str, bytes | None] = {}
        """For the next survey."""
        self.before = runtime.counts.copy()

    async def survey(self, *, paced: bool = True) -> None:
        """If `paced`, it returns once the broker has acknowledged the survey's events."""
        runtime, outbox, found = self.runtime, self.runner.outbox, self.found
        if not found:
            return
        self.found, handled = {}, runtime.counts["surveys"]
        self.runner.submit(Survey(time.time(), found).message(runtime.model))
        if paced:
            await wait_until(lambda: runtime.counts["surveys"] > handled)
            added = outbox.added
            # Under load the outbox is never empty, and behind a refused topic it never settles.
            await together(wait_until(lambda: outbox.settled >= added), outbox.drain())


class _Comparison:
    """One pass over some runners. It is cancelled if one of them changes its engine or its connection."""

    def __init__(self, runners: list[Runner], presence: Presence, opened: asyncio.Event) -> None:
        self._runners, self._presence, self._opened = runners, presence, opened
        self._engines = [runner.engine for runner in runners]
        self._config = config = runners[0].engine.config
        self._shares: dict[str, list[_Share]] = {model: [] for model in config.models}
        self._patterns = {model: config.topics.pattern("posterior", model) for model in config.models}
        self._scores = {config.topics.of("calibration", model): model for model in config.models}
        self._heard = self._differed = False
        self._withdrawn: set[str] = set()
        """The topics whose clearing was on its way to the broker when the pass began."""
        self.behind = False
        """Whether the broker was seen to be ahead of some entity."""

    @property
    def counts(self) -> Counter[str]:
        """What the engines have counted since it began."""
        shares = (share for each in self._shares.values() for share in each)
        return sum((share.runtime.counts - share.before for share in shares), Counter())

    async def run(self, broker: Broker) -> None:
        for runner, engine in zip(self._runners, self._engines, strict=True):
            for model, runtime in engine.runtimes.items():
                async with locked():
                    self._shares[model].append(_Share(runner, runtime))
                await asyncio.sleep(0)
            self._withdrawn.update(topic for topic, payload, *_ in runner.outbox.unsettled() if not payload)
        shares = [share for each in self._shares.values() for share in each]
        filters = [*(self._config.topics.filter("posterior", model) for model in self._shares), *self._scores]
        if any(share.runtime.output.discovery for share in shares):
            filters.append(f"{self._config.home_assistant.prefix}/device/+/config")
        read_back = ReadBack(self._take)
        total, by_name = _count_unheard(shares), False

        def heard_none() -> bool:
            return _count_unheard(shares) == total > 0

        await read_back.run(
            broker, [filters], lambda: None if self.behind or heard_none() else self._opened.set()
        )
        if read_back.retains and heard_none():
            # RabbitMQ gives no retained message to a filter with a wildcard.
            sample = list(islice(chain.from_iterable(_topics_unheard(shares)), min(total, SAMPLE)))
            await ReadBack(self._take).run(broker, [sample])
            by_name = total - _count_unheard(shares) >= len(sample) / 2
        if not self.behind:
            self._opened.set()
        # The answer may also have been cut short. A repeat would then replace a newer posterior.
        if (self.behind or by_name) and any(share.posteriors or share.announcements for share in shares):
            await ReadBack(self._take).run(broker, _topics_unheard(shares))
        self._opened.set()
        await asyncio.gather(*(self._restate(share, retains=read_back.retains) for share in shares))

    async def _take(self, deliveries: list[Delivery]) -> None:
        self._heard, alone = True, self._presence.alone
        async with locked():
            for delivery in deliveries:
                with suppress(*_UNREADABLE):
                    self._compare(delivery.topic, delivery.payload, alone)
        for shares in self._shares.values():
            for share in shares:
                # Until the service is open, it has no connection on which to publish.
                await share.survey(paced=self._opened.is_set())

    def _compare(self, topic: str, payload: bytes, alone: bool) -> None:
        if topic in self._scores:
            for share in self._shares[self._scores[topic]]:
                share.scores = payload
        elif owner := self._owner(topic):
            share, name = owner
            # What is being cleared must not come back as an entity that only the broker knows.
            if name in share.runtime.entities or not (name in share.known or topic in self._withdrawn):
                self._compare_posterior(share, name, payload, alone)
        elif owner := self._owner(_read_device(payload).state_topic):
            share, name = owner
            if entity := share.runtime.entities.get(name):
                if (event := announcement(share.runtime, entity)) and event.encode() == payload:
                    share.announcements.discard(name)
            elif alone and name in share.runtime.removed and topic in share.runtime.retained_topics(name):
                share.found.setdefault(name)

    def _compare_posterior(self, share: _Share, name: str, payload: bytes, alone: bool) -> None:
        runtime = share.runtime
        if (entity := runtime.entities.get(name)) and entity.published == payload:
            share.posteriors.discard(name)
            return
        head, self._differed = read_head(payload), True
        if alone and (head.model, head.entity) == (runtime.model, name):
            share.found[name] = payload
            share.posteriors.discard(name)
            share.announcements.discard(name)
            if entity is None:
                self.behind |= name not in runtime.removed
            elif entity.published:
                self.behind |= is_ahead(runtime, entity, head)

    def _owner(self, topic: str) -> tuple[_Share, str] | None:
        """The share and the id, if this is the posterior topic of an entity that belongs here."""
        for model, pattern in self._patterns.items():
            if (match := pattern.fullmatch(topic)) and (name := unquote(match[1])):
                for share in self._shares[model]:
                    if (partition := share.runtime.partition) is None or partition.holds(name):
                        return share, name
        return None

    async def _restate(self, share: _Share, *, retains: bool) -> None:
        """Surveys what the broker did not show. Alarms go first, and alone to one that `retains` nothing."""
        runtime, alarmed, others = share.runtime, list[str](), list[str]()
        async with locked():
            if retains and runtime.keeps_scores:
                event, own = runtime.aggregator.event(), share.scores and self._presence.alone
                if event.encode() != share.scores and (own or has_scores(event.payload)):
                    share.found[SCORES] = None
            lost = self._differed or share.posteriors or not self._heard
            removed = [name for name in runtime.removed if name not in runtime.entities] if lost else []
        for some in _some_at_a_time(list(share.posteriors | share.announcements)):
            async with locked():
                for entity in filter(None, map(runtime.entities.get, some)):
                    if entity.seq and (entity.announced or entity.name in share.posteriors):
                        told = entity.alarm_state and entity.alarm_state.announced
                        (alarmed if told else others).append(entity.name)
            await asyncio.sleep(0)
        for name in (*alarmed, *others, *removed) if retains else alarmed:
            share.found[name] = None
            if len(share.found) >= SURVEYED_TOGETHER:
                await share.survey()
        await share.survey()


class Reconciler:
    """Compares what the broker retains with each runner's state, whenever the broker may have lost some."""

    def __init__(self, runners: Callable[[], list[Runner]], presence: Presence, notices: Notices) -> None:
        self._runners, self._presence, self._notices = runners, presence, notices
        self._compared: dict[Runner, object] = {}
        """The occasion of each runner's last whole comparison."""
        self._comparison: _Comparison | None = None
        self._opened = asyncio.Event()
        self._opened.set()

    @property
    def done(self) -> bool:
        """Whether every runner's state has been compared since its connection was made."""
        return all(self._compared.get(each) == self._occasion(each) for each in self._runners())

    async def hold(self) -> None:
        """Await this before the first reading, which must not get a `seq` that subscribers have had."""
        presence, opened = self._presence, asyncio.Event()
        self._opened = opened
        try:
            if await wait_until(lambda: presence.connected, HOLD_SECONDS):
                await wait_until(lambda: presence.settled, HOLD_SECONDS + ANSWER_SECONDS)
                await wait_until(opened.is_set, HOLD_SECONDS)
                if self._comparison and self._comparison.behind:
                    await wait_until(opened.is_set, LONGEST_HOLD)
        finally:
            opened.set()

    async def run(self, broker: Broker) -> None:
        """Runs until cancelled."""
        while True:
            if self._due():
                await wait_until(lambda: self._presence.settled, 2 * (LONGEST_WAIT + ANSWER_SECONDS))
                if runners := self._due():
                    await self._compare(broker, runners)
            await asyncio.sleep(_LOOK_EVERY)

    def _due(self) -> list[Runner]:
        runners = self._runners()
        self._compared = {each: self._compared.get(each) for each in runners}
        due = [
            each
            for each in runners
            if each.recovered
            and not (each.outbox.problem and self._opened.is_set())
            and self._compared[each] != self._occasion(each)
        ]
        return [each for each in due if each.engine.config.fingerprint == due[0].engine.config.fingerprint]

    def _occasion(self, runner: Runner) -> object:
        # An outbox's connection also ends over a message that the broker forbids, which a comparison repeats.
        # So those count only if there is no other, and a comparison before the first stands for that one too.
        connections = 0 if self._presence.connected else max(1, runner.outbox.connections)
        return runner.engine, self._presence.changes, connections, self._opened

    async def _compare(self, broker: Broker, runners: list[Runner]) -> None:
        occasions = {each: self._occasion(each) for each in runners}

        def overtaken() -> bool:
            held = self._runners()
            return any(each not in held or self._occasion(each) != occasions[each] for each in runners)

        comparison = self._comparison = _Comparison(runners, self._presence, self._opened)
        async with in_background(comparison.run(broker)) as comparing:
            while not (comparing.done() or overtaken()):
                await asyncio.wait([comparing], timeout=_LOOK_EVERY)
        self._comparison = None
        async with locked():
            counts = comparison.counts
        if not comparing.cancelled():
            self._compared |= occasions
            if counts["surveys"]:
                log.info("the broker's retained messages are up to date again")
        self._report(counts)

    def _report(self, counts: Counter[str]) -> None:
        if (overtaken := counts["overtaken"]) + (unknown := counts["unknown"]):
            message = (
                "the broker knew more than this tracker's state, which must be new or from a backup: "
                f"{overtaken:,} known entities and {unknown:,} unknown ones go on from its posteriors' seq "
                "and alarms; a `remove` command clears one that is not wanted"
            )
            self._notices.report(
                "state_behind", message, level=logging.WARNING, overtaken=overtaken, unknown=unknown
            )


def _count_unheard(shares: list[_Share]) -> int:
    return sum(len(share.posteriors) for share in shares)


def _topics_unheard(shares: list[_Share]) -> Iterator[list[str]]:
    for share in shares:
        runtime = share.runtime
        for some in _some_at_a_time(list(share.posteriors)):
            yield [runtime.config.topics.of("posterior", runtime.model, name) for name in some]
    for share in shares:
        if discovery := share.runtime.output.discovery:
            yield from (
                list(map(discovery.topic, some)) for some in _some_at_a_time(list(share.announcements))
            )


def _some_at_a_time(names: list[str]) -> Iterator[list[str]]:
    return (names[start : start + SURVEYED_TOGETHER] for start in range(0, len(names), SURVEYED_TOGETHER))
