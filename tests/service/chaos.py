"""Keeps a real service under load while things fail, and compares its output with a replay."""

import asyncio
import json
import random
import signal
import time
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path

from tests.rig import eventually, message, publish, subscribed
from tests.service.forking import ForkedTracker
from tests.service.verdict import BROKEN, CONFIGS, Verdict
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions
from tracker.service.mqtt.reconnect import stay_connected
from tracker.service.mqtt.traffic import play
from tracker.service.tasks import in_background

FAULTS = ("kill", "crash_loop", "killed_stop", "cut", "restart")
EDITS = ("reload", "killed_reload", "bad_reload", "edit_while_down")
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


class Trial:
    """Each fault is a method, named in `run`, which strikes `under_load`. `server` is a rig of a broker.

    Most entities send neither `ts` nor `id`, and few distinct values, and some bursts are one reading over
    and over. So only the service's own memory of deliveries can keep them from counting twice, or not at all.
    """

    def __init__(self, folder, server, *, seed=0, version="auto", patience=60, linger=0.5):
        """It ends once the output stands still for `linger` seconds, or `patience` if some is missing."""
        self.folder, self.server, self.chance = Path(folder), server, random.Random(seed)
        self._version, self._patience, self._clock = version, patience, count(int(time.time()) - 10**7)
        self._linger, self._identical_bursts = linger, count()
        self._verdict = Verdict(self.folder)
        self.outcome, self._config = self._verdict.outcome, self.folder / "tracker.yaml"
        self._noticed = {}
        """The `ts` of each kind's latest notice."""
        self._start_seconds, self._reload_seconds = 0.0, 0.1

    async def run(self, faults):
        """Takes the names of faults, and returns the `Outcome`."""
        self._write_config()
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
            with ForkedTracker(self._config, self.wire.address, self.folder, *options) as self.service:
                await self.ready()
                for fault in faults:
                    self.outcome.faults[fault] += 1
                    await getattr(self, fault)()
                    await self.ready()
                    if self.chance.random() < 0.5:
                        await self._catch_up()
                await self._settle()
        self._verdict.judge()
        await self._check_retained()
        _, traceback, rest = self.service.log.read_text().partition("Traceback")
        assert not traceback, rest[:5000]
        return self.outcome

    async def kill(self):
        async with self.under_load():
            await self._start_again()

    async def crash_loop(self):
        """Kills it under load, and then again at some moment of its recovery."""
        async with self.under_load():
            await self._start_again()
            await asyncio.sleep(self.chance.uniform(0, self._start_seconds))
            await self._start_again()

    async def killed_stop(self):
        """Kills it at some moment of a clean stop, which writes a checkpoint."""
        async with self.under_load():
            self.service.process.terminate()
            await asyncio.sleep(self.chance.uniform(0, 0.1))
            await self._start_again(may_have_stopped=True)

    async def reload(self):
        async with self.under_load():
            began = self._hang_up(self._edit())
        await self._notice("reloaded", began)
        self._reload_seconds += (min(self._noticed["reloaded"] - began, 1.0) * 1.5 - self._reload_seconds) / 4

    async def killed_reload(self):
        async with self.under_load():
            self._hang_up(self._edit())
            await asyncio.sleep(self.chance.uniform(0, self._reload_seconds))
            await self._start_again()

    async def bad_reload(self):
        async with self.under_load():
            began = self._hang_up(BROKEN[self.outcome.faults["bad_reload"] % len(BROKEN)])
        await self._notice("reload_refused", began)
        self._write_config()

    async def edit_while_down(self):
        async with self.under_load():
            self._write_config(self._edit())
            await self._start_again()

    async def outage(self):
        async with self.under_load():
            self._kill()
        await publish(self.server.broker, *self._readings(OUTAGE))
        await asyncio.to_thread(self.service.start, False)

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

    def _kill(self, may_have_stopped=False):
        self.service.kill()
        status = self.service.process.returncode
        assert status == -signal.SIGKILL or (may_have_stopped and not status), self.service.log.read_text()
        self.outcome.kills += status == -signal.SIGKILL

    async def _start_again(self, may_have_stopped=False):
        self._kill(may_have_stopped)
        await asyncio.to_thread(self.service.start, False)

    def _edit(self):
        self.outcome.edits += 1
        return CONFIGS[self.outcome.edits % 2]

    def _write_config(self, text=None):
        (draft := self.folder / "draft").write_text(text or CONFIGS[self.outcome.edits % 2])
        draft.replace(self._config)

    def _hang_up(self, config):
        self._write_config(config)
        began = time.time()
        self.service.process.send_signal(signal.SIGHUP)
        return began

    async def _notice(self, kind, since):
        def came():
            assert self.service.process.poll() is None, self.service.log.read_text()
            return self._noticed.get(kind, 0) >= since

        await eventually(came, 120)

    def _readings(self, how_many, identical=False):
        # These bursts share a coin for a while, and take turns so that its belief stays away from 0 and 1.
        chance, burst = self.chance, next(self._identical_bursts) if identical else 0
        for _ in range(how_many):
            if identical:
                key, reading = ("coin", f"same{burst // 10}"), {"toss": ("heads", "tails")[burst % 2]}
            elif (number := chance.randrange(BEDS + COINS)) >= BEDS:
                key, reading = ("coin", f"c{number}"), {"toss": chance.choice(["heads", "tails"])}
            else:
                key, reading = ("ward", f"b{number}"), {"hr": chance.choice([70, 95])}
                if number % 2:
                    reading["ts"] = next(self._clock) - chance.choice([0, 0, 0, 50.5])
            self._verdict.note_reading(key, reading)
            yield message("sensors/{}/{}".format(*key), reading)

    def _note(self, link, delivery):
        if delivery.qos:
            link.acknowledge(delivery.mid)
        if delivery.topic.endswith("notices"):
            notice = json.loads(delivery.payload)
            self.outcome.notices[kind := notice["kind"]] += 1
            self._noticed[kind] = max(notice["ts"], self._noticed.get(kind, 0))
        elif delivery.topic.endswith("rejected"):
            self.outcome.too_late += 1 + json.loads(delivery.payload)["suppressed"]
        elif delivery.payload:
            self._verdict.note_posterior(delivery.payload)

    async def _catch_up(self):
        """So that some faults meet a service that is up to date, and others one that has a backlog."""
        with suppress(AssertionError):
            await eventually(lambda: self._verdict.awaited <= 0, 5)

    async def _settle(self):
        """Waits for every posterior that is due, and then a little for any that is one too many."""
        verdict, seen, since = self._verdict, -1, 0.0
        while True:
            if seen != verdict.answers:
                seen, since = verdict.answers, time.monotonic()
            if time.monotonic() - since > (self._patience if verdict.awaited > 0 else self._linger):
                return
            await asyncio.sleep(0.05)

    async def _check_retained(self):
        # RabbitMQ gives retained messages only to a filter without wildcards.
        last = {"beliefs/{}/{}/posterior".format(*key): it for key, it in self._verdict.latest().items()}
        topics, retained = list(last), {}
        for start in range(0, len(topics), 40):
            async with subscribed(self.server.broker, *(some := topics[start : start + 40])) as received:
                with suppress(AssertionError):
                    await eventually(lambda some=some, received=received: len(received) >= len(some), 5)
            retained |= {each.topic: json.loads(each.payload) for each in received}
        self.outcome.stale = sum(retained.get(topic) != posterior for topic, posterior in last.items())
