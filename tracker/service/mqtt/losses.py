"""Finds out what a broker has dropped from a session, which MQTT has no way of saying.

Mosquitto gives a message its packet id before it finds the session's queue full, so each id that never comes
is a message lost. A gap shows only at the next delivery. Subscribing to a retained message brings one
without publishing anything, and Mosquitto's version serves both for that and to recognise it by.
"""

import asyncio
from contextlib import suppress

import aiomqtt

from tracker.base.times import format_time
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection
from tracker.service.mqtt.limits import SESSION_EXPIRY
from tracker.service.notices import Notices

PROBE = "$SYS/broker/version"
PACKET_IDS = 65_535
RUN = 100
"""Consecutive packet ids, after which a gap counts even on a broker that has not said what it is."""


class Gaps:
    """Counts the packet ids that one session's deliveries skip.

    A broker may number its packets as it likes. So unless it is known to be Mosquitto, its gaps count only
    if the first of a connection follows a `RUN`, as a full queue's does, and it never starts again from 1.
    """

    def __init__(self) -> None:
        self._last = self._run = 0
        self._resuming, self._orderly = True, True
        self._skipped: set[int] = set()
        """They may yet come, if others only overtook them."""
        self._all = self._plain = 0
        """How many were skipped, and how many of those in a way that needs no knowledge of the broker."""

    def connected(self) -> None:
        """Ids are not compared across connections, since a broker that crashes goes back to older ones."""
        self._resuming, self._orderly, self._run = True, True, 0

    def note(self, packet_id: int, duplicate: bool) -> None:
        """Takes the next delivery at QoS 1."""
        step = (packet_id - self._last) % PACKET_IDS
        if step == 1 and not self._resuming:
            self._last = packet_id
            self._run = 0 if duplicate else self._run + 1
            return
        behind = step == 0 or step > PACKET_IDS // 2
        if self._resuming:
            # The gaps among redeliveries that were seen before have been counted.
            if not (duplicate and behind and step and self._last):
                self._last, self._resuming = packet_id, False
        elif behind and packet_id in self._skipped:
            self._skipped.remove(packet_id)
            self._all, self._plain = max(0, self._all - 1), max(0, self._plain - 1)
        elif step:
            self._skip_to(packet_id, step - 1, duplicate, restarted=behind and packet_id == 1)
        else:
            self._orderly = False

    def take(self, *, mosquitto: bool, final: bool) -> int:
        """How many have been lost since the last call. With `final`, the broker has none left to send."""
        lost, self._all, self._plain = self._all if mosquitto else self._plain, 0, 0
        if final:
            self._skipped.clear()
        return lost

    def _skip_to(self, packet_id: int, count: int, duplicate: bool, *, restarted: bool) -> None:
        self._skipped.update((self._last + n) % PACKET_IDS + 1 for n in range(count))
        self._last = packet_id
        self._all += count
        if duplicate:
            self._run = 0
        elif restarted or self._run < RUN:
            self._orderly = False
        elif self._orderly and packet_id != 1:
            self._plain += count


async def is_mosquitto(broker: Broker, *, version5: bool) -> bool:
    """Asks on a connection of its own, since some brokers hang up on a subscription that they forbid."""
    answers: list[Delivery] = []
    options = ConnectionOptions(lambda link, delivery: answers.append(delivery))
    with suppress(aiomqtt.MqttError, TimeoutError):
        async with asyncio.timeout(5), MqttConnection(broker, options, version5=version5) as link:
            await link.subscribe([PROBE])
            await link.ping()
    return any(each.qos and each.payload.startswith(b"mosquitto version") for each in answers)


def report_dropped(notices: Notices, count: int, since: float | None, until: float, version: str) -> None:
    """`version` is that of MQTT."""
    window = "" if version == "5" else ", and max_inflight_messages or use MQTT 5"
    message = (
        f"the broker dropped {count:,} messages {_between(since, until)}, so beliefs lack them; "
        f"in Mosquitto, raise max_queued_messages (1,000 by default) and any max_queued_bytes{window}"
    )
    notices.report("messages_lost", message, count=count, since=since, until=until)


def report_session_lost(notices: Notices, since: float | None, until: float) -> None:
    """The broker did not know a session that had been subscribed."""
    message = (
        f"the broker has lost the tracker's session, and with it any messages {_between(since, until)}; "
        f"it must store sessions, and keep them for up to {SESSION_EXPIRY // 86400} days: "
        "in Mosquitto, set persistence true and check persistent_client_expiration"
    )
    notices.report("session_lost", message, since=since, until=until)


def _between(since: float | None, until: float) -> str:
    end = format_time(until)
    return f"sent before {end}" if since is None else f"sent between {format_time(since)} and {end}"
