"""Watches a session for what MQTT does not say: that its backlog has been read, or that messages were lost.

The answer to a ping comes behind all that the broker has sent. If the broker had room in its window by then
and left it unused, it had no more.
"""

import asyncio
import time

import aiomqtt

from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.bursts import Bursts
from tracker.service.mqtt.connection import Delivery, MqttConnection, Traffic, is_up
from tracker.service.mqtt.hearing import SILENCE, Hearing
from tracker.service.mqtt.losses import PROBE, RUN, Gaps, is_mosquitto, report_dropped
from tracker.service.notices import Notices

PING_EVERY = SILENCE / 2
PING_WHILE_HOLDING = 0.05
LULL, LULLS, LULL_DELIVERIES = 0.1, 3, 50
"""Other brokers than Mosquitto answer a ping ahead of their queues. So they must stay nearly quiet for these
seconds afterwards, this often in a row, with at most so many deliveries."""
REPORT_EVERY = 5.0
"""Seconds between notices while losses go on."""


class SessionWatch:
    """Give it every delivery, and `run` it for each connection."""

    def __init__(self) -> None:
        self.hearing, self.bursts = Hearing(), Bursts()
        self.complete_until: float | None = None
        """All that the broker was sent before this time has come, or has been reported lost."""
        self._gaps = Gaps()
        self._link: MqttConnection | None = None
        self._received = self._acknowledged = self._window = 0
        """The connection's deliveries at QoS 1, and the most unacknowledged since it was last caught up."""
        self._owing_since = 0.0
        """While some are unacknowledged: since when none has been."""
        self._renumbered = False
        """The broker's packet ids are known to be of another kind than Mosquitto's."""
        self._probes = 0
        """Those that have not come back. A dropped one leaves a gap, but is no message."""

    def is_current(self, now: float) -> bool:
        """Whether all that the broker has been sent is read, so that timers may fire."""
        return is_up(self._link) and self.hearing.is_current(now)

    def note(self, link: MqttConnection, delivery: Delivery) -> None:
        if link is not self._link:
            self.connected(link)
        self.hearing.hear(time.time())
        if delivery.qos:
            if delivery.serial or self._renumbered:
                self._renumbered = True
            else:
                self._gaps.note(delivery.mid, delivery.dup)
            if self._received == self._acknowledged:
                self._owing_since = time.monotonic()
            self._received += 1
            if self._probes and delivery.topic == PROBE:
                self._probes -= 1
            if (unacknowledged := self._received - self._acknowledged) > self._window:
                self._window = unacknowledged

    def note_acknowledged(self, link: MqttConnection, count: int) -> None:
        if link is self._link and count:
            self._acknowledged += count
            # A broker whose window is shut, as behind a full disk, keeps its messages but answers pings.
            self.hearing.note_gap((now := time.monotonic()) - self._owing_since)
            self._owing_since = now
            if link.version != "5" and not self._renumbered:
                self.bursts.note(count, now)

    def connected(self, link: MqttConnection) -> None:
        """A connection's first deliveries may come before word of it."""
        if link is not self._link:
            self._link, self._renumbered = link, False
            self._received = self._acknowledged = self._window = self._probes = 0
            self.hearing.interrupt()
            self.hearing.hear(time.time())
            self._gaps.connected()

    async def run(self, link: MqttConnection, broker: Broker, notices: Notices, traffic: Traffic) -> None:
        """Runs until cancelled, or until the connection ends."""
        mosquitto = await is_mosquitto(broker, version5=link.version == "5")

        def report(*, final: bool) -> None:
            skipped = self._gaps.take(mosquitto=mosquitto, final=final)
            lost, self._probes = max(0, skipped - self._probes), max(0, self._probes - skipped)
            if lost:
                traffic.messages_lost += lost
                report_dropped(notices, lost, self.complete_until, time.time(), link.version)

        checked, in_doubt, reported = -RUN, True, time.monotonic()
        try:
            while True:
                asked = time.time()
                if caught_up := await self._is_caught_up(link, mosquitto=mosquitto):
                    self.hearing.caught_up()
                    self._window = 0
                    # Only a queue that has filled drops anything, and its last gap has yet to show.
                    if self._received > checked:
                        in_doubt, checked = self._received - checked >= RUN, self._received
                    if in_doubt and mosquitto:
                        self._probes += 1
                        await link.subscribe([PROBE])
                        await link.unsubscribe([PROBE])
                        in_doubt = False
                if caught_up or time.monotonic() - reported > REPORT_EVERY:
                    report(final=caught_up)
                    reported = time.monotonic()
                if caught_up and not (in_doubt and self._received):
                    self.complete_until = asked
                await asyncio.sleep(PING_WHILE_HOLDING if self.hearing.holding else PING_EVERY)
        except aiomqtt.MqttError:
            await asyncio.wait([link.lost])
        finally:
            report(final=False)

    async def _is_caught_up(self, link: MqttConnection, *, mosquitto: bool) -> bool:
        for _ in range(LULLS if self.hearing.holding and not mosquitto else 1):
            acknowledged, began, most = self._acknowledged, time.time(), self._window // 2
            await link.ping()
            self.hearing.hear(time.time())
            if not mosquitto:
                await asyncio.sleep(min(max(LULL, time.time() - began), PING_EVERY / 2))
                most = min(most, LULL_DELIVERIES)
            # An answer from before an outage says nothing of what came during it.
            if self._received - acknowledged > most or time.time() - began > SILENCE:
                return False
        return True
