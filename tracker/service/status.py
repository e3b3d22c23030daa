"""The status topic, which says whether readings are being processed."""

import asyncio
import logging
from collections.abc import Callable

import aiomqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tracker.service.context import RunnerContext
from tracker.service.mqtt.outbox import Outbox

log = logging.getLogger(__name__)

ONLINE, OFFLINE = b"online", b"offline"
RECOVERY = 1.0
"""Seconds without a problem that make up for any amount of trouble."""
_LOOK_EVERY = 0.05


class Status:
    """Says `offline` once `problem` has lasted for `grace` seconds, with short breaks or none.

    The outbox's connection must have the `will`, and `connected` be called whenever it is new.
    """

    def __init__(
        self, context: RunnerContext, outbox: Outbox, problem: Callable[[], str | None], grace: float
    ) -> None:
        self._context, self._outbox, self._problem, self._grace = context, outbox, problem, grace
        self._trouble = 0.0
        """From 0 to 1, at which it goes offline."""
        self._said: tuple[str, bytes] | None = None
        self._left = False

    def will(self, delay: float = 0.0) -> aiomqtt.Will:
        """With MQTT 5 the broker can hold it back, and a new connection to the session then cancels it."""
        properties = None
        if delay:
            properties = Properties(PacketTypes.WILLMESSAGE)  # type: ignore[no-untyped-call]
            properties.WillDelayInterval = round(delay)
        return aiomqtt.Will(self._topic(), OFFLINE, qos=1, retain=True, properties=properties)

    def connected(self) -> None:
        """The broker may have published the will meanwhile, or gone back to an older status."""
        self._said, self._trouble = None, 0.0
        if self._problem() is None:
            self._say(ONLINE)

    def overhear(self, status: bytes) -> None:
        """Corrects an `offline` that is another tracker's, or the will of a connection that is long gone."""
        if status != ONLINE and self._said == (self._topic(), ONLINE):
            self._said = None

    def leave(self) -> None:
        """Says `offline` for good."""
        self._say(OFFLINE)
        self._left = True

    async def run(self) -> None:
        """Follows `problem`. It returns if the topic changes, since the will then needs a new connection."""
        topic = self._topic()
        while self._topic() == topic:
            await asyncio.sleep(_LOOK_EVERY)
            if self._outbox.problem:
                continue
            problem = self._problem()
            # Time is counted in looks, so that a pause of the process is not taken for lasting trouble.
            change = _LOOK_EVERY / (self._grace if problem else -RECOVERY)
            self._trouble = min(1.0, max(0.0, self._trouble + change))
            if self._trouble == 1:
                if self._say(OFFLINE):
                    log.warning("the status is now offline: %s", problem)
            elif not problem and not (self._trouble and self._said):
                self._say(ONLINE)

    def _topic(self) -> str:
        return self._context.config.topics.status

    def _say(self, status: bytes) -> bool:
        news = self._topic(), status
        if self._left or news == self._said:
            return False
        self._said = news
        self._outbox.waiting.append((*news, True, None))
        self._outbox.send()
        return True
