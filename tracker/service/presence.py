"""Finds out whether a second tracker publishes on the same topics.

Each state folder or cluster retains one claim, which says what it publishes and whether it is running.
A retained claim may be out of date, so a tracker counts as running only once it has been heard: each
greets when it connects, the others answer, and a will speaks for one that stops. The connection has no
session, so that two copies of one state folder cannot take it from each other.
"""

import asyncio
import hashlib
import logging
import secrets
import socket
import time
from collections.abc import Callable
from contextlib import suppress

import aiomqtt
import msgspec
from msgspec.structs import replace

from tracker.engine import Config
from tracker.engine.messages import encode_json
from tracker.service.context import RunnerContext
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, Delivery, MqttConnection, is_up
from tracker.service.mqtt.reconnect import LONGEST_WAIT, stay_connected
from tracker.service.tasks import in_background

ECHO_SECONDS = 1.0
"""If its own claim has not come back by then, the broker is taken not to let it read claims."""
ANSWER_SECONDS = 2.0
"""For a tracker that claims to be running to answer a greeting."""
KEEPALIVE = 10
"""The connection is mostly idle, and its end is the sign that the broker may have restarted."""
_MOST_HANG_UPS = 3
_REST = 600.0
"""Seconds without trying, where the broker forbids claims by hanging up."""
_MOST_CLAIMS = 1000
_LOOK_EVERY = 0.2


class Claim(msgspec.Struct, frozen=True):
    """What a tracker says of itself."""

    tracker: str
    """The same for a state folder and its copies, and for the nodes of a cluster."""
    process: str
    host: str
    cluster: bool
    outputs: list[str]
    """The filter of each model's posteriors."""
    inputs: str
    """A digest of the topics that its readings come from."""
    running: bool = True
    greeting: bool = False
    """Those that are running are asked to answer."""


_read_claim = msgspec.json.Decoder(Claim).decode


