"""Keeps a real service under load while things fail, and compares its output with a replay."""

import asyncio
import json
import random
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from itertools import count, pairwise
from pathlib import Path

from tests.rig import eventually, message, publish, subscribed
from tests.service.forking import ForkedTracker
from tracker.engine import Engine, load_config
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.mqtt.traffic import play
from tracker.service.tasks import in_background

# A coin's belief moves one step up or down, so its posteriors show which readings it had, in any order.
CONFIG = """
models:
  ward:
    family: hmm
    variable: sepsis
    states: [no, yes]
    rates: {no: {yes: 0.02}, yes: {no: 0.05}}
    refresh: null
    inputs:
      hr: {gaussian: {no: {mean: 80, sd: 30}, yes: {mean: 84, sd: 30}}, every: irregular}
  coin:
    family: bayes
    variable: bias
    states: [fair, heavy]
    refresh: null
    inputs:
      toss:
        categorical: {fair: {heads: 0.5, tails: 0.5}, heavy: {heads: 0.501, tails: 0.499}}
        every: irregular
"""
FAULTS = ("kill", "crash_loop", "cut", "restart")
BEDS, COINS = 16, 4
BURST, BURST_SECONDS = 300, 0.06
OUTAGE = 80_000
"""How many messages queue at the broker in an outage: more than there are packet ids."""


class Wire:
    """A TCP relay between the service and the broker, which can be cut."""

    def __init__(self, broker):
        self._broker, self._writers = broker, []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.address = Broker("127.0.0.1", self._server.sockets[0].getsockname()[1])
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.cut()

    def cut(self):
        while self._writers:
            self._writers.pop().transport.abort()

    async def _relay(self, reader, writer):
        async def carry(source, sink):
            with suppress(OSError):
                while (data := await source.read(65536)) and not sink.is_closing():
                    sink.write(data)
            sink.close()

        try:
            far_reader, far_writer = await asyncio.open_connection(self._broker.host, self._broker.port)
        except OSError:
            writer.close()
            return
        self._writers += [writer, far_writer]
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))


@dataclass
class Outcome:
    """What became of a trial's readings."""

    faults: Counter = field(default_factory=Counter)
    sent: int = 0
    lost: int = 0
    doubled: int = 0
    too_late: int = 0
    """Of those lost: the readings that came so far out of order that the service refused them."""
    reordered: int = 0
    """Entities whose posteriors are not those of a replay in the order of sending."""
    stale: int = 0
    """Entities whose retained posterior is not their last."""
    repeats: int = 0
    """Posteriors that were published again, as is allowed."""
    conflicts: int = 0
    """Posteriors that were published again with other content."""
    notices: Counter = field(default_factory=Counter)

    @property
    def exact(self):
        return not (self.lost or self.doubled or self.reordered or self.stale or self.conflicts)


