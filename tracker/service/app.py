"""The service: starts, connects, works and stops cleanly."""

import asyncio
import gc
import logging
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from socket import socket

import aiomqtt
from prometheus_client import CollectorRegistry

from tracker.engine import Config, Engine
from tracker.service.metrics import EngineCollector, PosteriorCollector, Timings, TransportCollector
from tracker.service.mqtt.broker import Broker
from tracker.service.mqtt.connection import ConnectionOptions, MqttConnection, is_up
from tracker.service.mqtt.reconnect import resubscribe, stay_connected
from tracker.service.pipeline import Pipeline
from tracker.service.storage.sqlite import Store
from tracker.service.tasks import in_background, until
from tracker.web.access import Access
from tracker.web.server import serve_http

log = logging.getLogger(__name__)

PARTING_SECONDS = 5.0
ADVICE = "To try things out without one, use --broker embedded."


class Service:
    """Opens the state folder at once, and holds it until `run` returns."""

    scope = None
    """It holds every entity."""

    def __init__(
        self,
        config: Config,
        broker: Broker,
        state: Path,
        http: socket | None = None,
        *,
        access: Access | None = None,
        discard_state: bool = False,
        keepalive: int = 60,
    ) -> None:
        self._broker = broker
        self._http = http
        self._access = access or Access()
        self._discard_state = discard_state
        self._keepalive = keepalive
        self._status_topic = config.topics.status
        self._store = Store(state)
        self._reading: MqttConnection | None = None
        self._publishing: MqttConnection | None = None
        self._subscribed = asyncio.Event()
        self._subscription_problem: str | None = "subscribing"
        timings = Timings()
        posteriors = PosteriorCollector(config, lambda: self.engines)
        self.pipeline = Pipeline(config, self._store, timings, posteriors.observers)
        self.metrics_name_entities = bool(config.metrics.entities)
        self.connections = 0
        self.recovered = False
        self.registry = CollectorRegistry()
        self.registry.register(TransportCollector(self, timings, self._store.path))
        self.registry.register(EngineCollector(lambda: self.engines))
        self.registry.register(posteriors)
        self.started = asyncio.Event()
        """Set when the service is first ready."""

    @property
    def engines(self) -> list[Engine]:
        """None while a thread recovers the engine."""
        return [self.pipeline.engine] if self.recovered else []

    @property
    def connected(self) -> bool:
        return is_up(self._reading) and is_up(self._publishing)

    @property
    def problem(self) -> str | None:
        """Why the service is not ready, if it is not."""
        if not self.recovered:
            return "compiling and recovering"
        if self.pipeline.storage_problem:
            return f"cannot write the state: {self.pipeline.storage_problem}"
        if is_up(self._reading) and self._subscription_problem:
            return self._subscription_problem
        return None if self.connected else "not connected to the broker"

    async def run(self, stop: asyncio.Event) -> None:
        pipeline = self.pipeline
        async with AsyncExitStack() as stack:
            stack.callback(self._store.close)
            if self._http:
                await stack.enter_async_context(serve_http(self, self._http, self._access))
            await asyncio.to_thread(self._prepare)
            self.recovered = True
            session = self._store.client_id()
            reader = ConnectionOptions(pipeline.intake.on_message, session=session, keepalive=self._keepalive)
            async with (
                in_background(stay_connected(self._broker, reader, self._subscribe, ADVICE)) as reading,
                in_background(self._keep_publishing(session)) as publishing,
                in_background(pipeline.run()) as work,
            ):
                await until(stop, reading, publishing, work)
                pipeline.stop()
                await work
                await self._take_leave()
                pipeline.snapshot(force=True)

    def _prepare(self) -> None:
        log.info("compiling the models; only the first start after installing is slow")
        self.pipeline.engine.warm_up()
        self.pipeline.recover(discard_misfits=self._discard_state)
        # What exists by now stays, so the collector need not walk it again under load.
        gc.freeze()

    async def _keep_publishing(self, session: str) -> None:
        """Events have their own connection, so that their acknowledgements never wait behind a backlog."""

        async def attach(link: MqttConnection) -> None:
            self._publishing = link
            self.pipeline.outbox.attach(link)
            self._announce(b"online")
            self.started.set()
            log.info("ready")

        publisher = ConnectionOptions(
            lambda link, stray: link.acknowledge(stray.mid) if stray.qos else None,
            self.pipeline.outbox.on_published,
            session=session.replace("tracker", "beliefs"),
            will=aiomqtt.Will(self._status_topic, b"offline", qos=1, retain=True),
            keepalive=self._keepalive,
            purpose="for events",
        )
        await self._subscribed.wait()
        await stay_connected(self._broker, publisher, attach, advice="")

    async def _subscribe(self, link: MqttConnection) -> None:
        wanted, before = self.pipeline.engine.subscriptions, self._store.get("subscriptions", [])
        self._reading = link
        self._subscription_problem = None if link.session_present and wanted == before else "subscribing"
        self.connections += 1
        if link.session_present:
            # The broker's answers come behind the session's backlog, whose events need their way out first.
            self._subscribed.set()
        else:
            self.pipeline.intake.new_session()
        if problem := await resubscribe(link, wanted, before):
            self._subscription_problem = problem
            return
        if wanted != before:
            self.pipeline.write("settings", lambda: self._store.put("subscriptions", wanted))
        self._subscription_problem = None
        self._subscribed.set()

    async def _take_leave(self) -> None:
        """Events that the broker does not take in time go into the snapshot, for the next start."""
        if is_up(self._publishing):
            self._announce(b"offline")
            with suppress(TimeoutError):
                await asyncio.wait_for(self.pipeline.outbox.drain(), PARTING_SECONDS)

    def _announce(self, status: bytes) -> None:
        self.pipeline.outbox.waiting.append((self._status_topic, status, True, None))
        self.pipeline.outbox.send()