class Presence:
    """This process's claim, and what it knows of the others. `on_status` hears the status topic."""

    def __init__(self, context: RunnerContext, on_status: Callable[[bytes], None]) -> None:
        self._context, self._on_status = context, on_status
        self._own = Claim("", secrets.token_hex(8), socket.gethostname(), False, [], "")
        self._topic = ""
        self._link: MqttConnection | None = None
        self._claims: dict[str, Claim] = {}
        """The last of each other tracker, running or not."""
        self._running: dict[str, Claim] = {}
        """By process."""
        self._doubts: dict[str, float] = {}
        """When each process that has yet to answer is given up."""
        self._heard_itself, self._echo_due = False, 0.0
        self._hang_ups = 0
        self.rivals: dict[str, Claim] = {}
        """The running trackers that publish some of the same topics."""
        self.changes = 0
        """Rises with each connection, once claims can be read on it, and when the last rival goes."""

    @property
    def connected(self) -> bool:
        return is_up(self._link)

    @property
    def settled(self) -> bool:
        """Whether all have answered that are going to."""
        waited = self._heard_itself or time.monotonic() > self._echo_due
        return self.connected and waited and not self._doubts

    @property
    def alone(self) -> bool:
        """Whether all that is retained on its topics is known to be its own, or a predecessor's.

        A tracker that reads other topics has other entities, which stay its own while it is stopped.
        """
        others = (each for each in self._claims.values() if each.inputs != self._own.inputs)
        shared = self.rivals or any(map(self._overlaps, others))
        return self.settled and self._heard_itself and not shared

    async def run(self, broker: Broker, identity: str, *, cluster: bool = False) -> None:
        """Runs until cancelled. `identity` is the state's own, and is not given away."""
        self._own = replace(self._own, tracker=_digest(identity), cluster=cluster)
        while True:
            config = self._context.config
            self._own = _describe(self._own, config)
            self._topic = config.topics.claims.replace("+", self._own.tracker)
            will = aiomqtt.Will(self._topic, encode_json(replace(self._own, running=False)), 1, True)
            options = ConnectionOptions(
                self._on_message,
                will=will,
                always_will=True,
                keepalive=KEEPALIVE,
                purpose="to look for other trackers",
            )
            async with in_background(
                stay_connected(broker, options, self._attend, "", self._rest)
            ) as attending:
                try:
                    while self._context.config is config and not attending.done():
                        await asyncio.wait([attending], timeout=_LOOK_EVERY)
                        self._give_up()
                finally:
                    self._link = None

    async def _attend(self, link: MqttConnection) -> None:
        topics, now = self._context.config.topics, time.monotonic()
        # After the broker's restart, the others may take longer to come back.
        self._doubts = dict.fromkeys(self._running, now + LONGEST_WAIT + ANSWER_SECONDS)
        self._link, self._heard_itself, self._echo_due = link, False, now + ECHO_SECONDS
        self._hang_ups, self.changes = self._hang_ups + 1, self.changes + 1
        await link.subscribe([topics.claims, topics.status])
        self._say(greeting=True)
        await link.ping()
        self._hang_ups = 0

    async def _rest(self) -> None:
        if self._hang_ups >= _MOST_HANG_UPS:
            await asyncio.sleep(_REST)

    def _say(self, *, greeting: bool = False) -> None:
        if is_up(self._link):
            self._link.publish(self._topic, encode_json(replace(self._own, greeting=greeting)), retain=True)
            self._link.flush()

    def _on_message(self, link: MqttConnection, delivery: Delivery) -> None:
        if delivery.topic == self._context.config.topics.status:
            if not delivery.retain:
                self._on_status(delivery.payload)
        elif not delivery.payload:
            self._claims.pop(delivery.topic.rpartition("/")[2], None)
        else:
            with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                self._hear(_read_claim(delivery.payload), live=not delivery.retain)

    def _hear(self, claim: Claim, *, live: bool) -> None:
        own = self._own
        if live and claim.tracker == own.tracker and not claim.running:
            self._say()  # That has replaced this process's claim.
        if claim.process == own.process or (own.cluster and claim.tracker == own.tracker):
            if live and claim.process == own.process and not self._heard_itself:
                self._heard_itself, self.changes = True, self.changes + 1
            return
        if live and claim.greeting:
            self._say()
        if claim.tracker != own.tracker:
            _keep(self._claims, claim.tracker, claim)
        if live:
            self._doubts.pop(claim.process, None)
            self._running.pop(claim.process, None)
            if claim.running:
                _keep(self._running, claim.process, claim)
            self._review()
        elif claim.running and self._overlaps(claim):
            self._doubts.setdefault(claim.process, time.monotonic() + ANSWER_SECONDS)

    def _give_up(self) -> None:
        if self.connected:
            for process in [each for each, due in self._doubts.items() if due < time.monotonic()]:
                del self._doubts[process]
                self._running.pop(process, None)
            self._review()

    def _review(self) -> None:
        before = self.rivals
        self.rivals = {each.tracker: each for each in self._running.values() if self._overlaps(each)}
        self.changes += bool(before) and not self.rivals
        for tracker in sorted(before.keys() ^ self.rivals.keys()):
            self._report(self.rivals.get(tracker) or before[tracker], active=tracker in self.rivals)

    def _report(self, rival: Claim, *, active: bool) -> None:
        copy = rival.tracker == self._own.tracker
        who = "a cluster" if rival.cluster else "a copy of this state folder" if copy else "a second tracker"
        shared = ", ".join(each for each in self._own.outputs if each in rival.outputs)
        message = (
            f"{who} on {rival.host!r} also publishes {shared}, so subscribers get two sets of beliefs; "
            "stop one of the two, or give it other topics"
            if active
            else f"{who} on {rival.host!r} no longer publishes the same topics"
        )
        level = logging.ERROR if active else logging.INFO
        self._context.notices.report("second_tracker", message, level=level, active=active, host=rival.host)

    def _overlaps(self, claim: Claim) -> bool:
        return not set(claim.outputs).isdisjoint(self._own.outputs)


def _describe(claim: Claim, config: Config) -> Claim:
    sources = sorted({config.topics.sensors, *(each for route in config.routes for each in route.filters)})
    outputs = [config.topics.filter("posterior", model) for model in config.models]
    return replace(claim, outputs=outputs, inputs=_digest(repr(sources)))


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _keep(claims: dict[str, Claim], key: str, claim: Claim) -> None:
    claims[key] = claim
    if len(claims) > _MOST_CLAIMS:
        del claims[next(iter(claims))]