class Trial:
    """Each fault is a method, named in `run`, which strikes `under_load`. `server` is a rig of a broker.

    Most entities send neither `ts` nor `id`, and few distinct values, and some bursts are one reading over
    and over. So only the service's own memory of deliveries can keep them from counting twice, or not at all.
    """

    def __init__(self, folder, server, *, seed=0, version="auto", patience=60, linger=0.5):
        """It ends once the output stands still for `linger` seconds, or `patience` if some is missing."""
        self.folder, self.server, self.chance = Path(folder), server, random.Random(seed)
        self._version, self._patience, self._clock = version, patience, count(int(time.time()) - 10**7)
        self._linger = linger
        self._sent, self._received = defaultdict(list), defaultdict(lambda: defaultdict(list))
        self._outcome, self._answers, self._start_seconds = Outcome(), 0, 0.0

    async def run(self, faults):
        """Takes the names of faults, and returns the `Outcome`."""
        (self.folder / "tracker.yaml").write_text(CONFIG)
        listening = asyncio.Event()

        async def subscribe(link):
            if not link.session_present:
                await link.subscribe(["beliefs/+/+/posterior", "beliefs/rejected", "beliefs/status/notices"])
            listening.set()

        judge = ConnectionOptions(self._note, session=f"judge{self.chance.getrandbits(32)}")
        async with (
            Wire(self.server.broker) as self.wire,
            in_background(stay_connected(self.server.broker, judge, subscribe)),
        ):
            await listening.wait()
            options = "--mqtt-version", self._version
            with ForkedTracker(self.folder, self.wire.address, self.folder, *options) as self.service:
                await self.ready()
                for fault in faults:
                    self._outcome.faults[fault] += 1
                    await getattr(self, fault)()
                    await self.ready()
                await self._settle()
        self._compare()
        await self._check_retained()
        assert "Traceback" not in (log := self.service.log.read_text()), log
        return self._outcome

    async def kill(self):
        async with self.under_load():
            await self._start_again()

    async def crash_loop(self):
        """Kills it under load, and then again at some moment of its recovery."""
        async with self.under_load():
            await self._start_again()
            await asyncio.sleep(self.chance.uniform(0, self._start_seconds))
            await self._start_again()

    async def outage(self):
        async with self.under_load():
            self.service.kill()
        await publish(self.server.broker, *self._readings(OUTAGE))
        await self._start_again()

    async def cut(self):
        async with self.under_load():
            self.wire.cut()
        await asyncio.sleep(0.05)

    async def restart(self):
        # A publisher's resend of an unstamped reading is a new reading, so it finishes first.
        await publish(self.server.broker, *self._readings(6 * BURST))
        await asyncio.to_thread(self.server.stop)
        await asyncio.to_thread(self.server.start)
        await asyncio.sleep(0.05)

    @asynccontextmanager
    async def under_load(self):
        """Enters at a random moment of a burst, and leaves once the broker has all of that."""
        began, seconds = time.time(), self.chance.choice([0.1, 1, 1]) * BURST_SECONDS
        moments = sorted(began + self.chance.uniform(0, seconds) for _ in range(BURST))
        readings = self._readings(BURST, identical=self.chance.random() < 0.25)
        burst = [message(each.topic, each.payload, at=at) for each, at in zip(readings, moments, strict=True)]
        async with in_background(play(self.server.broker, burst)) as sending:
            await asyncio.sleep(self.chance.uniform(0, 1.2 * BURST_SECONDS))
            yield
            await sending

    async def ready(self):
        began, deadline = time.monotonic(), time.monotonic() + 120
        while not await asyncio.to_thread(self.service.ready):
            assert time.monotonic() < deadline, self.service.log.read_text()
            await asyncio.sleep(0.02)
        self._start_seconds += (min(time.monotonic() - began, 1.0) * 1.5 - self._start_seconds) / 4

    async def _start_again(self):
        assert self.service.process.poll() in (None, -9), self.service.log.read_text()
        self.service.kill()
        await asyncio.to_thread(self.service.start, False)

    def _readings(self, how_many, identical=False):
        chance, same = self.chance, f"same{self._outcome.faults.total()}"
        for _ in range(how_many):
            if identical:
                key, reading = ("coin", same), {"toss": "heads"}
            elif (number := chance.randrange(BEDS + COINS)) >= BEDS:
                key, reading = ("coin", f"c{number}"), {"toss": chance.choice(["heads", "tails"])}
            else:
                key, reading = ("ward", f"b{number}"), {"hr": chance.choice([70, 95])}
                if number % 2:
                    reading["ts"] = next(self._clock) - chance.choice([0, 0, 0, 50.5])
            self._sent[key].append(reading)
            self._outcome.sent += 1
            yield message("sensors/{}/{}".format(*key), reading)

    def _note(self, link, delivery):
        if delivery.qos:
            link.acknowledge(delivery.mid)
        event = json.loads(delivery.payload or "{}")
        if delivery.topic.endswith("notices"):
            self._outcome.notices[event["kind"]] += 1
        elif delivery.topic.endswith("rejected"):
            self._outcome.too_late += 1 + event["suppressed"]
        elif event:
            copies = self._received[event["model"], event["entity"]][event["seq"]]
            self._answers += not copies
            copies.append(event)

    async def _settle(self):
        """Waits for every reading's posterior, and then a little for any that is one too many."""
        seen, since = -1, 0.0
        while True:
            if seen != self._answers:
                seen, since = self._answers, time.monotonic()
            lacking = sum(max(0, len(sent) - len(self._received[key])) for key, sent in self._sent.items())
            missing = lacking > self._outcome.too_late
            if time.monotonic() - since > (self._patience if missing else self._linger):
                return
            await asyncio.sleep(0.05)

    def _compare(self):
        # Clocks are judged by other rules where there is no arrival time, so the replay gets one.
        engine, now, outcome = Engine(load_config(self.folder)), time.time(), self._outcome
        for (model, entity), readings in self._sent.items():
            by_seq = self._received[model, entity]
            posteriors = [by_seq[seq][0] for seq in sorted(by_seq)]
            outcome.repeats += sum(len(copies) - 1 for copies in by_seq.values())
            outcome.conflicts += sum(copy != copies[0] for copies in by_seq.values() for copy in copies)
            sent, had = Counter(each.get("toss") for each in readings), Counter({None: len(posteriors)})
            if model == "coin":
                heavy = [0.5, *(each["beliefs"]["bias"]["probs"]["heavy"] for each in posteriors)]
                had = Counter("heads" if after > before else "tails" for before, after in pairwise(heavy))
            outcome.lost += (sent - had).total()
            outcome.doubled += (had - sent).total()
            # An unstamped reading's posterior shows its arrival time.
            outcome.reordered += sent == had and any(
                engine.read(model, entity, {"ts": posterior["ts"], **reading}, now)[0].payload != posterior
                for reading, posterior in zip(readings, posteriors, strict=True)
            )

    async def _check_retained(self):
        # RabbitMQ gives retained messages only to a filter without wildcards.
        last = {
            "beliefs/{}/{}/posterior".format(*key): by_seq[max(by_seq)][0]
            for key, by_seq in self._received.items()
            if by_seq
        }
        topics, retained = list(last), {}
        for start in range(0, len(topics), 40):
            async with subscribed(self.server.broker, *(some := topics[start : start + 40])) as received:
                with suppress(AssertionError):
                    await eventually(lambda some=some, received=received: len(received) >= len(some), 5)
            retained |= {each.topic: json.loads(each.payload) for each in received}
        self._outcome.stale = sum(retained.get(topic) != posterior for topic, posterior in last.items())
